"""Analytic gains on top of the network's output: directional shading and highlight retention."""

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import LUMA_WEIGHTS, Alpha, resize_array
from phd_demo.imaging.geometry import Box
from phd_demo.scene.light_estimation import SceneLight

_GAIN_MAP_SIDE_PIXELS = 64
_MAX_SIDE_LIGHT_LOG_GAIN = 0.26  # of the lit side, in hard side light
_GROUND_OCCLUSION_FRACTION = 0.2  # of the light, lost at the subject's base
# A ratio of gamma-encoded values. White paint reflects four times as much as most ground.
_WHITE_TO_GROUND_LUMA_RATIO = 1.8
_MAX_WHITE_LUMA = 0.85


def compute_shading_gain(
    alpha: Alpha, light: SceneLight | None, has_shadow: bool
) -> NDArray[np.float32]:
    """Return a square gain map that covers the same crop as the subject's `alpha`."""
    size = _GAIN_MAP_SIDE_PIXELS, _GAIN_MAP_SIDE_PIXELS
    alpha, gain = resize_array(alpha, size), np.ones(size, np.float32)
    box = Box.from_mask(alpha > 0.3)
    if light is None or box.is_empty:
        return gain
    # The subject is assumed convex, so its blurred alpha approximates a height map.
    height_map = cv2.GaussianBlur(alpha, (0, 0), 0.16 * min(box.size) + 1)
    normal_x = -np.gradient(height_map, axis=1)
    normal_x /= np.abs(normal_x).max() + 1e-6
    light_x = -np.tanh(1.5 * light.shadow_offset_per_height[0])
    gain *= np.exp(_MAX_SIDE_LIGHT_LOG_GAIN * light.hardness * light_x * normal_x)
    if has_shadow:
        height_fraction = (box.bottom - np.arange(len(gain))[:, None]).clip(0) / box.height
        gain *= 1 - _GROUND_OCCLUSION_FRACTION * np.exp(-height_fraction / 0.14)
    return gain


def compute_highlight_gain(
    composite: NDArray[np.floating], relit: NDArray[np.floating], alpha: Alpha
) -> float:
    """Return a gain of at least 1 that keeps a white subject bright in a well-lit scene.

    The network mistakes high albedo for overexposure. Both images are HxWx3 in [0, 1].
    """
    subject_mask, box = alpha > 0.9, Box.from_mask(alpha > 0.5)
    ground_mask = (alpha < 0.1) & (np.arange(len(alpha))[:, None] > box.center[1])
    if not (subject_mask.any() and ground_mask.any()):
        return 1
    original_luma, relit_luma = (
        float(np.quantile(image[subject_mask] @ LUMA_WEIGHTS, 0.75)) for image in (composite, relit)
    )
    ground_luma = float(np.median(composite[ground_mask] @ LUMA_WEIGHTS))
    target_luma = min(original_luma, _WHITE_TO_GROUND_LUMA_RATIO * ground_luma, _MAX_WHITE_LUMA)
    whiteness = np.interp(np.median(composite[subject_mask].min(1)), (0.35, 0.55), (0, 1))
    return float(max(1, target_luma / max(relit_luma, 0.1)) ** (0.75 * whiteness))
