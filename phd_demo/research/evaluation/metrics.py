"""Metrics of one image against its ground truth. Errors are in 8-bit levels."""

import numpy as np
from skimage.metrics import mean_squared_error, peak_signal_noise_ratio, structural_similarity

from phd_demo.imaging.arrays import RGB, Mask

PASTE_COLUMN, RESULT_COLUMN = "plain paste", "result"
Scores = dict[tuple[str, str], float]  # by (metric name, column)
_MAX_PSNR_DB = 100.0  # the PSNR of identical images is infinite


def compute_fmse(image: RGB, ground_truth: RGB, mask: Mask) -> float:
    """Return the foreground MSE: the mean squared error over the pixels of `mask`."""
    return float(mean_squared_error(ground_truth[mask], image[mask]))


def compute_iou(predicted_mask: Mask, true_mask: Mask) -> float:
    union_area = int((predicted_mask | true_mask).sum())
    return float((predicted_mask & true_mask).sum() / max(1, union_area))


def compute_psnr(image: RGB, ground_truth: RGB, mask: Mask) -> float:
    with np.errstate(divide="ignore"):
        psnr = peak_signal_noise_ratio(ground_truth[mask], image[mask], data_range=255)
    return min(_MAX_PSNR_DB, float(psnr))


def compute_ssim(image: RGB, ground_truth: RGB, mask: Mask) -> float:
    _, ssim_map = structural_similarity(
        ground_truth, image, data_range=255, channel_axis=2, full=True
    )
    return float(ssim_map[mask].mean())


def compute_background_change(image: RGB, scene: RGB, edit_mask: Mask) -> float:
    """Return the percentage of the pixels outside `edit_mask` that differ in any channel."""
    background = ~edit_mask
    return 100 * float((image != scene).any(2)[background].sum() / max(1, background.sum()))
