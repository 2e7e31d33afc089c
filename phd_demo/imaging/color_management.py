"""Conversion between ICC profiles."""

from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

from phd_demo.imaging.arrays import RGB

IccProfile = bytes | None  # None is sRGB


@lru_cache(16)
def _build_color_transform(
    source: IccProfile, target: IccProfile, mode: str
) -> ImageCms.ImageCmsTransform:
    input_profile, output_profile = (
        BytesIO(profile) if profile else ImageCms.createProfile("sRGB")
        for profile in (source, target)
    )
    # Without LittleCMS's one-pixel cache, threads can share a transform.
    flags = ImageCms.Flags.NOCACHE
    return ImageCms.buildTransform(input_profile, output_profile, mode, "RGB", flags=flags)


def convert_image_profile(
    image: Image.Image, source: IccProfile, target: IccProfile = None
) -> Image.Image:
    """Convert an RGB, CMYK or gray image in the `source` profile to RGB in `target`."""
    return _build_color_transform(source, target, image.mode).apply(image)


def convert_array_profile(pixels: RGB, source: IccProfile, target: IccProfile) -> RGB:
    if source == target:
        return pixels
    return np.asarray(convert_image_profile(Image.fromarray(pixels), source, target))


def get_color_space(profile: IccProfile) -> str | None:
    """Return "RGB", "CMYK" or "GRAY", or None if `profile` is absent or unreadable."""
    try:
        return ImageCms.ImageCmsProfile(BytesIO(profile or b"")).profile.xcolor_space.strip()
    except OSError:
        return None
