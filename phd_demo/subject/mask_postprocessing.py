"""Removing small islands and false holes from a segmenter's probability map."""

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.errors import InputError
from phd_demo.imaging.arrays import Alpha, Mask
from phd_demo.subject.segmentation.protocol import SegmentationPrompt, sample_grid

# Fractions of the subject's area. Smaller components are removed.
_MIN_ISLAND_AREA_FRACTION = 0.02
_MIN_HOLE_AREA_FRACTION = 0.0005
_MIN_UNCERTAIN_HOLE_AREA_FRACTION = 0.02

_UNCERTAIN_HOLE_PROBABILITY = 0.12  # a hole with a higher mean probability is uncertain
_MIN_SUBJECT_AREA_FRACTION = 1e-4  # of the image


def _label_components(mask: Mask, connectivity: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the HxW label map, where 0 is outside `mask`, and the area of each label."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        mask.view(np.uint8), None, None, None, connectivity
    )
    return labels, stats[:, cv2.CC_STAT_AREA]


def remove_islands_and_holes(probability_map: Alpha, prompt: SegmentationPrompt) -> Alpha:
    """Keep confident holes, such as a cup's handle, and every component under a prompt point."""
    foreground = probability_map > 0.5
    subject_area = int(foreground.sum())
    if subject_area < _MIN_SUBJECT_AREA_FRACTION * foreground.size:
        raise InputError("Nothing was found to cut out; pick a point on the subject, or box it.")

    labels, areas = _label_components(foreground, 8)
    is_island = areas < min(_MIN_ISLAND_AREA_FRACTION * subject_area, int(areas[1:].max()))
    is_island[[0, *(int(sample_grid(labels, point)) for point in prompt.include)]] = False
    probability_map = np.where(is_island[labels], np.float32(0), probability_map)

    labels, areas = _label_components(probability_map <= 0.5, 4)
    probability_sums = np.bincount(labels.ravel(), probability_map.ravel())
    is_uncertain = probability_sums > _UNCERTAIN_HOLE_PROBABILITY * areas
    min_fraction = np.where(
        is_uncertain, _MIN_UNCERTAIN_HOLE_AREA_FRACTION, _MIN_HOLE_AREA_FRACTION
    )
    is_false_hole = areas < min_fraction * subject_area
    is_false_hole[[0, *(int(sample_grid(labels, point)) for point in prompt.exclude)]] = False
    return np.where(is_false_hole[labels], np.float32(1), probability_map)
