"""Alpha and foreground estimation at a working resolution, and upsampling of the result."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    compute_edge_band,
    convert_to_float32,
    convert_to_uint8,
    get_array_size,
    limit_size,
    resize_array,
)
from phd_demo.imaging.normalized_convolution import compute_weighted_local_mean
from phd_demo.subject.matting.color_keying import apply_color_key

# The signatures of `MattingPredictor.predict_matte` and `SeamRepairer.repair_seam`.
MattePredictor = Callable[[RGB, Mask, Mask], tuple[RGB, Alpha]]
SeamRepairFunction = Callable[[RGB, Mask, Alpha, Mask], tuple[RGB, Alpha]]

_WORKING_SIZE_PIXELS = 1280  # the maximum of the longer side
_MAX_FLAT_CONTRAST_LEVELS = 1  # in each 8-bit channel


def estimate_matte(
    image: RGB, coarse_alpha: Alpha, band_radius: float, predict_matte: MattePredictor
) -> tuple[RGB, Alpha]:
    """Return the foreground colors, without background contamination, and the alpha.

    The true edge must be within `band_radius` pixels of the edge of `coarse_alpha`.
    """
    working_image, band_radius = _downscale_to_working_size(image, band_radius)
    coarse_alpha = resize_array(coarse_alpha, get_array_size(working_image))
    mask = coarse_alpha > 0.5
    # A flat area has no information about the edge, so it keeps `coarse_alpha`.
    kernel = np.ones((2 * round(band_radius) + 1,) * 2)
    contrast = cv2.morphologyEx(working_image, cv2.MORPH_GRADIENT, kernel)
    is_flat = cv2.inRange(contrast, (0, 0, 0), (_MAX_FLAT_CONTRAST_LEVELS,) * 3) > 0
    band = compute_edge_band(mask, round(band_radius)) & ~is_flat
    colors, alpha = predict_matte(working_image, mask, band)
    apply_color_key(working_image, mask, band, band_radius, colors, alpha)
    return _merge_prediction(image, working_image, coarse_alpha, band, band_radius, colors, alpha)


def repair_line_mask(
    image: RGB, alpha: Alpha, line_mask: Mask, band_radius: float, repair_seam: SeamRepairFunction
) -> tuple[RGB, Alpha]:
    """Return the seam GAN's foreground colors and alpha, which are valid only on `line_mask`."""
    working_image, band_radius = _downscale_to_working_size(image, band_radius)
    working_size = get_array_size(working_image)
    alpha = resize_array(alpha, working_size)
    line_mask = resize_array(line_mask * np.uint8(255), working_size) > 0
    prediction = repair_seam(working_image, alpha > 0.5, alpha, line_mask)
    return _merge_prediction(image, working_image, alpha, line_mask, band_radius, *prediction)


def _downscale_to_working_size(image: RGB, band_radius: float) -> tuple[RGB, float]:
    """Also scale `band_radius`, and clip it to the range that the network was trained on."""
    working_image = resize_array(image, limit_size(get_array_size(image), _WORKING_SIZE_PIXELS))
    return working_image, float(np.clip(band_radius * len(working_image) / len(image), 3, 12))


def _merge_prediction(
    image: RGB,
    working_image: RGB,
    coarse_alpha: Alpha,
    band: Mask,
    band_radius: float,
    predicted_colors: RGB,
    predicted_alpha: Alpha,
) -> tuple[RGB, Alpha]:
    """Use the prediction on `band` and `coarse_alpha` elsewhere, and upsample to `image`.

    All arguments but `image` are at the working resolution.
    """
    alpha = np.where(band, _stretch_alpha(predicted_alpha, 0.02), coarse_alpha)
    if working_image.shape == image.shape:
        is_translucent = band & (alpha < 1)
        return cv2.copyTo(predicted_colors, is_translucent.view(np.uint8), image.copy()), alpha
    foreground, background = _estimate_local_colors(
        convert_to_float32(working_image[::2, ::2]), alpha[::2, ::2], band_radius / 2
    )
    alpha = _upsample_alpha_guided(alpha, convert_to_float32(working_image), image)
    alpha = _stretch_alpha(alpha, 0.01)
    return _estimate_foreground(image, alpha, foreground, background), alpha


def _stretch_alpha(alpha: Alpha, margin: float) -> Alpha:
    """Map [margin, 1 - margin] linearly to [0, 1], and clip."""
    return ((alpha - margin) / (1 - 2 * margin)).clip(0, 1)


def _estimate_local_colors(
    image: NDArray[np.float32], alpha: Alpha, band_radius: float
) -> tuple[RGB, RGB]:
    """Return smooth foreground and background colors, each extrapolated across the edge."""
    foreground, background = (
        compute_weighted_local_mean(image, weight**6, int(band_radius / 2), int(3 * band_radius))
        for weight in (alpha, 1 - alpha)
    )
    return convert_to_uint8(foreground), convert_to_uint8(background)


def _upsample_alpha_guided(alpha: Alpha, working_image: NDArray[np.float32], image: RGB) -> Alpha:
    """Upsample to the size of `image`, with a guided filter per channel where 0 < alpha < 1."""
    size = get_array_size(image)
    upsampled = resize_array(alpha, size)
    rows, columns = np.nonzero((upsampled > 0) & (upsampled < 1))

    def apply_box_filter(values: NDArray[np.floating]) -> NDArray[np.float32]:
        return cv2.blur(values, (3, 3))

    mean_color, mean_alpha = apply_box_filter(working_image), apply_box_filter(alpha)[..., None]
    covariance = apply_box_filter(working_image * alpha[..., None]) - mean_color * mean_alpha
    variance = (apply_box_filter(working_image**2) - mean_color**2).sum(2, keepdims=True)
    slopes = apply_box_filter(covariance / (variance + 1e-3))
    low_pass = resize_array(convert_to_uint8(working_image), size)[rows, columns]
    detail = convert_to_float32(image[rows, columns]) - convert_to_float32(low_pass)
    for channel, slope in enumerate(cv2.split(slopes)):
        upsampled[rows, columns] += resize_array(slope, size)[rows, columns] * detail[:, channel]
    return upsampled


def _estimate_foreground(image: RGB, alpha: Alpha, foreground: RGB, background: RGB) -> RGB:
    """Blur-fusion (Forte and Pitié, 2021). Opaque pixels keep their exact values.

    `foreground` and `background` are smooth estimates of any resolution.
    """
    rows, columns = np.nonzero((alpha > 0) & (alpha < 1))
    edge_alpha = alpha[rows, columns, None]
    edge_foreground, edge_background = (
        resize_array(estimate, get_array_size(image))[rows, columns].astype(np.float32)
        for estimate in (foreground, background)
    )
    residual = (
        image[rows, columns] - edge_alpha * edge_foreground - (1 - edge_alpha) * edge_background
    )
    colors = image.copy()
    colors[rows, columns] = (edge_foreground + edge_alpha * residual).round().clip(0, 255)
    return colors
