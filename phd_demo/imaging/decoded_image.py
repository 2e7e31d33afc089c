"""A decoded image with its EXIF orientation applied."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from PIL import Image

from phd_demo.imaging.arrays import (
    RGB,
    Opacity,
    Size,
    alpha_blend,
    convert_to_float32,
    get_array_size,
    limit_size,
    resize_array,
)
from phd_demo.imaging.color_management import IccProfile, convert_array_profile
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.metadata import DecodingLoss, Dpi

_PREVIEW_BACKGROUND_LEVEL = 200


@dataclass(frozen=True, eq=False)
class DecodedImage:
    pixels: RGB
    opacity: Opacity | None = None  # None if the image is fully opaque
    profile: IccProfile = None
    source_digest: str | None = None  # of the file or PIL image that it was decoded from
    dpi: Dpi | None = None
    losses: tuple[DecodingLoss, ...] = ()
    # The file's own colors, if they differ from `pixels`, which has a fill color where opacity is
    # 0. Only output uses them, so that no stage depends on invisible colors.
    stored_pixels: RGB | None = None
    _downsample_cache: dict[int, "DecodedImage"] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def digest(self) -> str:
        """The cache key: `source_digest`, or else a hash of the content. Never empty."""
        if self.source_digest:
            return self.source_digest
        digest = hashlib.sha256(repr((self.size, self.profile, self.dpi)).encode())
        for array in (self.pixels, self.opacity):
            digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()

    @property
    def size(self) -> Size:
        return get_array_size(self.pixels)

    @property
    def bounds(self) -> Box:
        return Box.from_size(self.size)

    @property
    def nbytes(self) -> int:
        arrays = self.pixels, self.opacity, self.stored_pixels
        return sum(array.nbytes for array in arrays if array is not None)

    def restore_hidden_colors(self) -> "DecodedImage":
        """Return this image with the file's own colors under its fully transparent pixels."""
        if self.stored_pixels is None:
            return self
        return replace(self, pixels=self.stored_pixels, stored_pixels=None)

    def describe_losses(self, role: str, is_background: bool = True) -> tuple[str, ...]:
        """Return a note for each loss. A gain map matters only for the result's background."""
        return tuple(
            loss.value.format(role=role)
            for loss in self.losses
            if is_background or loss is not DecodingLoss.GAIN_MAP
        )

    def render_srgb_preview(self, max_side: int = 2048) -> RGB:
        """Return a downscaled sRGB copy, composited over gray, for networks and previews."""
        size = limit_size(self.size, max_side)
        pixels = convert_array_profile(resize_array(self.pixels, size), self.profile, None)
        if self.opacity is None:
            return pixels
        alpha = convert_to_float32(resize_array(self.opacity, size))
        return alpha_blend(pixels, np.full_like(pixels, _PREVIEW_BACKGROUND_LEVEL), alpha)

    def downsample(self, factor: int) -> "DecodedImage":
        """Average each `factor` x `factor` block. This commutes with a block-aligned crop."""
        if factor > 1 and factor not in self._downsample_cache:
            size = self.size[0] // factor, self.size[1] // factor
            box = Box.from_size(size).scale(factor, factor)
            opacity = None if self.opacity is None else resize_array(box.crop(self.opacity), size)
            pixels = resize_array(box.crop(self.pixels), size)
            self._downsample_cache[factor] = DecodedImage(pixels, opacity, self.profile)
        return self._downsample_cache.get(factor, self)

    def to_pil_image(self) -> Image.Image:
        image = Image.fromarray(self.restore_hidden_colors().pixels)
        if self.opacity is not None:
            image.putalpha(Image.fromarray(self.opacity))
        if self.profile:
            image.info["icc_profile"] = self.profile
        if self.dpi:
            image.info["dpi"] = self.dpi
        return image
