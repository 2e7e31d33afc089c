"""Downscaled sRGB previews and outlines, which the browser gets in place of the originals."""

import re
from typing import Any

import cv2
import numpy as np
from PIL import Image

from phd_demo.composition import SelectionSettings
from phd_demo.imaging.arrays import RGB, Alpha, Opacity, convert_to_uint8, limit_size, resize_array
from phd_demo.imaging.color_management import IccProfile, convert_array_profile
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.encoding import encode_data_url, write_image
from phd_demo.imaging.layers import Layer, render_preview
from phd_demo.qa.crops import compute_edit_window, render_crop
from phd_demo.render.placement import DEFAULT_SIZE_FRACTIONS, get_default_baseline
from phd_demo.result import CompositeResult
from phd_demo.subject.cutout import Cutout
from phd_demo.ui.request_validation import create_output_path

_PANEL_PREVIEW_SIZE_PIXELS = 1400
_SPRITE_SIZE_PIXELS = 640
_RESULT_PREVIEW_SIZE_PIXELS = 2048
_THUMBNAIL_SIZE_PIXELS = 320
_OUTLINE_VIEWBOX_SIZE = 1000, 1000  # of the subject picker's SVG


def build_image_preview(image: DecodedImage) -> dict[str, Any]:
    """Return a panel's `preview` prop. Its width and height are those of the original."""
    preview = Image.fromarray(render_preview(image, [], _PANEL_PREVIEW_SIZE_PIXELS))
    width, height = image.size
    return {"src": encode_data_url(preview, quality=80), "width": width, "height": height}


def _encode_sprite(colors: RGB, opacity: Opacity, profile: IccProfile) -> str:
    """Return the data URL of a downscaled sRGB WebP with alpha."""
    image = Image.fromarray(np.dstack([colors, opacity]))
    size = limit_size(image.size, _SPRITE_SIZE_PIXELS)
    resized = np.asarray(image.resize(size, Image.Resampling.HAMMING, reducing_gap=2))
    srgb_colors = convert_array_profile(np.ascontiguousarray(resized[..., :3]), profile, None)
    return encode_data_url(Image.fromarray(np.dstack([srgb_colors, resized[..., 3]])), "webp")


def build_occluder_preview(occluder: Layer, profile: IccProfile) -> dict[str, Any]:
    data_url = _encode_sprite(occluder.colors, convert_to_uint8(occluder.alpha), profile)
    return {"src": data_url, "box": occluder.box}


def build_sprite_preview(cutout: Cutout) -> dict[str, Any]:
    """Return the scene editor's `sprite` prop, from which scene_editor.js computes a pose."""
    return {
        "src": _encode_sprite(cutout.colors, cutout.opacity, cutout.profile),
        "size": cutout.box.size,
        "center": cutout.box.center,
        "sourceSize": cutout.source_size,
        "convexHull": cutout.convex_hull.tolist(),
        "defaultSizeFractions": DEFAULT_SIZE_FRACTIONS,
        "baselineFraction": get_default_baseline(cutout),
    }


def trace_svg_outline(probability_map: Alpha, tolerance: float = 1.0) -> str:
    """Return SVG path data for the contours at 0.5, with holes. `tolerance` is in viewBox units."""
    mask = resize_array(probability_map, _OUTLINE_VIEWBOX_SIZE) > 0.5
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = (cv2.approxPolyDP(contour, tolerance, closed=True).ravel() for contour in contours)
    return "".join(f"M{' '.join(map(str, polygon))}Z" for polygon in polygons)


def build_selection_key(picker_value: dict[str, Any]) -> str:
    """Must match `buildSelectionKey` in subject_picker.js, which detects stale outlines."""
    return ";".join(
        join_integers(picker_value.get(name) or []) for name in SelectionSettings.model_fields
    )


def join_integers(value: object) -> str:
    """Flatten nested integers as JavaScript's `String` does: [[1, 2], [3]] gives "1,2,3"."""
    return ",".join(re.findall(r"-?\d+", str(value)))


def write_comparison_previews(result: CompositeResult) -> list[str]:
    """Return the paths of previews of the plain paste and of the result."""
    return [
        _write_preview_file(render_preview(result.scene, layers, _RESULT_PREVIEW_SIZE_PIXELS))
        for layers in ([result.pasted_layer], result.layers)
    ]


def write_thumbnail(result: CompositeResult) -> str:
    window = compute_edit_window(result)
    size = limit_size(window.size, _THUMBNAIL_SIZE_PIXELS)
    return _write_preview_file(resize_array(render_crop(result, window), size))


def _write_preview_file(pixels: RGB) -> str:
    path = create_output_path("preview.jpg")
    return str(write_image(Image.fromarray(pixels), path, is_composite=True))
