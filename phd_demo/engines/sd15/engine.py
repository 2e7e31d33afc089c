"""The `sd15` engine: crop and choose strengths, run diffusion, and upsample the result."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from phd_demo.composition import DiffusionMethod, HarmonizeSettings, JobType
from phd_demo.engines.protocol import Engine, HarmonizationInput, HarmonizationOutput
from phd_demo.engines.registry import EngineRegistry
from phd_demo.engines.sd15.conditioning import (
    MODULE_CHANNEL_COUNT,
    build_inpainting_condition,
    build_module_condition,
)
from phd_demo.engines.sd15.crop_window import CropWindow
from phd_demo.engines.sd15.inference import (
    DiffusionFailure,
    DiffusionJob,
    DiffusionOutput,
    run_diffusion,
)
from phd_demo.engines.sd15.model_loading import Sd15Models, get_native_resolution
from phd_demo.engines.settings import DiffusionModelSettings
from phd_demo.engines.table import CPU_ENGINE
from phd_demo.errors import ModelError
from phd_demo.imaging.arrays import Alpha, convert_to_float32
from phd_demo.imaging.layers import Layer
from phd_demo.runtime.cache import ThreadSafeCache
from phd_demo.runtime.devices import select_device
from phd_demo.runtime.progress import report_progress

type DiffusionRunner = Callable[[DiffusionJob], DiffusionOutput | DiffusionFailure]

_IMG2IMG_STRENGTH = 0.75  # diffusers' usual strength
_INPAINTING_STRENGTH_THRESHOLD = 0.5  # pixels above it are masked for the inpainting ControlNet
_MAX_CACHED_ENCODINGS = 64
_NO_SAFETY_CHECKER_NOTE = "This model has no safety checker, so the picture was not checked."


class Sd15Engine:
    """`relighter` runs first if the module is not a trained one. `on_gpu` wraps the GPU work."""

    def __init__(
        self,
        sources: DiffusionModelSettings,
        device: str,
        relighter: Engine,
        on_gpu: Callable[[DiffusionRunner], DiffusionRunner] | None = None,
    ) -> None:
        self._sources, self._relighter = sources, relighter
        self.models = Sd15Models(sources, device)
        self._lock, self._encodings = Lock(), ThreadSafeCache(_MAX_CACHED_ENCODINGS)

        def run_job(job: DiffusionJob) -> DiffusionOutput | DiffusionFailure:
            return run_diffusion(self.models, job)

        self._run_job = on_gpu(run_job) if on_gpu else run_job

    def load_models(self, settings: HarmonizeSettings) -> str:
        """Load the networks that `settings` needs, and return their identifiers."""
        models, sources = self.models, self._sources
        loaded = {sources.model: models.backbone}
        if settings.method == "phd":
            loaded[sources.module] = models.module
        if settings.preset == "fast":
            loaded |= dict.fromkeys([sources.fast_lora, sources.fast_vae], models.fast_vae)
        return " + ".join(map(models.get_identifier, loaded))

    def harmonize(
        self, inputs: HarmonizationInput, settings: HarmonizeSettings
    ) -> HarmonizationOutput:
        while not self._lock.acquire(timeout=0.5):
            report_progress("Waiting for another picture to finish")
        try:
            return self._harmonize_under_lock(inputs, settings)
        finally:
            self._lock.release()

    def _harmonize_under_lock(
        self, inputs: HarmonizationInput, settings: HarmonizeSettings
    ) -> HarmonizationOutput:
        weights, backbone = self.load_models(settings), self.models.backbone
        is_phd = settings.method == "phd"
        has_trained_module = (
            is_phd and self.models.module.config.conditioning_channels == MODULE_CHANNEL_COUNT
        )
        layers = inputs.build_layer_stack(inputs.subject)
        if settings.strength == 0:
            return HarmonizationOutput([layers] * settings.variations, weights)
        if is_phd and not has_trained_module and inputs.job != JobType.GENERATE:
            relit = self._relighter.harmonize(inputs, HarmonizeSettings(strength=settings.strength))
            layers, weights = relit.variations[0], f"{weights} + {relit.weights}"

        native_side = get_native_resolution(backbone)
        size_multiple = backbone.vae_scale_factor << backbone.unet.num_upsamplers
        window = CropWindow.from_input(inputs, layers, native_side, size_multiple)
        strengths, condition = _build_strengths_and_condition(
            window, inputs.job, settings.method, has_trained_module
        )
        if settings.method == "inpaint-empty":
            settings = settings.model_copy(update={"prompt": "", "negative_prompt": ""})
        scaled_strengths = strengths * np.float32(max(settings.strength, 1e-3))
        job = DiffusionJob(window.image, scaled_strengths, condition, settings)
        output = self._run_job(replace(job, encodings=self._encodings.get_many(job.encoding_keys)))
        if isinstance(output, DiffusionFailure):
            raise ModelError(output.message)
        self._encodings.put_many(output.encodings)

        report_progress("Carrying the result back")
        edit_mask = window.area_mask if settings.method == "img2img" else strengths > 0
        # An ablation shows the model's own rendering of the subject, so no detail is restored.
        detail = settings.detail * is_phd
        upsampled = (window.upsample_to_layer(image, edit_mask, detail) for image in output.images)
        variations = [(*layers, _mask_to_editable_pixels(layer, inputs)) for layer in upsampled]
        notes = () if backbone.safety_checker else (_NO_SAFETY_CHECKER_NOTE,)
        return HarmonizationOutput(variations, weights, notes)


def _build_strengths_and_condition(
    window: CropWindow, job_type: JobType, method: DiffusionMethod, has_trained_module: bool
) -> tuple[Alpha, NDArray[np.float32] | None]:
    """Return each pixel's denoising strength, and the ControlNet's input if `method` uses it."""
    strengths = window.area_mask.astype(np.float32)
    if method == "img2img":
        return np.full_like(strengths, _IMG2IMG_STRENGTH), None
    if method != "phd":
        return strengths, None
    if has_trained_module:
        condition = build_module_condition(window.image, window.subject_alpha, window.area_mask)
        return strengths, condition
    strengths = window.compute_zero_shot_strengths(repaints_area=job_type == JobType.GENERATE)
    inpainting_mask = strengths > _INPAINTING_STRENGTH_THRESHOLD
    return strengths, build_inpainting_condition(window.image, inpainting_mask)


def _mask_to_editable_pixels(layer: Layer, inputs: HarmonizationInput) -> Layer:
    """Multiply the alpha by the scene's opacity, and in a HARMONIZE job by the subject's alpha."""
    alpha = layer.alpha
    if inputs.job == JobType.HARMONIZE:
        alpha = alpha * inputs.subject.crop_alpha(layer.box)
    if inputs.scene.opacity is not None:
        alpha = alpha * convert_to_float32(layer.box.crop(inputs.scene.opacity))
    return replace(layer, alpha=alpha)


def create_engine(registry: EngineRegistry) -> Engine:
    relighter = registry.get_engine(CPU_ENGINE)
    return Sd15Engine(registry.model_settings, select_device(), relighter, registry.on_gpu)
