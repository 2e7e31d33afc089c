"""Axis-aligned boxes, in pixel coordinates of an image with its EXIF orientation applied."""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import Mask, Size


class Box(NamedTuple):
    """The origin is top left, and `right` and `bottom` are exclusive. It may exceed the image."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_size(cls, size: Size) -> Box:
        return cls(0, 0, *size)

    @classmethod
    def from_normalized(cls, corners: tuple[float, float, float, float], size: Size) -> Box:
        return cls(*(round(corner * side) for corner, side in zip(corners, size * 2, strict=True)))

    def to_normalized(self, size: Size) -> tuple[float, float, float, float]:
        return self.left / size[0], self.top / size[1], self.right / size[0], self.bottom / size[1]

    @classmethod
    def from_mask(cls, mask: Mask) -> Box:
        """Return the bounding box of the true pixels, which is empty if there are none."""
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        return cls(left, top, left + width, top + height)

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def center(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def is_empty(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def pad(self, margin_x: float, margin_y: float | None = None) -> Box:
        x, y = math.ceil(margin_x), math.ceil(margin_x if margin_y is None else margin_y)
        return Box(self.left - x, self.top - y, self.right + x, self.bottom + y)

    def translate(self, dx: int, dy: int) -> Box:
        return Box(self.left + dx, self.top + dy, self.right + dx, self.bottom + dy)

    def scale(self, factor_x: float, factor_y: float) -> Box:
        """Scale about the origin, and round outward."""
        return Box(
            math.floor(self.left * factor_x),
            math.floor(self.top * factor_y),
            math.ceil(self.right * factor_x),
            math.ceil(self.bottom * factor_y),
        )

    def expand_to_square(self, factor: float, bounds: Box) -> Box:
        """Return a square of `factor` times the longer side, shifted and clipped into `bounds`."""
        width, height = (min(round(factor * max(self.size)), side) for side in bounds.size)
        left = int(np.clip(self.center[0] - width / 2, 0, bounds.width - width))
        top = int(np.clip(self.center[1] - height / 2, 0, bounds.height - height))
        return Box(left, top, left + width, top + height)

    def relative_to(self, outer: Box) -> Box:
        return self.translate(-outer.left, -outer.top)

    def __and__(self, other: Box) -> Box:
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def __or__(self, other: Box) -> Box:
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def crop[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a view of `array`, which must contain this box."""
        return array[self.top : self.bottom, self.left : self.right]

    def __str__(self) -> str:
        return ",".join(map(str, self))
