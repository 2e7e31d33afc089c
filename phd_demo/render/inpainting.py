"""Object removal by patch-based inpainting.

Telea inpainting gives the area its colors, but no texture. Matching patches from around the area
supply the texture, and their color offset from the scene is inpainted to hide the boundary.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import (
    RGB,
    Mask,
    Opacity,
    dilate_mask,
    get_array_size,
    limit_size,
    resize_array,
)
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer

_WORKING_SIZE_PIXELS = 224
_PATCH_SIDE_PIXELS = 24
# A larger offset means that the boundary crosses an object, and correcting it would leave a halo.
_MAX_COLOR_OFFSET_LEVELS = 24
# Per patch side. Ground, walls and sky form horizontal bands, so nearby rows match more often.
_VERTICAL_DISTANCE_COST = 60


def inpaint_area(scene: DecodedImage, area: Layer) -> Layer:
    """Return a layer that replaces the content of `scene` under `area.alpha`."""
    window = area.box.pad(0.9 * max(area.box.size), 0.4 * max(area.box.size)) & scene.bounds
    pixels, working_size = window.crop(scene.pixels), limit_size(window.size, _WORKING_SIZE_PIXELS)
    downscaled = resize_array(pixels, working_size)
    hole = dilate_mask(resize_array(area.crop_alpha(window), working_size) > 0, 1)
    coarse_fill = cv2.inpaint(downscaled, hole.view(np.uint8), 3, cv2.INPAINT_TELEA)

    local_box = area.box.relative_to(window)
    if matches := list(_match_patches(coarse_fill, hole)):
        scale = window.width / working_size[0], window.height / working_size[1]
        patched = _blend_patches(downscaled, matches, (1, 1), Box.from_size(working_size))
        # The patches' color offset is measured outside the hole, and extrapolated into it.
        offset = cv2.GaussianBlur(np.where(hole[..., None], 0, downscaled - patched), (0, 0), 1)
        offset = offset.clip(-_MAX_COLOR_OFFSET_LEVELS, _MAX_COLOR_OFFSET_LEVELS)
        offset = (offset + 128).round().astype(np.uint8)
        offset = cv2.inpaint(offset, dilate_mask(hole, 2).view(np.uint8), 3, cv2.INPAINT_TELEA)
        offset = local_box.crop(resize_array(cv2.GaussianBlur(offset, (0, 0), 2), window.size))
        filled = _blend_patches(pixels, matches, scale, local_box) + offset - 128
        colors = filled.round().clip(0, 255).astype(np.uint8)
    else:
        colors = local_box.crop(resize_array(coarse_fill, window.size)).copy()
    if scene.opacity is None:
        return Layer(area.box, colors, np.ascontiguousarray(area.alpha))
    alpha = area.alpha * (area.box.crop(scene.opacity) > 0)
    return Layer(area.box, colors, alpha, _inpaint_opacity(scene.opacity, area))


def _inpaint_opacity(scene_opacity: Opacity, area: Layer) -> Opacity:
    """Return the opacity in `area.box`, taken from the nearest pixel outside the area."""
    from scipy.ndimage import distance_transform_edt  # slow to import

    window = area.box.pad(1) & Box.from_size(get_array_size(scene_opacity))
    opacity, hole = window.crop(scene_opacity), area.crop_alpha(window) > 0
    if not hole.all():
        nearest = distance_transform_edt(hole, return_distances=False, return_indices=True)
        opacity = opacity[tuple(nearest)]
    return area.box.relative_to(window).crop(opacity).copy()


def _match_patches(coarse_fill: RGB, hole: Mask) -> Iterator[tuple[Box, Box]]:
    """Yield (target, source) boxes: targets cover `hole` from its boundary inward.

    Each source is the patch outside `hole` with the lowest cost, mainly squared difference.
    """
    side = min(_PATCH_SIDE_PIXELS, min(hole.shape) // 3)
    if side < 4:
        return
    overlaps_hole = cv2.dilate(hole.view(np.uint8), np.ones((side, side)), anchor=(0, 0))
    overlaps_hole = overlaps_hole[: 1 - side, : 1 - side] > 0
    if overlaps_hole.all():
        return
    lefts, tops = (
        {*range(0, length - side, side // 2), length - side} for length in get_array_size(hole)
    )
    boundary_distance = cv2.distanceTransform(hole.view(np.uint8), cv2.DIST_L2, 3)
    targets = [Box(x, y, x + side, y + side) for y in sorted(tops) for x in sorted(lefts)]
    canvas, reuse_penalty = coarse_fill.copy(), np.zeros(overlaps_hole.shape, np.float32)
    rows = np.arange(len(overlaps_hole))[:, None]
    for target in sorted(targets, key=lambda box: box.crop(boundary_distance).sum()):
        if not (target_hole := target.crop(hole)).any():
            continue
        cost = cv2.matchTemplate(coarse_fill, target.crop(canvas), cv2.TM_SQDIFF) / side**2
        distance_cost = _VERTICAL_DISTANCE_COST * abs(rows - target.top) / side
        cost = (cost + 30) * (1 + reuse_penalty) + distance_cost
        y, x = np.unravel_index(np.where(overlaps_hole, np.inf, cost).argmin(), cost.shape)
        source = Box(int(x), int(y), int(x) + side, int(y) + side)
        target.crop(canvas)[target_hole] = source.crop(coarse_fill)[target_hole]
        reuse_penalty[max(0, y - 3) : y + 4, max(0, x - 3) : x + 4] += 0.5
        yield target, source


def _blend_patches(
    image: RGB, matches: list[tuple[Box, Box]], scale: tuple[float, float], box: Box
) -> NDArray[np.floating]:
    """Overlap-add the source patches at their targets, and return `box`, in [0, 255].

    `scale` converts the coordinates of `matches` to those of `image` and `box`.
    """
    bounds = Box.from_size(get_array_size(image))
    weighted_sum = box.crop(image).astype(np.float32) * 1e-12
    total_weight = np.full((*box.size[::-1], 1), 1e-12, np.float32)
    for match in matches:
        target, source = (patch_box.scale(*scale) for patch_box in match)
        dx, dy = source.left - target.left, source.top - target.top
        overlap = target & box & bounds.translate(-dx, -dy)
        if overlap.is_empty:
            continue
        taper_x, taper_y = (np.hanning(side + 2)[1:-1] ** 4 + 1e-4 for side in target.size)
        taper = np.outer(taper_y, taper_x).astype(np.float32)
        weight = overlap.relative_to(target).crop(taper)[..., None]
        local_box = overlap.relative_to(box)
        local_box.crop(weighted_sum)[:] += weight * overlap.translate(dx, dy).crop(image)
        local_box.crop(total_weight)[:] += weight
    return weighted_sum / total_weight
