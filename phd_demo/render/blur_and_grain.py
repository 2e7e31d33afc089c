"""Matching the subject's blur and grain to those of the surrounding scene."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import (
    LUMA_WEIGHTS,
    RGB,
    Mask,
    alpha_blend,
    convert_to_float32,
    convert_to_uint8,
)
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer

type _LumaPatch = NDArray[np.float32]  # HxW in [0, 255]

_MAX_BLUR_SIGMA_FRACTION = 1 / 280  # of the subject's longer side
_UNBLURRED_WEIGHT = 0.3  # of the original in the blurred subject, so that fine text stays legible
_MAX_GRAIN_SIGMA_LEVELS = 9.0  # of 255
_PATCH_SIDE_PIXELS = 192  # fixed, so that the estimates' cost is independent of the image's size
_GRAIN_BLOCK_SIDE_PIXELS = 12
_NOISE_TILE_SIDE_PIXELS = 251
_GRADIENT_SIGMAS_PIXELS = 0.8, 2.4  # the two scales at which gradient magnitudes are compared


def match_blur_and_grain(subject: Layer, scene: DecodedImage, strength: float) -> Layer:
    """Add the blur and grain that `subject` lacks, with both sigmas scaled by `strength`."""
    box = subject.box
    # The ground at the subject's base is at its depth. The background may be out of focus.
    ground_centers = [(x, box.bottom) for x in (box.left, box.center[0], box.right)]
    side_centers = [(x, y) for x in (box.left, box.right) for y in (box.top, box.center[1])]
    ground_patches, side_patches = (
        _crop_luma_patches(scene.pixels, _compute_patch_boxes(centers, scene.bounds))
        for centers in (ground_centers, side_centers)
    )
    subject_centers = [(box.width / 2, box.height * fraction) for fraction in (0.25, 0.7)]
    subject_boxes = _compute_patch_boxes(subject_centers, Box.from_size(box.size))
    interior_masks = [
        cv2.erode(patch_box.crop(subject.alpha), np.ones((7, 7))) > 0.99
        for patch_box in subject_boxes
    ]

    target_sigma = _estimate_blur_sigma(ground_patches)
    subject_patches = _crop_luma_patches(subject.colors, subject_boxes)
    current_sigma = _estimate_blur_sigma(subject_patches, interior_masks)
    if target_sigma is not None:
        blur_sigma = 0.8 * _subtract_in_quadrature(target_sigma, current_sigma or 0.5)
        blur_sigma = min(blur_sigma, _MAX_BLUR_SIGMA_FRACTION * max(box.size)) * strength
        subject = _apply_blur(subject, blur_sigma) if blur_sigma > 0.35 else subject

    subject_patches = _crop_luma_patches(subject.colors, subject_boxes)  # blurring removes grain
    grain_sigma = _subtract_in_quadrature(
        _estimate_grain_sigma([*ground_patches, *side_patches]),
        _estimate_grain_sigma(subject_patches, interior_masks),
    )
    grain_sigma = min(grain_sigma, _MAX_GRAIN_SIGMA_LEVELS) * strength
    return _add_grain(subject, grain_sigma) if grain_sigma > 0.5 else subject


def _compute_patch_boxes(centers: Sequence[tuple[float, float]], bounds: Box) -> list[Box]:
    pixel_boxes = (Box(int(x), int(y), int(x) + 1, int(y) + 1) for x, y in centers)
    return [box.expand_to_square(_PATCH_SIDE_PIXELS, bounds) for box in pixel_boxes]


def _crop_luma_patches(pixels: RGB, boxes: list[Box]) -> list[_LumaPatch]:
    return [box.crop(pixels) @ LUMA_WEIGHTS for box in boxes]


def _subtract_in_quadrature(target_sigma: float, current_sigma: float) -> float:
    """Return the sigma to add. Variances add, for Gaussian blurs and for independent noise."""
    return float(np.sqrt(max(0, target_sigma**2 - current_sigma**2)))


def _estimate_blur_sigma(
    patches: list[_LumaPatch], masks: list[Mask] | None = None
) -> float | None:
    """Return the blur of the strongest edges in pixels, or None if there are too few edges.

    The sharper an edge is, the more its gradient drops from the fine scale to the coarse one.
    """

    def collect_gradients(sigma: float) -> NDArray[np.float32]:
        gradients = [
            _compute_gradient_magnitude(patch, sigma)[masks[index] if masks else ...].ravel()
            for index, patch in enumerate(patches)
        ]
        return np.concatenate(gradients)

    fine_sigma, coarse_sigma = _GRADIENT_SIGMAS_PIXELS
    fine, coarse = collect_gradients(fine_sigma), collect_gradients(coarse_sigma)
    if len(fine) < 200 or (is_edge := fine > np.maximum(2.5, np.quantile(fine, 0.98))).sum() < 20:
        return None
    ratio = max(1.02, np.median(fine[is_edge] / (coarse[is_edge] + 1e-3))) ** 2
    return float(np.sqrt(max(0, (coarse_sigma**2 - ratio * fine_sigma**2) / (ratio - 1) - 0.4)))


def _compute_gradient_magnitude(patch: _LumaPatch, sigma: float) -> NDArray[np.float32]:
    blurred = cv2.GaussianBlur(patch, (0, 0), sigma)
    return np.hypot(*(cv2.Sobel(blurred, -1, *axis, ksize=1) for axis in ((1, 0), (0, 1)))) / 2


def _estimate_grain_sigma(patches: list[_LumaPatch], masks: list[Mask] | None = None) -> float:
    """Return the noise of the smoothest blocks in 8-bit levels. Other blocks include texture."""
    patch_variances = []
    for index, patch in enumerate(patches):
        is_valid = (patch > 6) & (patch < 249) & (masks[index] if masks else True)
        squared_residual = (patch - cv2.blur(patch, (3, 3))) ** 2
        block_variance, valid_fraction = (
            cv2.blur(array, (_GRAIN_BLOCK_SIDE_PIXELS,) * 2)[::6, ::6]
            for array in (squared_residual, is_valid.astype(np.float32))
        )
        patch_variances.append(block_variance[valid_fraction > 0.8])
    variances = np.concatenate(patch_variances)
    return float(np.sqrt(max(0, np.quantile(variances, 0.08)))) * 1.1 if len(variances) else 0


def _apply_blur(subject: Layer, sigma: float) -> Layer:
    premultiplied = cv2.multiply(convert_to_float32(subject.colors), cv2.merge([subject.alpha] * 3))
    colors, alpha = (
        cv2.GaussianBlur(array, (0, 0), sigma) for array in (premultiplied, subject.alpha)
    )
    colors = convert_to_uint8(cv2.divide(colors, cv2.merge([np.maximum(alpha, 1e-4)] * 3)))
    colors = alpha_blend(subject.colors, colors, _UNBLURRED_WEIGHT * subject.alpha)
    return Layer(subject.box, colors, np.minimum(alpha * (alpha > 1 / 255), 1))


def _add_grain(subject: Layer, sigma: float) -> Layer:
    """Add tiled monochrome Gaussian noise with a fixed seed. `sigma` is in 8-bit levels."""
    side, (width, height) = _NOISE_TILE_SIDE_PIXELS, subject.box.size
    tile = np.random.default_rng(0).normal(0, sigma, (side, side, 1)).round().astype(np.int8)
    noise = np.tile(tile.repeat(3, 2), (height // side + 1, width // side + 1, 1))[:height, :width]
    return replace(subject, colors=cv2.add(subject.colors, noise, dtype=cv2.CV_8U))
