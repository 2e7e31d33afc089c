"""Normalized convolution, which extrapolates known colors into adjacent unknown pixels."""

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import Alpha


def compute_weighted_local_mean(
    image: NDArray[np.float32], weight: Alpha, radius: int, fallback_radius: int
) -> NDArray[np.float32]:
    """Box-filter the HxWxC `image`, weighted by `weight`. The radii are in pixels.

    The mean within `fallback_radius` dominates where `radius` contains little weight.
    """
    weighted = cv2.merge([*(channel * weight for channel in cv2.split(image)), weight])
    local, fallback = (cv2.blur(weighted, (2 * r + 1,) * 2) for r in (radius, fallback_radius))
    *channels, total_weight = cv2.split(cv2.scaleAdd(fallback, 0.05, local))
    total_weight = np.maximum(total_weight, 1e-6)
    return cv2.merge([channel / total_weight for channel in channels])
