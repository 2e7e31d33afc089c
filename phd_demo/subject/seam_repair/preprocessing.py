"""The seam network's input channels. Shared by training and inference."""

import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import RGB, Alpha, Mask, convert_to_float32
from phd_demo.imaging.normalized_convolution import compute_weighted_local_mean

CONTEXT_RADIUS_PIXELS = 16  # the neighborhood that a pixel's input channels depend on
_LINE_PIXEL_WEIGHT = 0.01  # nonzero, because a thin structure lies entirely on the line mask


def build_seam_input(
    image: RGB, mask: Mask, alpha: Alpha, line_mask: Mask, is_blind: bool
) -> NDArray[np.float32]:
    """Return 13xHxW in [0, 1], in the order of the fields of `SeamInput`.

    With `is_blind`, as in the paper, the pixels on `line_mask` are zeroed, and do not contribute
    to the local mean colors of the foreground and the background.
    """
    pixels = convert_to_float32(image * ~line_mask[..., None] if is_blind else image)
    weight = np.where(line_mask, np.float32(0 if is_blind else _LINE_PIXEL_WEIGHT), np.float32(1))
    foreground, background = (
        compute_weighted_local_mean(pixels, weight * region, 5, CONTEXT_RADIUS_PIXELS)
        for region in (mask, ~mask)
    )
    blind_flag = np.full_like(mask, is_blind)
    channels = [pixels, foreground, background, alpha, mask, line_mask, blind_flag]
    return np.dstack(channels).transpose(2, 0, 1)
