"""The contact shadow: ambient occlusion of the ground around the subject's base."""

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import Alpha, Mask
from phd_demo.imaging.geometry import Box

_MAX_GROUND_SLOPE = 0.45  # between two contact points
_MAX_CONTACT_HEIGHT_FRACTION = 0.22  # of the subject's height, above its lowest point
# From narrow and dark to wide and faint. Each has the clearance at which it decays to 1/e and its
# horizontal and vertical blur, as fractions of the subject's size, and then its opacity.
_OCCLUSION_SCALES = (
    (0.012, 0.012, 0.006, 0.85),
    (0.08, 0.04, 0.018, 0.7),
    (0.45, 0.09, 0.045, 0.65),
)


def _find_bottom_contour(silhouette: Mask) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the non-empty columns, and the last true row of each."""
    columns = np.flatnonzero(silhouette.any(0))
    return columns, len(silhouette) - 1 - silhouette[::-1, columns].argmax(0)


def compute_contact_shadow(
    silhouette: Mask, ground_rows: NDArray[np.float64], subject_size: float
) -> Alpha:
    """Return the fraction of light that each pixel loses.

    `ground_rows` is the ground's row in each column. `subject_size` is in pixels.
    """
    columns, bottom_rows = _find_bottom_contour(silhouette)
    ground_rows = ground_rows[columns]
    clearance = np.maximum(ground_rows - bottom_rows, 0) / subject_size
    # A thin part, such as a tail, occludes less than the body.
    thickness = np.minimum(silhouette[:, columns].sum(0) / (0.25 * subject_size), 1)
    rows = np.arange(len(silhouette))[:, None]
    transmittance = np.ones(silhouette.shape, np.float32)
    for falloff, blur_x, blur_y, opacity in _OCCLUSION_SCALES:
        band_sigma = max(0.7, 1.3 * blur_y * subject_size)
        band = np.exp(-0.5 * ((rows - ground_rows + 0.5 * band_sigma) / band_sigma) ** 2)
        occlusion = np.zeros_like(transmittance)
        occlusion[:, columns] = band * np.exp(-clearance / falloff) * thickness ** (2 * falloff)
        sigma_x, sigma_y = blur_x * subject_size, 0.5 * blur_y * subject_size
        transmittance *= 1 - opacity * cv2.GaussianBlur(occlusion, (0, 0), sigma_x, None, sigma_y)
    return 1 - transmittance


def estimate_ground_line(silhouette: Mask) -> NDArray[np.float64]:
    """Return the ground's row in each column.

    It follows the lower convex hull of the contact points, and is horizontal beyond them.
    """
    columns, bottom_rows = _find_bottom_contour(silhouette)
    max_contact_height = _MAX_CONTACT_HEIGHT_FRACTION * Box.from_mask(silhouette).height
    is_low = bottom_rows >= bottom_rows.max() - max_contact_height
    low_points = np.column_stack([columns[is_low], bottom_rows[is_low]]).astype(np.int32)
    hull = cv2.convexHull(low_points)[:, 0]
    lowest_point = hull[hull[:, 1].argmax()]
    contact_points = [lowest_point]
    for direction in (-1, 1):
        point = lowest_point
        while len(candidates := hull[direction * (hull[:, 0] - point[0]) > 0]):
            slopes = (point[1] - candidates[:, 1]) / np.abs(candidates[:, 0] - point[0])
            next_point = candidates[slopes.argmin()]
            # Any contour is steep in its last 2 pixels, so the slope limit ignores such a rise.
            if slopes.min() > _MAX_GROUND_SLOPE and point[1] - next_point[1] > 2:
                break
            contact_points.append(point := next_point)
    x, y = np.array(sorted(map(tuple, contact_points))).T
    return np.interp(np.arange(silhouette.shape[1]), x, y)
