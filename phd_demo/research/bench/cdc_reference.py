"""Color difference checking (CDC), transcribed literally from the paper as Python loops.

It is the reference implementation for `subject/seam_repair/line_mask.py`.
"""

import numpy as np

from phd_demo.imaging.arrays import RGB, Mask
from phd_demo.subject.seam_repair.line_mask import COLOR_DIFFERENCE_THRESHOLD

_SCAN_DIRECTIONS = (0, -1), (0, 1), (-1, 0), (1, 0)  # (dy, dx)


def _run_cdc_pass(image: RGB, mask: Mask, scan_length: int) -> tuple[Mask, Mask]:
    """Return the noise (the pixels between the contour and a color change), and the contour."""
    height, width = mask.shape
    noise, contour = np.zeros_like(mask), np.zeros_like(mask)
    for y in range(height):
        for x in range(width):
            if not mask[y, x]:
                continue
            for dy, dx in _SCAN_DIRECTIONS:
                if 0 <= y + dy < height and 0 <= x + dx < width and not mask[y + dy, x + dx]:
                    contour[y, x] = True
            if not contour[y, x]:
                continue
            for dy, dx in _SCAN_DIRECTIONS:
                for distance in range(1, scan_length):
                    row, column = y + distance * dy, x + distance * dx
                    if not (0 <= row < height and 0 <= column < width and mask[row, column]):
                        break
                    difference = np.abs(image[row, column].astype(int) - image[y, x]).max()
                    if difference > COLOR_DIFFERENCE_THRESHOLD:
                        for offset in range(distance):
                            noise[y + offset * dy, x + offset * dx] = True
                        break
    return noise, contour


def find_uncertain_pixels_reference(image: RGB, mask: Mask, scan_length: int) -> Mask:
    false_foreground, _ = _run_cdc_pass(image, mask, scan_length)
    false_background, _ = _run_cdc_pass(image, ~mask, scan_length)
    noise, contour = _run_cdc_pass(image, mask | false_background, scan_length)
    return false_foreground | false_background | noise | contour
