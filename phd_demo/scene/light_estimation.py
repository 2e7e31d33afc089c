"""Heuristic estimation of a scene's light position, light hardness and shadow tint.

`thumbnail` is the downscaled scene, and `ground` a downscaled crop around the subject's base. Both
are float32 HxWx3 in [0, 1].
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import LUMA_WEIGHTS, convert_to_float32, limit_size, resize_array
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box

type _FloatImage = NDArray[np.float32]

_THUMBNAIL_SIDE_PIXELS = 160
# Shadow length in subject heights, per light distance in units of the scene's longer side.
_SHADOW_LENGTH_PER_DISTANCE = 2.6
_MAX_SHADOW_LENGTH = 2.2  # in subject heights
_GROUND_FORESHORTENING = 0.42
_MIN_EXPLICIT_LIGHT_HARDNESS = 0.65  # a light that the user positions must cast a visible shadow


@dataclass(frozen=True)
class SceneLight:
    position: tuple[int, int]  # in scene pixels; it may lie outside the scene
    # The (x, y) offset of a point's shadow, per unit of the point's height above the ground.
    shadow_offset_per_height: tuple[float, float]
    hardness: float  # 0 for an overcast sky, 1 for direct sunlight
    # The fraction of each RGB channel that remains in full shadow; 0 for the darkest channel.
    shadow_tint: tuple[float, float, float]


def estimate_light(
    scene: DecodedImage, subject_box: Box, explicit_position: tuple[int, int] | None
) -> SceneLight:
    """Shadows point away from the light, and lengthen with its distance from the subject's base."""
    thumbnail, long_side = _create_thumbnail(scene, scene.bounds), max(scene.size)
    base = np.array([subject_box.center[0], subject_box.bottom])
    context_box = subject_box.pad(subject_box.width + subject_box.height / 2, 0) & scene.bounds
    band_height = max(subject_box.height // 3, long_side // 16, 2)
    ground_box = context_box._replace(top=context_box.bottom - band_height).pad(0, band_height / 2)
    ground = _create_thumbnail(scene, ground_box)
    hardness = _estimate_hardness(thumbnail, ground)
    if explicit_position:
        position = np.array(explicit_position)
        hardness = max(hardness, _MIN_EXPLICIT_LIGHT_HARDNESS)
    elif (source := _find_visible_light_source(thumbnail, base[1] / scene.size[1])) is not None:
        position, hardness = source * scene.size, max(hardness, 0.5)
    else:
        position = base + long_side * np.array([0.4 * _estimate_light_side(thumbnail), -0.08])
    offset = _SHADOW_LENGTH_PER_DISTANCE * (base - position) / long_side
    offset *= (1, _GROUND_FORESHORTENING) / np.maximum(1, np.hypot(*offset) / _MAX_SHADOW_LENGTH)
    x, y = position.round().astype(int).tolist()
    tint = _estimate_shadow_tint(thumbnail, ground)
    return SceneLight((x, y), (float(offset[0]), float(offset[1])), hardness, tint)


def _create_thumbnail(scene: DecodedImage, box: Box) -> _FloatImage:
    """Subsample before resizing, so that the cost is independent of the scene's size."""
    box &= scene.bounds
    stride = max(1, max(box.size) // (2 * _THUMBNAIL_SIDE_PIXELS))
    pixels = np.ascontiguousarray(box.crop(scene.pixels)[::stride, ::stride])
    size = limit_size(pixels.shape[1::-1], _THUMBNAIL_SIDE_PIXELS)
    return convert_to_float32(resize_array(pixels, size))


def _normalize_to_range(value: float, low: float, high: float) -> float:
    """Map [`low`, `high`] linearly to [0, 1], with clipping."""
    return float(np.clip((value - low) / (high - low), 0, 1))


def _classify_sky(thumbnail: _FloatImage) -> tuple[float, float]:
    """Return scores in [0, 1] for a clear sky and an overcast sky in the top third."""
    red, _, blue = thumbnail[: len(thumbnail) // 3 + 1].transpose(2, 0, 1)
    blue_fraction = ((blue > red + 0.12) & (blue > 0.45)).mean()
    white_fraction = ((abs(blue - red) < 0.08) & (blue > 0.6)).mean()
    clear_score = _normalize_to_range(blue_fraction, 0.03, 0.3)
    return clear_score, _normalize_to_range(white_fraction, 0.1, 0.5) * (1 - clear_score)


def _estimate_hardness(thumbnail: _FloatImage, ground: _FloatImage) -> float:
    """A clear sky and high luma contrast on the ground both indicate direct sunlight."""
    clear_score, overcast_score = _classify_sky(thumbnail)
    ground_luma = cv2.GaussianBlur(ground @ LUMA_WEIGHTS, (0, 0), 1)
    shadow_luma, lit_luma = np.quantile(ground_luma, (0.05, 0.9))
    contrast = _normalize_to_range(lit_luma - shadow_luma, 0.08, 0.45)
    return min(1.0, 0.55 * clear_score + 0.75 * contrast * (1 - 0.6 * overcast_score))


def _find_visible_light_source(thumbnail: _FloatImage, max_y: float) -> NDArray[np.float64] | None:
    """Return (x, y) of a compact highlight (sun, lamp or window) above `max_y`, all in [0, 1]."""
    luma = thumbnail @ LUMA_WEIGHTS
    highlights = cv2.GaussianBlur(luma**3, (0, 0), 0.025 * _THUMBNAIL_SIDE_PIXELS)
    search_region = highlights[: max(1, int(0.9 * max_y * len(highlights)))]
    peak = search_region.max()
    is_compact = (highlights > 0.75 * peak).mean() < 0.1
    if is_compact and peak > max(0.45, 12 * np.median(highlights[len(highlights) // 2 :])):
        rows, columns = np.nonzero(search_region > 0.95 * peak)
        return (np.median([columns, rows], 1) + 0.5) / luma.shape[::-1]
    return None


def _estimate_light_side(thumbnail: _FloatImage) -> float:
    """Return -1 (left) to 1 (right). The sky and walls are brighter toward the light."""
    upper_luma = thumbnail[: len(thumbnail) // 2 + 1] @ LUMA_WEIGHTS
    column_log_luma = np.log(np.quantile(upper_luma, 0.85, axis=0) + 0.05)
    return float(np.tanh(12 * (column_log_luma * np.linspace(-1, 1, len(column_log_luma))).mean()))


def _estimate_shadow_tint(
    thumbnail: _FloatImage, ground: _FloatImage
) -> tuple[float, float, float]:
    """Estimate the fill light's color from a clear sky and from the ground's darkest pixels."""
    colors = ground.reshape(-1, 3)
    sorted_colors = colors[(colors @ LUMA_WEIGHTS).argsort()] + 0.02
    dark_count = max(1, len(sorted_colors) // 6)
    dark_to_lit = sorted_colors[:dark_count].mean(0) / sorted_colors[-3 * dark_count :].mean(0)
    # Dark pixels may have a low albedo and not be in shadow, so they get a low weight.
    ground_blue_shift = 0.2 * np.clip(np.log(dark_to_lit[2] / dark_to_lit[0]), -0.25, 0.8)
    blue_shift = float(ground_blue_shift + 0.14 * _classify_sky(thumbnail)[0])
    return max(0.0, -blue_shift), abs(blue_shift) * 0.45, max(0.0, blue_shift)
