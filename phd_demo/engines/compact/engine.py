"""The `compact` engine: predict a small field of color transforms, apply it at full size."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from phd_demo.composition import HarmonizeSettings
from phd_demo.engines.compact.color_transform_field import apply_field, apply_gain_to_field
from phd_demo.engines.compact.context_crop import compute_context_window
from phd_demo.engines.compact.network import ConditioningFeatures, FieldDenoiser
from phd_demo.engines.compact.noise_schedule import create_scheduler
from phd_demo.engines.protocol import Engine, HarmonizationInput, HarmonizationOutput
from phd_demo.engines.registry import EngineRegistry
from phd_demo.imaging.arrays import RGB, convert_to_float32
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer, render_square_crop
from phd_demo.render.blur_and_grain import match_blur_and_grain
from phd_demo.render.detail_attenuation import attenuate_detail
from phd_demo.render.shading import compute_highlight_gain, compute_shading_gain
from phd_demo.runtime.weights_io import get_shipped_weights_path, load_weights

_SAMPLING_STEP_COUNT = 8
_VIEW_SIDE_OFFSETS_PIXELS = 0, 32  # added to the network's input side, for each ensemble view
_ENSEMBLE_FIELD_SIDE_CELLS = 16
_STRIP_AREA_PIXELS = 1 << 16  # recolored at a time, to bound memory and stay in the CPU's cache


class CompactEngine:
    def __init__(self, weights_path: Path | None = None) -> None:
        self._network = FieldDenoiser()
        weights_path = weights_path or get_shipped_weights_path("compact")
        self.weights = load_weights(self._network, weights_path)

    @torch.inference_mode()
    def harmonize(
        self, inputs: HarmonizationInput, settings: HarmonizeSettings
    ) -> HarmonizationOutput:
        """The first variation uses the mean field, unless `settings.vary`; the rest are sampled."""
        subject = inputs.subject
        window = compute_context_window(subject.box, inputs.scene.bounds)
        sides = (int(self._network.side) + offset for offset in _VIEW_SIDE_OFFSETS_PIXELS)
        crops = [render_square_crop(inputs.scene, subject, window, side) for side in sides]
        views = [
            (_convert_to_tensor(pixels), torch.from_numpy(alpha)[None, None])
            for pixels, alpha in crops
        ]
        (pixels, alpha), (image, mask) = crops[0], views[0]
        shading = compute_shading_gain(alpha, inputs.light, inputs.shadow is not None)
        shading_gain = torch.from_numpy(shading)[None, None]
        variations = []
        for index in range(settings.variations):
            if settings.vary or index:
                conditioning = self._network.encode_composite(image, mask)
                field = self._sample_field(conditioning, (settings.seed + index) % 2**32)
            else:
                field = self._predict_mean_field(views)
            highlight_gain = 1.0
            if inputs.light:
                recolored = apply_field(field, image)[0].permute(1, 2, 0).numpy()
                original = convert_to_float32(pixels)
                highlight_gain = compute_highlight_gain(original, recolored, alpha)
            field = apply_gain_to_field(field, shading_gain * highlight_gain) * settings.strength
            relit = replace(subject, colors=_recolor_subject(subject, field, window))
            if inputs.matches_texture:
                relit = match_blur_and_grain(relit, inputs.scene, settings.strength)
            variations.append(inputs.build_layer_stack(attenuate_detail(relit, settings.detail)))
        return HarmonizationOutput(variations, self.weights)

    def _predict_mean_field(self, views: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Average over the (image, mask) views and their flips, with Wiener shrinkage toward 0."""
        image, mask = (F.avg_pool2d(tensor, 2) for tensor in views[0])
        fields = []
        for view in views:
            conditioning = self._network.encode_composite(
                *(torch.cat([tensor, tensor.flip(-1)]) for tensor in view)
            )
            predicted = self._network.predict_mean_field(conditioning)
            predicted = F.interpolate(predicted, _ENSEMBLE_FIELD_SIDE_CELLS, mode="bilinear")
            fields += [predicted[0], predicted[1].flip(-1)]
        ensemble = torch.stack(fields)
        changes = (apply_field(ensemble, image).clamp(0, 1) - image) * mask.sqrt()
        signal_power, ensemble_variance = changes.mean(0).square().sum(), changes.var(0).sum()
        total_power = signal_power + ensemble_variance + 1e-9
        return ensemble.mean(0, keepdim=True) * signal_power / total_power

    def _sample_field(self, conditioning: ConditioningFeatures, seed: int) -> Tensor:
        scheduler, generator = create_scheduler(), torch.Generator().manual_seed(seed)
        scheduler.set_timesteps(_SAMPLING_STEP_COUNT)
        field = torch.randn(self._network.get_field_shape(conditioning), generator=generator)
        for timestep in scheduler.timesteps:
            signal_scale = scheduler.alphas_cumprod[timestep].sqrt()[None]
            clean_field = self._network.denoise_field(conditioning, field, signal_scale)
            field = scheduler.step(clean_field, timestep, field).prev_sample
        return field


def _convert_to_tensor(pixels: RGB) -> Tensor:
    """Return 1x3xHxW in [0, 1]."""
    return torch.from_numpy(convert_to_float32(pixels)).permute(2, 0, 1)[None].contiguous()


def _recolor_subject(subject: Layer, field: Tensor, window: Box) -> RGB:
    """Apply `field`, which spans `window`, to the full-resolution subject in horizontal strips."""
    box = subject.box.relative_to(window)
    # Bilinear upsampling is separable: columns once, and rows per strip as a matrix product.
    wide_field = F.interpolate(field, (field.shape[2], window.width), mode="bilinear")
    wide_field = wide_field[0, :, :, box.left : box.right].contiguous()
    identity = torch.eye(field.shape[2])[None]
    row_weights = F.interpolate(identity, window.height, mode="linear")[0].T[box.top : box.bottom]
    colors = np.empty_like(subject.colors)
    strip_height = max(1, _STRIP_AREA_PIXELS // box.width)
    for top in range(0, box.height, strip_height):
        strip = slice(top, top + strip_height)
        strip_field = (row_weights[strip] @ wide_field)[None]
        relit = apply_field(strip_field, _convert_to_tensor(subject.colors[strip]))
        colors[strip] = relit[0].mul_(255).round_().clamp_(0, 255).byte().permute(1, 2, 0).numpy()
    return colors


def create_engine(registry: EngineRegistry) -> Engine:
    return CompactEngine()
