"""Input tensors for networks that expect ImageNet normalization."""

import torch
from torch import Tensor

from phd_demo.imaging.arrays import RGB, convert_to_float32, resize_array

_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def convert_to_square_tensor(image: RGB, side: int) -> Tensor:
    """Resize to 1 x 3 x side x side in [0, 1], ignoring the aspect ratio."""
    pixels = convert_to_float32(resize_array(image, (side, side)))
    return torch.from_numpy(pixels).permute(2, 0, 1)[None]


def normalize_imagenet(images: Tensor) -> Tensor:
    return (images - _IMAGENET_MEAN.to(images)) / _IMAGENET_STD.to(images)


def preprocess_image(image: RGB, side: int) -> Tensor:
    return normalize_imagenet(convert_to_square_tensor(image, side))
