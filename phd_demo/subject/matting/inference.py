"""Tiled inference of the matting network, only on tiles that intersect the edge band."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    convert_to_float32,
    convert_to_uint8,
    get_array_size,
)
from phd_demo.imaging.geometry import Box
from phd_demo.runtime.weights_io import (
    convert_to_channels_last,
    get_shipped_weights_path,
    load_weights,
)
from phd_demo.subject.matting.network import INPUT_SIZE_MULTIPLE, MattingNetwork
from phd_demo.subject.seam_repair.inference import compute_tiles

_TILE_SIZE_PIXELS = 384  # small enough to stay in the CPU's cache
_TILE_MARGIN_PIXELS = 16


class MattingPredictor:
    def __init__(self, weights_path: Path | None = None) -> None:
        self._network = MattingNetwork()
        weights_path = weights_path or get_shipped_weights_path("matte")
        self.weights = load_weights(self._network, weights_path)
        convert_to_channels_last(self._network)

    @torch.inference_mode()
    def predict_matte(self, image: RGB, mask: Mask, band: Mask) -> tuple[RGB, Alpha]:
        """Return the foreground colors and the alpha, valid on `band` around the edge of `mask`."""
        colors, alpha = image.copy(), mask.astype(np.float32)
        for tile in compute_tiles(band, _TILE_SIZE_PIXELS):
            window = tile.pad(_TILE_MARGIN_PIXELS) & Box.from_size(get_array_size(mask))
            channels = np.dstack([convert_to_float32(window.crop(image)), window.crop(mask)])
            batch = torch.from_numpy(channels).permute(2, 0, 1)[None].contiguous()
            right_padding, bottom_padding = (-side % INPUT_SIZE_MULTIPLE for side in window.size)
            batch = F.pad(batch, (0, right_padding, 0, bottom_padding), "replicate")
            tile_colors, tile_alpha = (
                tile.relative_to(window).crop(output[0].permute(1, 2, 0).numpy())
                for output in self._predict_with_flip_augmentation(batch)
            )
            tile.crop(colors)[:] = convert_to_uint8(tile_colors)
            tile.crop(alpha)[:] = tile_alpha[..., 0]
        return colors, alpha

    def _predict_with_flip_augmentation(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Average over `batch` (Bx4xHxW) and its 180° rotation, on which the errors differ."""
        colors, alpha = self._network(*batch.split(3, 1))
        flipped_prediction = self._network(*batch.flip(2, 3).split(3, 1))
        flipped_colors, flipped_alpha = (output.flip(2, 3) for output in flipped_prediction)
        alpha_sum = alpha + flipped_alpha
        return colors.lerp(flipped_colors, flipped_alpha / (alpha_sum + 1e-6)), alpha_sum / 2
