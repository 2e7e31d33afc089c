"""Tiled inference of the seam network, only on tiles that intersect the line mask."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from phd_demo.imaging.arrays import RGB, Alpha, Mask, convert_to_uint8, get_array_size
from phd_demo.imaging.geometry import Box
from phd_demo.runtime.weights_io import (
    convert_to_channels_last,
    get_shipped_weights_path,
    load_weights,
)
from phd_demo.subject.seam_repair.network import (
    INPUT_SIZE_MULTIPLE,
    RECEPTIVE_RADIUS_PIXELS,
    MattePrediction,
    SeamInput,
    SeamNetwork,
)
from phd_demo.subject.seam_repair.preprocessing import CONTEXT_RADIUS_PIXELS, build_seam_input

_DEFAULT_TILE_SIZE_PIXELS = 96
_TILE_ALIGNMENT_PIXELS = 16  # limits the number of input shapes, and keeps the stride in phase


def compute_tiles(mask: Mask, tile_size: int) -> Iterator[Box]:
    """Yield disjoint boxes that cover `mask`, each at most `tile_size` pixels on a side."""
    bounds, step = Box.from_size(get_array_size(mask)), _TILE_ALIGNMENT_PIXELS
    for top in range(0, bounds.bottom, tile_size):
        for left in range(0, bounds.right, tile_size):
            cell = Box(left, top, left + tile_size, top + tile_size) & bounds
            content_box = Box.from_mask(cell.crop(mask))
            if not content_box.is_empty:
                aligned_box = content_box.scale(1 / step, 1 / step).scale(step, step)
                yield aligned_box.translate(left, top) & cell


class SeamRepairer:
    """Pixels outside the line mask are returned unchanged.

    Each tile is padded by the receptive field, so the result equals one pass over the whole image.
    """

    def __init__(
        self, weights_path: Path | None = None, tile_size: int = _DEFAULT_TILE_SIZE_PIXELS
    ) -> None:
        self._network, self._tile_size = SeamNetwork(), tile_size
        self.weights = load_weights(self._network, weights_path or get_shipped_weights_path("seam"))
        convert_to_channels_last(self._network)

    def repair_seam(
        self, image: RGB, mask: Mask, alpha: Alpha, line_mask: Mask
    ) -> tuple[RGB, Alpha]:
        """Return foreground colors and alpha, given the source `image` and an initial `alpha`."""
        colors, repaired_alpha = image.copy(), alpha.copy()
        for tile, matte, _ in self._predict_tiles(image, mask, alpha, line_mask, is_blind=False):
            is_on_line = tile.crop(line_mask)
            tile_colors = convert_to_uint8(matte.colors.permute(1, 2, 0).numpy())
            tile.crop(colors)[is_on_line] = tile_colors[is_on_line]
            tile.crop(repaired_alpha)[is_on_line] = matte.alpha[0].numpy()[is_on_line]
        return colors, repaired_alpha

    def inpaint_seam(self, composite: RGB, mask: Mask, line_mask: Mask) -> RGB:
        """The paper's variant: zero the pixels of `composite` on `line_mask`, and inpaint them."""
        result, alpha = composite.copy(), mask.astype(np.float32)
        predictions = self._predict_tiles(composite, mask, alpha, line_mask, is_blind=True)
        for tile, matte, background in predictions:
            is_on_line = tile.crop(line_mask)
            inpainted = convert_to_uint8(matte.composite_over(background).permute(1, 2, 0).numpy())
            tile.crop(result)[is_on_line] = inpainted[is_on_line]
        return result

    @torch.inference_mode()
    def _predict_tiles(
        self, image: RGB, mask: Mask, alpha: Alpha, line_mask: Mask, is_blind: bool
    ) -> Iterator[tuple[Box, MattePrediction, Tensor]]:
        """Yield each tile with its refined matte and its background estimate, as CxHxW."""
        bounds = Box.from_size(get_array_size(line_mask))
        for tile in compute_tiles(line_mask, self._tile_size):
            input_box = tile.pad(RECEPTIVE_RADIUS_PIXELS) & bounds
            context_box = tile.pad(RECEPTIVE_RADIUS_PIXELS + CONTEXT_RADIUS_PIXELS) & bounds
            crop = context_box.crop
            channels = build_seam_input(
                crop(image), crop(mask), crop(alpha), crop(line_mask), is_blind
            )
            channels = input_box.relative_to(context_box).crop(channels.transpose(1, 2, 0))
            batch = torch.from_numpy(channels).permute(2, 0, 1)[None]
            right_padding, bottom_padding = (-side % INPUT_SIZE_MULTIPLE for side in input_box.size)
            batch = F.pad(batch, (0, right_padding, 0, bottom_padding), "replicate")
            inputs = SeamInput.from_tensor(batch)
            left, top, right, bottom = tile.relative_to(input_box)
            tile_colors, tile_alpha, background = (
                output[0, :, top:bottom, left:right]
                for output in (*self._network(inputs)[1], inputs.background)
            )
            yield tile, MattePrediction(tile_colors, tile_alpha), background
