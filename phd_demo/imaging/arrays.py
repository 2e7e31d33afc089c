"""The array types that stages exchange. Tensors stay inside engines and trainers."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type RGB = NDArray[np.uint8]  # HxWx3
type Alpha = NDArray[np.float32]  # HxW in [0, 1], 1 on the subject
type Mask = NDArray[np.bool_]  # HxW
type Opacity = NDArray[np.uint8]  # HxW, 255 where opaque
type Size = tuple[int, int]  # width, height

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601


def get_array_size(array: Array) -> Size:
    return array.shape[1], array.shape[0]


def limit_size(size: Size, max_side: int) -> Size:
    """Scale `size` down, at the same aspect ratio, until no side exceeds `max_side`."""
    scale = min(1.0, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_array[T: np.generic](array: NDArray[T], size: Size) -> NDArray[T]:
    """Downscale by area averaging and upscale bilinearly, which avoids aliasing and ringing."""
    width, height = get_array_size(array)
    if size == (width, height):
        return array
    is_downscale = size[0] <= width and size[1] <= height
    if not is_downscale and (size[0] < width or size[1] < height):
        # INTER_AREA averages only if neither axis is upscaled.
        array = resize_array(array, (min(size[0], width), min(size[1], height)))
    interpolation = cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR
    return cv2.resize(array, size, interpolation=interpolation)


def convert_to_float32(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Map [0, 255] to [0, 1]."""
    return np.multiply(pixels, np.float32(1 / 255), dtype=np.float32)


def convert_to_uint8(pixels: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Map [0, 1] to [0, 255], with rounding and clipping."""
    return cv2.convertScaleAbs(np.maximum(pixels, 0), alpha=255)


def alpha_blend(foreground: RGB, background: RGB, alpha: Alpha) -> RGB:
    """The result equals `background` exactly where `alpha` is 0."""
    return cv2.blendLinear(foreground, background, alpha, 1 - alpha)


def create_disk_kernel(radius: int) -> NDArray[np.uint8]:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def dilate_mask(mask: Mask, radius: float) -> Mask:
    return cv2.dilate(mask.view(np.uint8), create_disk_kernel(max(1, round(radius)))) > 0


def compute_edge_band(mask: Mask, radius: int) -> Mask:
    """Return the pixels within `radius` of the mask's boundary, on both sides of it."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, create_disk_kernel(radius)) > 0
