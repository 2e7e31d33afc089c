"""Random crops of the training images, sampled in batches on the training device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from phd_demo.imaging.arrays import get_array_size, resize_array
from phd_demo.imaging.geometry import Box
from phd_demo.research.training.data.image_dataset import MAX_IMAGE_SIDE_PIXELS, TrainingImage

_STORAGE_SIZE_PIXELS = MAX_IMAGE_SIDE_PIXELS, MAX_IMAGE_SIDE_PIXELS


def sample_uniform(batch: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """Return uniform draws in [low, high) with shape `(len(batch), *shape)`, on batch's device."""
    return low + (high - low) * torch.rand(len(batch), *shape, device=batch.device)


class RegionCropSampler:
    """Holds all images and region masks on `device`, resized to one square size.

    The public tensors have one row per region. Boxes are XYXY, in fractions of the image.
    """

    def __init__(self, images: Sequence[TrainingImage], device: torch.device) -> None:
        def stack_on_device(rows: list[object]) -> Tensor:
            return torch.from_numpy(np.array(rows)).to(device)

        masks = [mask for image in images for mask in image.regions]
        self._pixels = stack_on_device(
            [resize_array(image.pixels, _STORAGE_SIZE_PIXELS) for image in images]
        )
        opacities = (mask.view(np.uint8) * np.uint8(255) for mask in masks)
        self._masks = stack_on_device(
            [resize_array(opacity, _STORAGE_SIZE_PIXELS) for opacity in opacities]
        )
        self.image_indices = stack_on_device(
            [index for index, image in enumerate(images) for _ in image.regions]
        )
        self.image_sizes = stack_on_device([get_array_size(mask) for mask in masks]).float()
        self.boxes = stack_on_device(
            [Box.from_mask(mask).to_normalized(get_array_size(mask)) for mask in masks]
        ).float()
        self.area_fractions = stack_on_device([mask.mean() for mask in masks]).float()

    def crop_regions(
        self, indices: Tensor, windows: Tensor, side: int, max_rotation_radians: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Return Bx3xSxS images and Bx1xSxS masks in [0, 1], randomly mirrored and rotated.

        `indices` selects the regions, and `windows` holds a box for each. Where a window extends
        past its image, the image is reflected.
        """
        center, half_size = windows[:, :2] + windows[:, 2:] - 1, windows[:, 2:] - windows[:, :2]
        flip_sign = sample_uniform(indices, -1, 1).sign()
        angle = sample_uniform(indices, -max_rotation_radians, max_rotation_radians)
        elements = [flip_sign * angle.cos(), -angle.sin(), flip_sign * angle.sin(), angle.cos()]
        matrix = half_size[..., None] * torch.stack(elements, 1).view(-1, 2, 2)
        pixels = self._pixels[self.image_indices[indices]]
        rgba = torch.cat([pixels, self._masks[indices, ..., None]], -1)
        coordinates = (torch.arange(side, device=indices.device) + 0.5) * 2 / side - 1
        grid = (
            center[:, None, None]
            + matrix[:, None, None, :, 0] * coordinates[:, None]
            + matrix[:, None, None, :, 1] * coordinates[:, None, None]
        )
        crops = F.grid_sample(rgba.permute(0, 3, 1, 2) / 255, grid, "bilinear", "reflection", False)
        return crops[:, :3], crops[:, 3:]
