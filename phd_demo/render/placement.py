"""The pose of a cutout in the scene, and its resampling into a layer."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.composition import PlacementSettings
from phd_demo.errors import InputError
from phd_demo.imaging.arrays import Size, convert_to_uint8, resize_array
from phd_demo.imaging.color_management import convert_array_profile
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.decoding import convert_to_mask
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer
from phd_demo.subject.cutout import PREMULTIPLIED_MAX, Cutout

DEFAULT_SIZE_FRACTIONS = 0.42, 0.38  # of the scene's width and height


@dataclass(frozen=True)
class Pose:
    """A horizontal flip, then a rotation and scaling about the center of the cutout's box."""

    x: float  # of that center, in scene pixels
    y: float
    scale: float
    rotate: float = 0.0  # degrees, counterclockwise
    flip: bool = False

    @property
    def matrix(self) -> NDArray[np.float64]:
        """The 2x2 linear part of the transform."""
        angle = np.radians(self.rotate)
        cos, sin = np.round([np.cos(angle), np.sin(angle)], 12)
        return self.scale * np.array([[cos, sin], [-sin, cos]]) * [-1 if self.flip else 1, 1]

    def compute_extent(self, cutout: Cutout) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the top left and bottom right (x, y) of the transformed convex hull."""
        corners = cutout.convex_hull @ self.matrix.T + (self.x, self.y)
        return corners.min(0), corners.max(0)

    def compute_box(self, cutout: Cutout) -> Box:
        """Return the `box` setting that reproduces this pose, to the nearest pixel."""
        top_left, bottom_right = np.round(self.compute_extent(cutout)).astype(int)
        return Box(*top_left.tolist(), *np.maximum(bottom_right, top_left + 1).tolist())


def get_default_baseline(cutout: Cutout) -> float:
    """Return the subject's bottom as a fraction of scene height; 1 if it is truncated there."""
    return 1 if "bottom" in cutout.truncated_sides else 0.9


def compute_pose(
    cutout: Cutout, scene_size: Size, placement: PlacementSettings, target_box: Box | None
) -> Pose:
    """`target_box` is the `box` setting or the bounding box of `region`, if either is given."""
    unit_pose = Pose(0, 0, 1, placement.rotate, placement.flip)
    top_left, bottom_right = unit_pose.compute_extent(cutout)
    if placement.in_place:
        # Align the images' bottom centers, so that a subject truncated there stays on the edge.
        scale = min(np.divide(scene_size, cutout.source_size))
        anchor = np.array([0.5, 1])
        center = anchor * scene_size + (cutout.box.center - anchor * cutout.source_size) * scale
    elif target_box:
        scale = min(target_box.size / (bottom_right - top_left))
        center = target_box.center - scale * (top_left + bottom_right) / 2
    else:
        scale = min(np.multiply(scene_size, DEFAULT_SIZE_FRACTIONS) / (bottom_right - top_left))
        base = np.array([(top_left[0] + bottom_right[0]) / 2, bottom_right[1]])
        center = np.multiply(scene_size, (0.5, get_default_baseline(cutout))) - scale * base
    return Pose(float(center[0]), float(center[1]), float(scale), placement.rotate, placement.flip)


def resolve_editing_area(
    scene: DecodedImage, placement: PlacementSettings, region: DecodedImage | None
) -> tuple[Box | None, Layer | None]:
    """Return the box that the subject is fitted to, and the editing area clipped to the scene."""
    if (placement.box is not None) + (region is not None) + placement.in_place > 1:
        raise InputError(
            "The placement is given twice; keep one of box, region and in_place.",
            parameters=["box", "in_place"],
        )
    if region is not None:
        region_mask = convert_to_mask(region, "region", scene.size, "scene") > 0.5
        bounds = Box.from_mask(region_mask)
        return bounds, Layer.from_region(bounds, bounds.crop(region_mask))
    if not placement.box:
        return None, None
    bounds = Box(*placement.box)
    if (bounds & scene.bounds).is_empty:
        width, height = scene.size
        raise InputError(
            f"The box {bounds} is outside the scene, which is {width}x{height}; move it inside.",
            parameters=["box"],
        )
    return bounds, Layer.from_region(bounds & scene.bounds)


def place_cutout(cutout: Cutout, pose: Pose, scene: DecodedImage) -> Layer | None:
    """Return the part of the posed cutout inside the scene, or None if none of it is visible."""
    box = pose.compute_box(cutout) & scene.bounds
    if box.is_empty:
        return None
    resample = _resize_cutout if pose.rotate % 360 == 0 and pose.scale <= 1 else _warp_cutout
    rgba = resample(cutout, pose, box).astype(np.float32)
    alpha = np.divide(rgba[..., 3], PREMULTIPLIED_MAX, dtype=np.float32)
    alpha[alpha < 0.9 / 255] = 0
    alpha[alpha > 254.5 / 255] = 1
    straight_rgba = cv2.divide(rgba, cv2.merge([np.maximum(rgba[..., 3], 1)] * 4))
    colors = cv2.cvtColor(convert_to_uint8(straight_rgba), cv2.COLOR_RGBA2RGB)
    colors = convert_array_profile(colors, cutout.profile, scene.profile)
    return Layer(box, colors, alpha) if alpha.any() else None


def place_line_mask(
    cutout: Cutout, pose: Pose, scene: DecodedImage, include_surroundings: bool = False
) -> Layer | None:
    """Place the line mask, or all the source pixels around it, with the subject's `pose`."""
    line_cutout = cutout.line_mask_cutout
    if line_cutout and include_surroundings:
        line_cutout = replace(line_cutout, opacity=np.full_like(line_cutout.opacity, 255))
    if not (line_cutout and line_cutout.opacity.any()):
        return None
    line_cutout = line_cutout.crop_to_content()
    dx, dy = (pose.matrix @ np.subtract(line_cutout.box.center, cutout.box.center)).tolist()
    return place_cutout(line_cutout, replace(pose, x=pose.x + dx, y=pose.y + dy), scene)


def _resize_cutout(cutout: Cutout, pose: Pose, box: Box) -> NDArray[np.uint16]:
    """Return premultiplied RGBA in `box`. A single resize is sharpest, and exact at scale 1."""
    full_box = pose.compute_box(cutout)
    rgba = resize_array(cutout.premultiplied, full_box.size)
    return box.relative_to(full_box).crop(rgba[:, ::-1] if pose.flip else rgba)


def _warp_cutout(cutout: Cutout, pose: Pose, box: Box) -> NDArray[np.uint16]:
    """Return premultiplied RGBA in `box`. `warpAffine` has no antialiasing, so downscale first."""
    size = np.maximum(1, np.round(np.multiply(cutout.box.size, min(1, pose.scale)))).astype(int)
    rgba = resize_array(cutout.premultiplied, (int(size[0]), int(size[1])))
    matrix = pose.matrix * (cutout.box.size / size)
    offset = np.array([pose.x - box.left, pose.y - box.top]) - 0.5 - matrix @ ((size - 1) / 2)
    # An axis-aligned subject fills its box, and replication keeps a truncated side opaque.
    border = cv2.BORDER_REPLICATE if pose.rotate % 90 == 0 else cv2.BORDER_CONSTANT
    return cv2.warpAffine(
        rgba, np.column_stack([matrix, offset]), box.size, flags=cv2.INTER_CUBIC, borderMode=border
    )
