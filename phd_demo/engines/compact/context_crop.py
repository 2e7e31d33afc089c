"""The crop of a composite that the network takes as input. Shared by training and inference."""

from phd_demo.imaging.geometry import Box

CONTEXT_FRACTION = 0.6  # the margin on each side, as a fraction of the subject's mean side


def compute_context_window(
    subject_box: Box, scene_bounds: Box, context_fraction: float = CONTEXT_FRACTION
) -> Box:
    margin = context_fraction * (subject_box.width + subject_box.height) / 2
    return subject_box.pad(margin) & scene_bounds
