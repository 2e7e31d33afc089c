"""Color keying: between two uniform colors, alpha is a pixel's mixing ratio, at any edge width."""

import cv2
import numpy as np

from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    convert_to_float32,
    convert_to_uint8,
    create_disk_kernel,
    get_array_size,
)
from phd_demo.imaging.normalized_convolution import compute_weighted_local_mean

_CELL_SIZE_PIXELS = 4  # of the grid on which the color statistics are computed
# Standard deviation over the foreground-background distance, at confidence 1 and at confidence 0.
_RELATIVE_DEVIATION_RANGE = 0.04, 0.08
_NOISE_VARIANCE = 1e-4  # assumed of every image, for colors in [0, 1]


def apply_color_key(
    image: RGB, mask: Mask, band: Mask, band_radius: float, colors: RGB, alpha: Alpha
) -> None:
    """Correct `colors` and `alpha` in place, where the color is uniform on each side of `band`."""
    grid = np.s_[::_CELL_SIZE_PIXELS, ::_CELL_SIZE_PIXELS]
    radius = int(band_radius / _CELL_SIZE_PIXELS) + 1
    samples = convert_to_float32(image[grid])
    moments = np.dstack([samples, (samples * samples).sum(2)])
    # The known foreground and the known background, as in a trimap.
    regions = [(side & ~band[grid]).astype(np.float32) for side in (mask[grid], ~mask[grid])]
    # A wide edge contaminates the pixels next to the band, so interior pixels weigh more.
    weights = (cv2.erode(region, create_disk_kernel(radius)) + 0.01 * region for region in regions)
    means = [
        compute_weighted_local_mean(moments, weight, 3 * radius, 6 * radius) for weight in weights
    ]
    region_variances = (mean[..., 3] - (mean[..., :3] ** 2).sum(2) for mean in means)
    variance = _NOISE_VARIANCE + np.add(*region_variances)
    squared_distance = ((means[0] - means[1])[..., :3] ** 2).sum(2)
    has_samples = np.minimum(*(cv2.blur(region, (8 * radius,) * 2) for region in regions)) > 0.05
    is_uniform = has_samples & (variance < _RELATIVE_DEVIATION_RANGE[1] ** 2 * squared_distance)
    if not is_uniform.any():
        return

    width, height = get_array_size(image)
    is_uniform = is_uniform.repeat(_CELL_SIZE_PIXELS, 0).repeat(_CELL_SIZE_PIXELS, 1)
    rows, columns = np.nonzero(band & is_uniform[:height, :width])
    cells = rows // _CELL_SIZE_PIXELS, columns // _CELL_SIZE_PIXELS
    foreground, background = (mean[cells][:, :3] for mean in means)
    offset = convert_to_float32(image[rows, columns]) - background
    color_axis = foreground - background
    keyed_alpha = ((offset * color_axis).sum(1) / squared_distance[cells]).clip(0, 1)
    residual = offset - keyed_alpha[:, None] * color_axis
    total_variance = (variance[cells] + (residual**2).sum(1)).clip(0)
    relative_deviation = np.sqrt(total_variance / squared_distance[cells])
    confidence = np.interp(relative_deviation, _RELATIVE_DEVIATION_RANGE, (1, 0))
    alpha[rows, columns] += confidence * (keyed_alpha - alpha[rows, columns])
    predicted_colors = convert_to_float32(colors[rows, columns])
    correction = confidence[:, None] * (foreground + residual - predicted_colors)
    colors[rows, columns] = convert_to_uint8(predicted_colors + correction)
