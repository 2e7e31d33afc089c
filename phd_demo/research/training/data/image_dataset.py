"""Downscaled training images, held in memory with the masks of their candidate subjects."""

import logging
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from phd_demo.errors import InputError
from phd_demo.imaging.arrays import RGB, Mask, get_array_size, limit_size, resize_array
from phd_demo.imaging.decoding import decode_image
from phd_demo.research.training.data.annotations import AnnotatedImage, find_annotated_images

MAX_IMAGE_SIDE_PIXELS = 320
_MIN_SUBJECT_AREA_FRACTION, _MAX_SUBJECT_AREA_FRACTION = 0.01, 0.6
_SPLIT_BUCKET_COUNT = 12  # bucket 0 is the validation split

logger = logging.getLogger(__name__)


class _NamedImage(Protocol):
    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class TrainingImage:
    name: str
    pixels: RGB
    regions: list[Mask]
    has_main_subject_mask: bool  # as `regions[0]`

    def keep_main_region(self) -> "TrainingImage":
        return replace(self, regions=self.regions[:1])


def split_train_validation[T: _NamedImage](images: list[T]) -> tuple[list[T], list[T]]:
    """Split by a hash of the name, so that adding images moves none between the splits."""
    train_images: list[T] = []
    validation_images: list[T] = []
    for image in images:
        bucket = zlib.crc32(image.name.encode()) % _SPLIT_BUCKET_COUNT
        (train_images if bucket else validation_images).append(image)
    # A dataset so small that one split is empty is a trial run, and validates on its training data.
    return train_images or validation_images, validation_images or train_images


def is_subject_sized(area_fraction: float) -> bool:
    return _MIN_SUBJECT_AREA_FRACTION < area_fraction < _MAX_SUBJECT_AREA_FRACTION


def load_training_images(data_directory: Path) -> list[TrainingImage]:
    """Return the images that have a subject-sized region. Log and skip unreadable ones."""
    images = []
    for annotated in find_annotated_images(data_directory):
        try:
            images.append(_load_training_image(annotated))
        except (InputError, OSError) as error:
            logger.warning("Skipped %s: %s", annotated.path, error)
    if not (usable_images := [image for image in images if image.regions]):
        raise InputError(
            f"{data_directory} holds no annotated photos; "
            "give a directory with images/ beside masks/, labels/ or instances.json."
        )
    return usable_images


def _load_training_image(annotated: AnnotatedImage) -> TrainingImage:
    pixels = decode_image(annotated.path, "photo").pixels
    size = limit_size(get_array_size(pixels), MAX_IMAGE_SIDE_PIXELS)
    regions = [
        resize_array(region.astype(np.float32), size) > 0.5
        for region in annotated.load_regions(get_array_size(pixels))
        if is_subject_sized(region.mean())
    ]
    has_mask = annotated.get_annotation_path("masks").exists()
    return TrainingImage(annotated.path.stem, resize_array(pixels, size), regions, has_mask)
