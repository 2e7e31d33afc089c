"""The shadow layer, which combines the contact shadow and the cast shadow."""

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import (
    LUMA_WEIGHTS,
    Alpha,
    convert_to_float32,
    get_array_size,
    limit_size,
    resize_array,
)
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer
from phd_demo.render.cast_shadow import compute_cast_shadow
from phd_demo.render.contact_shadow import compute_contact_shadow, estimate_ground_line
from phd_demo.scene.light_estimation import SceneLight

_WORKING_SIZE_PIXELS = 176
_MARGIN_FRACTIONS = 0.4, 0.25  # x and y, of the subject's longer side; the widest penumbra fits
_SHADOW_ALPHA_CUTOFF = 0.012


def render_shadow_layer(scene: DecodedImage, subject: Layer, light: SceneLight) -> Layer | None:
    """Return None if the subject's base is below the scene's bottom edge, or over the sky."""
    if subject.box.bottom == scene.bounds.bottom and (subject.alpha[-1] > 0.5).mean() > 0.05:
        return None
    mask = resize_array(subject.alpha, limit_size(subject.box.size, _WORKING_SIZE_PIXELS)) > 0.3
    if not mask.any() or _is_over_sky(scene, subject.box):
        return None
    mask_box = Box.from_size(get_array_size(mask))
    tip_offset = (round(offset * mask_box.height) for offset in light.shadow_offset_per_height)
    tip_box = mask_box._replace(top=mask_box.bottom - 1).translate(*tip_offset)
    margins = (fraction * max(mask_box.size) + 2 for fraction in _MARGIN_FRACTIONS)
    canvas_box = (mask_box | tip_box).pad(*margins)
    silhouette = np.zeros(canvas_box.size[::-1], bool)
    mask_box.relative_to(canvas_box).crop(silhouette)[:] = mask

    subject_size = (mask_box.width * mask_box.height) ** 0.5
    ground_rows = estimate_ground_line(silhouette)
    contact_shadow = compute_contact_shadow(silhouette, ground_rows, subject_size)
    cast_shadow = compute_cast_shadow(silhouette, ground_rows, light, subject_size)
    transmittance = (1 - contact_shadow * (1 - 0.25 * light.hardness)) * (1 - cast_shadow)
    shadow = np.maximum(1 - transmittance - _SHADOW_ALPHA_CUTOFF, 0).astype(np.float32)

    shadow_box = Box.from_mask(shadow > 0)
    scale = subject.box.width / mask_box.width, subject.box.height / mask_box.height
    box = shadow_box.translate(*canvas_box[:2]).scale(*scale).translate(*subject.box[:2])
    box &= scene.bounds
    if shadow_box.is_empty or box.is_empty:
        return None
    origin = np.add(subject.box[:2], np.multiply(canvas_box[:2], scale)) - box[:2]
    alpha = _upscale_shadow(shadow, scale, origin, box)
    if scene.opacity is not None:
        alpha *= convert_to_float32(box.crop(scene.opacity))
    return Layer(box, cv2.transform(box.crop(scene.pixels), np.diag(light.shadow_tint)), alpha)


def _upscale_shadow(
    shadow: Alpha, scale: tuple[float, float], origin: NDArray[np.float64], box: Box
) -> Alpha:
    """Resample only `box`, since a long shadow may extend far beyond the scene.

    `origin` is the top left corner of `shadow`, in scene pixels relative to `box`.
    """
    matrix = np.column_stack([np.diag(scale), origin + (np.array(scale) - 1) / 2])
    return cv2.warpAffine(shadow, matrix, box.size, flags=cv2.INTER_LINEAR)


def _is_over_sky(scene: DecodedImage, subject_box: Box) -> bool:
    """Sky is high in the image, textureless, and blue or brighter than the image's lower half."""
    left, _, right, bottom = subject_box
    if bottom > 0.62 * scene.bounds.height:
        return False
    margin = max(2, subject_box.height // 10)
    base_box = Box(left, bottom - margin, right, bottom + margin) & scene.bounds
    patch_size = limit_size(base_box.size, 96)
    patch = convert_to_float32(resize_array(base_box.crop(scene.pixels), patch_size))
    luma = patch @ LUMA_WEIGHTS
    texture = np.abs(luma - cv2.blur(luma, (5, 5))).mean()
    red, green, blue = patch.mean((0, 1))
    stride = max(1, max(scene.size) // 64)
    lower_half = convert_to_float32(scene.pixels[scene.bounds.height // 2 :: stride, ::stride])
    is_bright = luma.mean() > np.median(lower_half @ LUMA_WEIGHTS) + 0.1
    return bool(texture < 0.012 and (is_bright or blue > max(green, red + 0.06)))
