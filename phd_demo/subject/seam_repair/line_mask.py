"""Color difference checking (CDC), and the line mask that it produces along a subject's edge."""

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import RGB, Mask
from phd_demo.imaging.geometry import Box

COLOR_DIFFERENCE_THRESHOLD = 20  # in any 8-bit channel
_SCAN_DIRECTIONS = np.array([(0, -1), (0, 1), (-1, 0), (1, 0)])  # row and column steps
_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))

type PixelIndices = tuple[NDArray[np.integer], NDArray[np.integer]]  # rows and columns


def compute_max_scan_length(image_height: int) -> int:
    return max(2, image_height // 100)


def _find_nonzero_pixels(image: NDArray[np.uint8]) -> PixelIndices:
    points = cv2.findNonZero(image)
    columns, rows = (np.empty((0, 2), int) if points is None else points.reshape(-1, 2)).T
    return rows, columns


def find_contour_pixels(mask: Mask) -> tuple[PixelIndices, PixelIndices]:
    """Return the inner and the outer contour of `mask`. The image border is not a contour."""
    gradient = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, _CROSS_KERNEL)
    rows, columns = _find_nonzero_pixels(gradient)
    is_inside = mask[rows, columns]
    return (rows[is_inside], columns[is_inside]), (rows[~is_inside], columns[~is_inside])


def run_color_difference_check(
    image: RGB,
    mask: Mask,
    start_pixels: PixelIndices,
    scan_length: int,
    threshold: int = COLOR_DIFFERENCE_THRESHOLD,
) -> PixelIndices:
    """Run one CDC pass, and return the pixels that belong to the other side of `mask`.

    Four scans leave each start pixel and stay on its side of `mask`. If a scan finds a color
    difference above `threshold`, the pixels before it are returned. `scan_length` is in pixels,
    and includes the start pixel.
    """
    height, width = mask.shape
    origins = np.repeat(np.column_stack(start_pixels), 4, axis=0)
    directions = np.tile(_SCAN_DIRECTIONS, (len(start_pixels[0]), 1))
    origin_labels, origin_colors = mask[*origins.T], image[*origins.T].astype(np.int16)
    lengths = np.zeros(len(origins), int)
    active_scans = np.arange(len(origins))
    for distance in range(1, scan_length):
        rows, columns = (origins[active_scans] + distance * directions[active_scans]).T
        is_valid = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        labels = mask[rows[is_valid], columns[is_valid]]
        is_valid[is_valid] = labels == origin_labels[active_scans[is_valid]]
        active_scans, rows, columns = active_scans[is_valid], rows[is_valid], columns[is_valid]
        channel_differs = np.abs(image[rows, columns] - origin_colors[active_scans]) > threshold
        color_differs = channel_differs[:, 0] | channel_differs[:, 1] | channel_differs[:, 2]
        lengths[active_scans[color_differs]] = distance
        active_scans = active_scans[~color_differs]
    distances = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    offsets = distances[:, None] * np.repeat(directions, lengths, 0)
    rows, columns = (np.repeat(origins, lengths, 0) + offsets).T
    return rows, columns


def find_uncertain_pixels(
    image: RGB, mask: Mask, scan_length: int, threshold: int = COLOR_DIFFERENCE_THRESHOLD
) -> Mask:
    """Return the union of the paper's three CDC passes and the expanded mask's inner contour."""
    inner_contour, outer_contour = find_contour_pixels(mask)
    false_positives = run_color_difference_check(image, mask, inner_contour, scan_length, threshold)
    false_negatives = run_color_difference_check(image, mask, outer_contour, scan_length, threshold)
    expanded_mask = mask.copy()
    expanded_mask[false_negatives] = True
    contour, _ = find_contour_pixels(expanded_mask)
    third_pass = run_color_difference_check(image, expanded_mask, contour, scan_length, threshold)
    uncertain_mask = np.zeros(mask.shape, bool)
    for pixels in (false_positives, false_negatives, third_pass, contour):
        uncertain_mask[pixels] = True
    return uncertain_mask


def smooth_line_mask(uncertain_mask: Mask, radius: int) -> Mask:
    """Box-filter and threshold, which widens a one-pixel contour by `radius` pixels per side."""
    kernel_size = (2 * radius + 1,) * 2
    counts = cv2.boxFilter(
        uncertain_mask.view(np.uint8), -1, kernel_size, None, (-1, -1), False, cv2.BORDER_CONSTANT
    )
    return (counts > min(radius, 254)) | uncertain_mask


def compute_line_mask(
    image: RGB,
    mask: Mask,
    scan_length: int | None = None,
    threshold: int = COLOR_DIFFERENCE_THRESHOLD,
) -> Mask:
    """Return the edge pixels that may have the other side's color; empty if there is no edge."""
    scan_length = scan_length or compute_max_scan_length(len(mask))
    radius = compute_line_radius(scan_length)
    line_mask = np.zeros(mask.shape, bool)
    if mask.any():
        window = Box.from_mask(mask).pad(scan_length + radius + 1) & Box.from_size(mask.shape[::-1])
        uncertain_mask = find_uncertain_pixels(
            window.crop(image), window.crop(mask), scan_length, threshold
        )
        window.crop(line_mask)[:] = smooth_line_mask(uncertain_mask, radius)
    return line_mask


def compute_line_radius(scan_length: int) -> int:
    return max(2, round(scan_length / 2))
