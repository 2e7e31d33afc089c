"""Decoding of images and masks from paths, byte streams and PIL images."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from pillow_heif import open_heif, register_heif_opener

from phd_demo.errors import InputError
from phd_demo.imaging.arrays import RGB, Alpha, Opacity, Size, convert_to_float32, resize_array
from phd_demo.imaging.color_management import convert_image_profile, get_color_space
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.hdr import convert_cicp_to_srgb
from phd_demo.imaging.metadata import find_decoding_losses, read_cicp, read_dpi

ImageSource = str | os.PathLike[str] | Image.Image | BytesIO

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 200_000_000
# An allowlist, so that an upload never reaches a decoder that starts a subprocess, as EPS's does.
READABLE_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "GIF", "BMP", "PPM", "JPEG2000")
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".mpo", ".png", ".webp", ".heic", ".heif", ".avif"),
    *(".tif", ".tiff", ".gif", ".bmp", ".ppm", ".jp2"),
}
_MASK_NOISE_TOLERANCE = 0.06  # alpha this close to 0 or 1 is JPEG ringing
_EMPTY_CANVAS_COLOR = 200, 200, 200

register_heif_opener()


@contextmanager
def _translate_decoding_errors(source: ImageSource | None, role: str) -> Iterator[None]:
    """Raise any failure as InputError, with `role` and the filename before the message."""
    if not isinstance(source, str | os.PathLike | Image.Image | BytesIO) or source == "":
        raise InputError(f"There is no {role}; give an image for it.")
    filename = Path(source).name if isinstance(source, str | os.PathLike) else ""
    prefix = f"The {role} {filename}".rstrip()
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix} {error}") from None
    except FileNotFoundError:
        raise InputError(f"The {role} {source} does not exist; check the path.") from None
    except PermissionError:
        raise InputError(f"{prefix} is not readable; check its permissions.") from None
    except Image.DecompressionBombError:
        raise InputError(f"{prefix} {_create_pixel_limit_error()}") from None
    except MemoryError:
        raise InputError(f"{prefix} does not fit in memory; scale it down.") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise InputError(
            f"{prefix} is not an image, or is damaged; use a valid JPEG, PNG, WebP or HEIC file."
        ) from error


def _create_pixel_limit_error() -> InputError:
    return InputError(f"has more than {MAX_PIXELS // 10**6} megapixels; scale it down.")


def compute_source_digest(source: ImageSource, role: str) -> str:
    """Return the SHA-256 of the content, without the filename. Errors call the source `role`."""
    with _translate_decoding_errors(source, role):
        if isinstance(source, Image.Image):
            if source.width * source.height > MAX_PIXELS:
                raise _create_pixel_limit_error()
            digest = hashlib.sha256(source.tobytes())
            metadata = [
                source.info.get(key) for key in ("icc_profile", "transparency", "nclx_profile")
            ]
            metadata += [read_dpi(source), find_decoding_losses(source, b"", None)]
            palette = source.getpalette(None)
            orientation = source.getexif().get(ExifTags.Base.Orientation)
            digest.update(repr((source.size, source.mode, palette, orientation, metadata)).encode())
            return digest.hexdigest()
        if isinstance(source, BytesIO):
            return hashlib.sha256(source.getbuffer()).hexdigest()
        if Path(source).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"is larger than {MAX_FILE_BYTES // 10**6} MB; save it as a JPEG.")
        if not Path(source).is_file():
            raise IsADirectoryError
        with Path(source).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def decode_image(source: ImageSource, role: str, digest: str | None = None) -> DecodedImage:
    """Apply the EXIF orientation. An RGB profile is kept; CMYK, gray and HDR become sRGB."""
    with _translate_decoding_errors(source, role):
        image, file_content = _open_image(source)
        dpi, cicp = read_dpi(image), read_cicp(image, file_content)
        losses = find_decoding_losses(image, file_content, cicp)
        is_heif_file = image.format == "HEIF" and bool(file_content)
        if isinstance(source, Image.Image):
            image = ImageOps.exif_transpose(image)
        else:
            ImageOps.exif_transpose(image, in_place=True)
        profile = image.info.get("icc_profile")
        color_space = get_color_space(profile)
        opacity = None
        if image.mode.startswith(("I", "F")):
            image = _convert_gray_to_uint8(image)
        if image.has_transparency_data:
            image = image if image.mode in ("RGBA", "LA") else image.convert("RGBA")
            opacity = np.asarray(image.getchannel("A"))
            image = image.convert(image.mode[:-1])
        if (color_space, image.mode) in (("CMYK", "CMYK"), ("GRAY", "L")):
            image = convert_image_profile(image, profile)
        if cicp and cicp.is_hdr and is_heif_file and image.mode == "RGB":
            # Pillow's plugin truncates to 8 bits, which would show as bands after tone mapping.
            pixels = np.asarray(open_heif(file_content, convert_hdr_to_8bit=False))[..., :3]
        else:
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        if cicp:
            pixels = convert_cicp_to_srgb(pixels, cicp)
        min_opacity = 255 if opacity is None else opacity.min()
        return DecodedImage(
            pixels if opacity is None or min_opacity else _fill_hidden_pixels(pixels, opacity),
            None if min_opacity == 255 else opacity,
            profile if color_space == "RGB" and not cicp else None,
            digest,
            dpi,
            losses,
            stored_pixels=None if min_opacity else pixels,
        )


def _open_image(source: ImageSource) -> tuple[Image.Image, bytes]:
    """Return the lazily decoded image, and its file's content, which is empty for a PIL image."""
    if isinstance(source, Image.Image):
        if 0 in source.size:
            raise InputError("has no pixels; give an image of at least 1x1.")
        return source, b""
    file_content = source.getvalue() if isinstance(source, BytesIO) else Path(source).read_bytes()
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(BytesIO(file_content), formats=READABLE_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise _create_pixel_limit_error()
    return image, file_content


def _fill_hidden_pixels(pixels: RGB, opacity: Opacity) -> RGB:
    """Return a copy of `pixels` with the mean visible color where `opacity` is 0."""
    color = np.round(cv2.mean(pixels, opacity)[:3]) if opacity.any() else _EMPTY_CANVAS_COLOR
    filled = np.empty_like(pixels)
    filled[:] = np.full(pixels.shape[1:], color, np.uint8)
    return cv2.copyTo(pixels, opacity, filled)


def _convert_gray_to_uint8(image: Image.Image) -> Image.Image:
    """Rescale an integer or float grayscale image, which `Image.convert` would clip at 255."""
    values = np.asarray(image)
    white_level = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
    # Values of 1 or more stay nonzero, which preserves a 16-bit mask in {0, 1}.
    scaled = np.maximum(values * (255 / white_level) + 0.5, values >= 1)
    return Image.fromarray(scaled.clip(0, 255).astype(np.uint8))


def convert_to_mask(image: DecodedImage, role: str, size: Size, target_role: str) -> Alpha:
    """Return the selection in `image`, resized to `size` and normalized to its maximum.

    Errors call the mask `role`, and the image of `size` that it belongs to `target_role`.
    """
    width, height = image.size
    if abs(width * size[1] - height * size[0]) > max(width + height, sum(size)):
        raise InputError(
            f"The {role} is {width}x{height} but the {target_role} is {size[0]}x{size[1]}; "
            "give a mask with the same aspect ratio."
        )
    levels = _extract_mask_levels(image)
    if not levels.any():
        raise InputError(f"The {role} is empty; paint white where it should select.")
    alpha = convert_to_float32(resize_array(levels, size))
    alpha *= 255 / int(levels.max())
    alpha[alpha < _MASK_NOISE_TOLERANCE] = 0
    alpha[alpha > 1 - _MASK_NOISE_TOLERANCE] = 1
    if not (alpha > 0.5).any():
        raise InputError(f"The {role} selects less than a pixel; paint a larger area white.")
    return alpha


def _extract_mask_levels(image: DecodedImage) -> NDArray[np.uint8]:
    """Return HxW levels: the maximum over RGB, the opacity, or the minimum of the two."""
    red, green, blue = image.pixels.transpose(2, 0, 1)
    brightness = np.maximum(np.maximum(red, green), blue)
    if image.opacity is None:
        return brightness
    opaque_pixels = image.pixels[image.opacity > 127]
    black_count = (opaque_pixels.max(1, initial=0) < 16).sum()
    white_count = (opaque_pixels.min(1, initial=255) > 239).sum()
    has_black_and_white = min(black_count, white_count) > 0.002 * len(opaque_pixels)
    if has_black_and_white and black_count + white_count > 0.9 * len(opaque_pixels):
        return np.minimum(brightness, image.opacity)  # white on black, partly transparent
    return image.opacity  # strokes of any color on a transparent layer
