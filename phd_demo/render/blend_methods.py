"""Classical blends from OpenCV, as baselines.

Each takes the scene, the subject's source image aligned with it, and the subject's binary mask.
"""

from collections.abc import Callable

import cv2
import numpy as np

from phd_demo.imaging.arrays import RGB, Mask, alpha_blend

BLEND_MARGIN_PIXELS = 48  # pixels around the subject that a blend may change
_FEATHER_SIGMA_PIXELS = 2.0
_PYRAMID_BAND_COUNT = 3
_POISSON_DILATION_PIXELS = 4  # OpenCV erodes the mask by 3 pixels, and ignores the outermost one


def blend_feathered(scene: RGB, source: RGB, mask: Mask) -> RGB:
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), _FEATHER_SIGMA_PIXELS)
    return alpha_blend(source, scene, alpha)


def blend_laplacian(scene: RGB, source: RGB, mask: Mask) -> RGB:
    """Burt and Adelson's multi-band pyramid blending."""
    blender = cv2.detail.MultiBandBlender(try_gpu=0, num_bands=_PYRAMID_BAND_COUNT)
    blender.prepare((0, 0, *mask.shape[::-1]))
    for image, image_mask in ((source, mask), (scene, ~mask)):
        blender.feed(image.astype(np.int16), image_mask * np.uint8(255), (0, 0))
    blended = blender.blend(None, None)[0].clip(0, 255).astype(np.uint8)
    # OpenCV's integer pyramid is off by 1 or 2 levels everywhere, so use it only near the edge.
    kernel = np.ones((4 << _PYRAMID_BAND_COUNT | 1,) * 2)
    edge_band = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, kernel)[..., None] > 0
    return np.where(edge_band, blended, np.where(mask[..., None], source, scene))


def blend_poisson(scene: RGB, source: RGB, mask: Mask) -> RGB:
    """Pérez, Gangnet and Blake's seamless cloning."""
    padding = 2 * _POISSON_DILATION_PIXELS
    padded_scene, padded_source = (
        cv2.copyMakeBorder(image, *[padding] * 4, cv2.BORDER_REFLECT) for image in (scene, source)
    )
    padded_mask = np.pad(mask, padding) * np.uint8(255)
    dilated_mask = cv2.dilate(padded_mask, np.ones((3, 3)), iterations=_POISSON_DILATION_PIXELS)
    left, top, width, height = cv2.boundingRect(dilated_mask)
    center = left + width // 2, top + height // 2
    cloned = cv2.seamlessClone(
        padded_source, padded_scene, dilated_mask.copy(), center, cv2.NORMAL_CLONE
    )
    blended = np.where(dilated_mask[..., None] > 0, cloned, padded_scene)
    return blended[padding:-padding, padding:-padding]


BLEND_FUNCTIONS: dict[str, Callable[[RGB, RGB, Mask], RGB]] = {
    "feather": blend_feathered,
    "laplacian": blend_laplacian,
    "poisson": blend_poisson,
}
