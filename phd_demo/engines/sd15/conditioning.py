"""The ControlNet's conditioning image. Shared by training and inference."""

import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import RGB, Alpha, Mask, convert_to_float32

MODULE_CHANNEL_COUNT = 4  # of a trained module's conditioning image


def build_module_condition(
    composite: RGB, subject_alpha: Alpha, area_mask: Mask
) -> NDArray[np.float32]:
    """Return 4xHxW in [0, 1]: the composite with the area's background zeroed, and `area_mask`."""
    visibility = np.where(area_mask, subject_alpha, np.float32(1))
    masked_composite = convert_to_float32(composite) * visibility[..., None]
    return np.dstack([masked_composite, area_mask]).transpose(2, 0, 1)


def build_inpainting_condition(composite: RGB, inpainting_mask: Mask) -> NDArray[np.float32]:
    """Return 3xHxW for the public inpainting ControlNet: [0, 1], and -1 on `inpainting_mask`."""
    condition = np.where(inpainting_mask[..., None], np.float32(-1), convert_to_float32(composite))
    return condition.transpose(2, 0, 1)
