"""The cast shadow: the subject's silhouette projected onto the ground, away from the light."""

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import Alpha, Mask
from phd_demo.scene.light_estimation import SceneLight

_PART_RADIUS_FRACTIONS = 0.0, 0.03, 0.06, 0.11, 0.18  # of the subject's size
_GROUND_CIRCLE_ASPECT_RATIO = 0.3  # height over width, in the image
# The shadow is blurred for these fractions of the subject's height, and interpolated between them.
_BLUR_HEIGHT_FRACTIONS = 0.15, 0.45, 1.0


def compute_cast_shadow(
    silhouette: Mask, ground_rows: NDArray[np.float64], light: SceneLight, subject_size: float
) -> Alpha:
    """Return the fraction of light that each pixel loses.

    `ground_rows` is the ground's row in each column. `subject_size` is in pixels.
    """
    offset_x, offset_y = light.shadow_offset_per_height
    rows, columns = np.nonzero(silhouette)
    heights = np.maximum(ground_rows[columns] - rows, 0)
    max_height = max(1.0, heights.max())
    x = (columns + offset_x * heights).round().astype(int).clip(0, silhouette.shape[1] - 1)
    y = (ground_rows[columns] + offset_y * heights).round().astype(int).clip(0, len(silhouette) - 1)

    # Each part is assumed as deep as it is wide, so that side light does not project it to a line.
    radii = cv2.distanceTransform(silhouette.view(np.uint8), cv2.DIST_L2, 3)[rows, columns]
    projection = np.zeros(silhouette.shape, np.uint8)
    for radius_fraction in _PART_RADIUS_FRACTIONS:
        radius = radius_fraction * subject_size
        centers, exceeds_radius = np.zeros_like(projection), radii > radius
        centers[y[exceeds_radius], x[exceeds_radius]] = 1
        radius_x = max(1, round(radius * np.hypot(1, offset_x)))
        radius_y = max(1, round(radius * np.hypot(_GROUND_CIRCLE_ASPECT_RATIO, offset_y)))
        kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_x + 1, 2 * radius_y + 1))
        projection |= cv2.dilate(centers, kernel) if exceeds_radius.any() else centers

    # The penumbra widens, and the shadow fades, with the height of the part that casts it.
    sums = np.zeros((2, *projection.shape), np.float32)
    np.add.at(sums[0], (y, x), (heights / max_height).astype(np.float32))
    np.add.at(sums[1], (y, x), np.float32(1))
    height_sum, count = (cv2.GaussianBlur(array, (0, 0), 0.06 * subject_size) for array in sums)
    mean_height = (height_sum + 1e-5) / (count + 1e-5)
    max_sigma = max_height * (0.022 + 0.13 * (1 - light.hardness) ** 1.5)
    sigmas = [fraction * max_sigma for fraction in _BLUR_HEIGHT_FRACTIONS]
    shadow = sum(
        np.interp(mean_height, _BLUR_HEIGHT_FRACTIONS, one_hot).astype(np.float32)
        * cv2.GaussianBlur(projection.astype(np.float32), (0, 0), sigma, None, sigma / 2)
        for sigma, one_hot in zip(sigmas, np.eye(len(sigmas)), strict=True)
    )
    opacity = 0.56 * light.hardness**0.6
    return shadow * opacity * (1 - (0.6 - 0.4 * light.hardness) * mean_height)
