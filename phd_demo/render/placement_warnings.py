"""Warnings about placement problems that only the user can correct."""

from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.render.placement import Pose
from phd_demo.subject.cutout import Cutout

_MAX_SHARP_UPSCALE_FACTOR = 2.0


def list_placement_warnings(cutout: Cutout, pose: Pose, scene: DecodedImage) -> tuple[str, ...]:
    notes = []
    box, bounds = pose.compute_box(cutout), scene.bounds
    is_side_visible = {
        "left": box.right < bounds.right if pose.flip else box.left > 0,
        "right": box.left > 0 if pose.flip else box.right < bounds.right,
        "top": box.top > 0,
        "bottom": box.bottom < bounds.bottom,
    }
    if visible_sides := [side for side in cutout.truncated_sides if is_side_visible[side]]:
        notes.append(
            f"The subject's photo cuts it off at the {' and '.join(visible_sides)}; "
            "move that side out of the frame to hide it."
        )
    if pose.scale > _MAX_SHARP_UPSCALE_FACTOR:
        notes.append(
            f"The subject is enlarged {pose.scale:.1f} times and may look soft; "
            "make it smaller, or use a larger photo of it."
        )
    return tuple(notes)
