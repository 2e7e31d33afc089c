"""Simulated segmentation errors on a ground-truth matte, for training and evaluation."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from phd_demo.imaging.arrays import Alpha, Mask


def generate_smooth_noise(side: int, grid_side: int, rng: Generator) -> NDArray[np.float32]:
    """Return a square of standard normal noise, upsampled from `grid_side` to `side` pixels."""
    noise = rng.standard_normal((grid_side, grid_side), np.float32)
    return cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC)


def perturb_mask(alpha: Alpha, warp_pixels: float, rng: Generator) -> Mask:
    """Warp `alpha` by about `warp_pixels`, blur it, and binarize it at a random threshold."""
    height, width = alpha.shape
    side = max(height, width)
    grid_side = int(side / rng.uniform(8, 32)) + 2
    shift_x, shift_y = (
        generate_smooth_noise(side, grid_side, rng)[:height, :width] * warp_pixels for _ in "xy"
    )
    rows, columns = np.indices(alpha.shape, np.float32)
    warped = cv2.remap(
        alpha, columns + shift_x, rows + shift_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
    )
    blurred = cv2.GaussianBlur(warped, (0, 0), warp_pixels * rng.uniform(1, 2.2) + 0.3)
    return blurred > rng.uniform(0.35, 0.65)
