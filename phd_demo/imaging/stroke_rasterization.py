"""A brush stroke is a radius, then the x and y of each point. A negative radius erases."""

from collections.abc import Sequence

import cv2
import numpy as np

from phd_demo.imaging.arrays import Alpha, Size, limit_size, resize_array

_MAX_GRID_SIDE_PIXELS = 1536


def rasterize_strokes(
    strokes: Sequence[Sequence[int]], size: Size, initial_alpha: Alpha | None = None
) -> Alpha:
    """Draw `strokes`, in pixels of an image of `size`, over `initial_alpha` or over zeros.

    The result covers the image, downscaled to at most `_MAX_GRID_SIDE_PIXELS`.
    """
    width, height = grid_size = limit_size(size, _MAX_GRID_SIDE_PIXELS)
    if initial_alpha is None:
        canvas = np.zeros((height, width), np.float32)
    else:
        canvas = resize_array(initial_alpha, grid_size).copy()
    scale = max(grid_size) / max(size)
    for radius, *coordinates in strokes:
        points = np.reshape(coordinates[:2] + coordinates, (-1, 2)) * scale
        points = (
            points.round().clip(-_MAX_GRID_SIDE_PIXELS, 2 * _MAX_GRID_SIDE_PIXELS).astype(np.int32)
        )
        thickness = int(np.clip(round(2 * abs(radius) * scale), 1, _MAX_GRID_SIDE_PIXELS // 2))
        cv2.polylines(canvas, [points], False, float(radius > 0), thickness)
    return canvas
