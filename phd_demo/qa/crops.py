"""Full-resolution sRGB crops of the window around an edit, and their differences."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import RGB, Mask, compute_edge_band, limit_size, resize_array
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer, flatten_layers
from phd_demo.result import CompositeResult

VIEWER_JS_PATH = Path(__file__).with_name("viewer.js")
VIEWER_CSS_PATH = Path(__file__).with_name("viewer.css")
_HEATMAP_SATURATION_LEVELS = 96  # the 8-bit difference that maps to the top of the color map


class LabeledImage(NamedTuple):
    label: str
    pixels: RGB
    note: str = ""  # follows the label in the caption


def compute_edit_window(result: CompositeResult) -> Box:
    """Return a box in the scene that holds the subject and the inpainted area, with a margin."""
    edit_box = result.pasted_layer.box
    if result.inpainting_layer:
        edit_box |= result.inpainting_layer.box
    return edit_box.expand_to_square(1.5, result.scene.bounds) | edit_box


def render_crop(result: CompositeResult, window: Box, layers: Sequence[Layer] | None = None) -> RGB:
    """Flatten `layers`, by default the result's own, onto its scene within `window`."""
    crop = flatten_layers(result.scene, result.layers if layers is None else layers, window)
    return crop.render_srgb_preview(max(window.size))


def compute_max_channel_difference(before: RGB, after: RGB) -> NDArray[np.uint8]:
    """Return the HxW maximum over channels of the absolute difference."""
    red, green, blue = cv2.split(cv2.absdiff(before, after))
    return cv2.max(cv2.max(red, green), blue)


def render_difference_heatmap(before: RGB, after: RGB) -> RGB:
    """Color changed pixels from purple (least) to yellow (most), over `before` in dim gray."""
    difference = compute_max_channel_difference(before, after)
    fractions = np.minimum(np.arange(256) / _HEATMAP_SATURATION_LEVELS, 1)
    lookup_table = (40 + 215 * np.sqrt(fractions)).astype(np.uint8)
    heatmap = cv2.applyColorMap(cv2.LUT(difference, lookup_table), cv2.COLORMAP_INFERNO)[..., ::-1]
    gray = cv2.cvtColor(cv2.cvtColor(before, cv2.COLOR_RGB2GRAY) // 4, cv2.COLOR_GRAY2RGB)
    return cv2.copyTo(np.ascontiguousarray(heatmap), difference, gray)


def find_seam_focus_point(result: CompositeResult, window: Box) -> tuple[int, int]:
    """Return the (x, y), relative to `window`, where a matting error is most likely.

    It is the point of the subject's edge with the most edge pixels and fractional alpha around it.
    """
    subject = result.pasted_layer
    alpha = resize_array(subject.alpha, limit_size(subject.box.size, 256))
    edge = compute_edge_band(np.pad(alpha > 0.5, 1), 1)[1:-1, 1:-1]
    density = cv2.blur(edge + 2 * alpha * (1 - alpha), (15, 15), borderType=cv2.BORDER_CONSTANT)
    row, column = np.unravel_index((density * edge).argmax(), density.shape)
    box, scale = subject.box.relative_to(window), subject.box.width / alpha.shape[1]
    return box.left + int(column * scale), box.top + int(row * scale)


def overlay_mask(pixels: RGB, mask: Mask, color: tuple[int, int, int]) -> RGB:
    return np.where(mask[..., None], np.array(color, np.uint8), pixels)
