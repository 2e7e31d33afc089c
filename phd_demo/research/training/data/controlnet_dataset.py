"""PhD's self-supervised samples: an image's own subject, augmented and pasted back."""

import os
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from phd_demo.engines.sd15.conditioning import build_module_condition
from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    alpha_blend,
    convert_to_float32,
    get_array_size,
    resize_array,
)
from phd_demo.imaging.decoding import decode_image
from phd_demo.imaging.geometry import Box
from phd_demo.research.mask_perturbation import generate_smooth_noise
from phd_demo.research.training.data.preprocessing import PreparedImage

_AUGMENTATION_PROBABILITY = 0.1  # of each transform, independently
_IRREGULAR_MASK_PROBABILITY = 0.5
_PROMPT_DROPOUT_PROBABILITY = 0.5


class ControlNetSample(NamedTuple):
    target: RGB
    subject_mask: Mask  # in `target`
    composite: RGB
    alpha: Alpha  # of the subject in `composite`
    editing_mask: Mask
    caption: str


def _create_augmentation() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # disables a version check on PyPI at import
    import albumentations as A

    transforms = A.HorizontalFlip, A.Rotate, A.HueSaturationValue, A.Blur, A.ElasticTransform
    return A.Compose([transform(p=_AUGMENTATION_PROBABILITY) for transform in transforms])


class ControlNetDataset(Dataset[tuple[Tensor, ...]]):
    """Items are the 3xSxS target and the 4xSxS condition in [0, 1], and the caption's token ids.

    An item depends only on `seed` and its index.
    """

    def __init__(
        self,
        images: Sequence[PreparedImage],
        side: int,
        tokenizer: Any,
        length: int,
        seed: int,
        augment: bool,
    ) -> None:
        self._images, self._side, self._tokenizer = images, side, tokenizer
        self._length, self._seed = length, seed
        self._augmentation = _create_augmentation() if augment else None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        sample = self.create_sample(index)
        token_ids = self._tokenizer(sample.caption, padding="max_length", truncation=True).input_ids
        condition = build_module_condition(sample.composite, sample.alpha, sample.editing_mask)
        return (
            torch.from_numpy(convert_to_float32(sample.target)).permute(2, 0, 1),
            torch.from_numpy(condition),
            torch.tensor(token_ids),
        )

    def create_sample(self, index: int) -> ControlNetSample:
        rng = np.random.default_rng([self._seed, index])
        # Each epoch is a new permutation of the images.
        epoch, index_in_epoch = divmod(index, len(self._images))
        permutation = np.random.default_rng([self._seed, epoch, 1]).permutation(len(self._images))
        image = self._images[permutation[index_in_epoch]]
        target, subject_mask = self._crop_random_subject(image, rng)
        box = Box.from_mask(subject_mask)
        foreground, alpha = self._augment_subject(target, subject_mask, box, rng)
        editing_mask = np.zeros_like(subject_mask)
        padded_box = box.pad(*(rng.uniform(0, 0.1, 2) * box.size + 1))
        (padded_box & Box.from_size(get_array_size(editing_mask))).crop(editing_mask)[:] = True
        if self._augmentation and rng.random() < _IRREGULAR_MASK_PROBABILITY:
            editing_mask = _dilate_irregularly(subject_mask | (alpha > 0), box, rng)
        caption = "" if rng.random() < _PROMPT_DROPOUT_PROBABILITY else image.caption
        composite = alpha_blend(foreground, target, alpha)
        return ControlNetSample(target, subject_mask, composite, alpha, editing_mask, caption)

    def _crop_random_subject(self, image: PreparedImage, rng: Generator) -> tuple[RGB, Mask]:
        pixels = decode_image(image.image_path, "photo").pixels
        packed_masks = np.asarray(Image.open(image.subject_masks_path))
        bit_indices = np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(packed_masks, axis=None)))
        subject_mask = packed_masks & (128 >> int(rng.choice(bit_indices))) > 0
        box = Box.from_mask(subject_mask)
        window = box.expand_to_square(rng.uniform(1.15, 1.8), Box.from_size(get_array_size(pixels)))
        alpha = resize_array(window.crop(subject_mask).astype(np.float32), (self._side,) * 2)
        return resize_array(window.crop(pixels), (self._side,) * 2), alpha >= alpha.max() / 2

    def _augment_subject(
        self, image: RGB, mask: Mask, box: Box, rng: Generator
    ) -> tuple[RGB, Alpha]:
        """Transform the subject and its alpha together, then scale and center them in `box`."""
        foreground, alpha = image.copy(), mask.astype(np.float32)
        if not self._augmentation:
            return foreground, alpha
        # One shared RNG: given only a seed, all five transforms would draw the same number.
        self._augmentation.set_random_state(rng, random.Random(int(rng.integers(2**31))))
        padding = ((max(box.size) // 2,) * 2,) * 2  # so that rotation does not clip the subject
        augmented = self._augmentation(
            image=np.pad(box.crop(image), (*padding, (0, 0)), "edge"),
            mask=np.pad(box.crop(alpha), padding),
        )
        source_box = Box.from_mask(augmented["mask"] > 0)
        if not source_box.is_empty:
            scale = min(np.divide(box.size, source_box.size))
            width, height = (max(1, round(length * scale)) for length in source_box.size)
            fitted_box = Box(0, 0, width, height).translate(
                box.left + (box.width - width) // 2, box.top + (box.height - height) // 2
            )
            alpha[:] = 0
            size = fitted_box.size
            fitted_box.crop(foreground)[:] = resize_array(source_box.crop(augmented["image"]), size)
            fitted_box.crop(alpha)[:] = resize_array(source_box.crop(augmented["mask"]), size)
        return foreground, alpha


def _dilate_irregularly(mask: Mask, box: Box, rng: Generator) -> Mask:
    """Imitate a brushed region: dilate by a smoothly varying radius that scales with `box`."""
    distance = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3)
    radius_scale = np.exp(0.6 * generate_smooth_noise(len(mask), 6, rng))
    return distance <= 1 + rng.uniform(0.02, 0.2) * max(box.size) * radius_scale
