"""A subject's foreground colors and opacity, with their position in the source image."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from phd_demo.errors import InputError
from phd_demo.imaging.arrays import RGB, Opacity, Size, convert_to_float32
from phd_demo.imaging.color_management import IccProfile
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.encoding import check_image_output_path, write_image
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer
from phd_demo.imaging.metadata import Dpi

_MIN_TRUNCATED_FRACTION = 0.06  # opaque fraction of a box side that lies on the image border
_BYTES_PER_PIXEL = 12  # `colors`, `opacity` and `premultiplied`
PREMULTIPLIED_MAX = 255 * 255


@dataclass(frozen=True, eq=False)
class Cutout:
    box: Box  # in pixels of the source image
    colors: RGB  # not premultiplied; the size of `box`
    opacity: Opacity  # the size of `box`
    source_size: Size
    profile: IccProfile
    # The source pixels around the subject, opaque only on the line mask.
    line_mask_cutout: "Cutout | None" = None
    weights: str = ""  # identifies the networks that produced it, if any
    seconds: dict[str, float] = field(default_factory=dict)  # duration by stage
    dpi: Dpi | None = None
    notes: tuple[str, ...] = ()  # what decoding the source image discarded

    @property
    def nbytes(self) -> int:
        line_mask_bytes = self.line_mask_cutout.nbytes if self.line_mask_cutout else 0
        return _BYTES_PER_PIXEL * self.opacity.size + line_mask_bytes

    @cached_property
    def premultiplied(self) -> NDArray[np.uint16]:
        """HxWx4 in [0, PREMULTIPLIED_MAX]. Resampling it keeps transparent colors off the edge."""
        rgba = cv2.cvtColor(self.colors, cv2.COLOR_RGB2RGBA)
        return cv2.multiply(rgba, cv2.merge([self.opacity] * 4), dtype=cv2.CV_16U)

    @cached_property
    def convex_hull(self) -> NDArray[np.float64]:
        """Nx2 (x, y) pixel corners that enclose the subject, relative to the center of `box`."""
        contours, _ = cv2.findContours(self.opacity, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        hull_pixels = cv2.convexHull(np.concatenate(contours))
        corners = hull_pixels + np.array([[0, 0], [1, 0], [0, 1], [1, 1]], np.int32)
        return cv2.convexHull(corners.reshape(-1, 2))[:, 0] - np.divide(self.box.size, 2)

    @cached_property
    def truncated_sides(self) -> tuple[str, ...]:
        """The names of the sides of `box` at which the image border truncates the subject."""
        borders = self.opacity[:, 0], self.opacity[0], self.opacity[:, -1], self.opacity[-1]
        sides = zip(Box._fields, self.box, Box.from_size(self.source_size), borders, strict=True)
        return tuple(
            name
            for name, box_edge, image_edge, opacity in sides
            if box_edge == image_edge and (opacity > 127).mean() > _MIN_TRUNCATED_FRACTION
        )

    def to_layer(self) -> Layer:
        """Return the cutout as a layer at its position in the source image."""
        return Layer(self.box, self.colors, convert_to_float32(self.opacity))

    def crop_to_content(self) -> "Cutout":
        """Crop to the bounding box of nonzero opacity. Placement requires a tight box."""
        bounds = Box.from_mask(self.opacity > 0)
        if bounds.is_empty:
            raise InputError(
                "The subject is wholly transparent; choose an image with visible pixels."
            )
        colors, opacity = bounds.crop(self.colors).copy(), bounds.crop(self.opacity).copy()
        return replace(self, box=bounds.translate(*self.box[:2]), colors=colors, opacity=opacity)

    @property
    def image(self) -> Image.Image:
        """RGBA, the size of the source image."""
        rgba = np.zeros((*self.source_size[::-1], 4), np.uint8)
        # Transparent pixels are zeroed, so that a saved file contains no source background.
        visible_colors = self.colors * (self.opacity > 0)[..., None]
        self.box.crop(rgba)[:] = np.dstack([visible_colors, self.opacity])
        return DecodedImage(rgba[..., :3], rgba[..., 3], self.profile, dpi=self.dpi).to_pil_image()

    def save(self, path: str | os.PathLike[str]) -> Path:
        check_image_output_path(Path(path), needs_transparency=True)
        return write_image(self.image, path)
