"""Metadata that Pillow reports inconsistently across formats, or not at all."""

import re
from enum import Enum

from PIL import ExifTags, Image

from phd_demo.imaging.hdr import Cicp

type Dpi = tuple[float, float]  # horizontal, vertical

_MAX_DPI = 65535  # JPEG's limit
_CENTIMETER_UNIT, _CENTIMETERS_PER_INCH = 3, 2.54
_HEADER_BYTE_COUNT = 1 << 16
_ICC_CICP_TAG = re.compile(rb"cicp\0{4}(.)(.)", re.DOTALL)
_CICP_PATTERNS = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
# Apple's auxiliary image, Adobe's and Google's XMP namespace, and ISO 21496-1 in a JPEG.
_GAIN_MAP_MARKERS = b"aux:hdrgainmap", b"ns.adobe.com/hdr-gain-map", b"iso:ts:21496:-1"


class DecodingLoss(Enum):
    """Content of an image file that decoding discards. A value is a note about the `role`."""

    FRAMES = "The {role} has several frames; only the first is used."
    GAIN_MAP = "The {role}'s HDR gain map is not kept; the result is SDR."
    HDR_RANGE = "The {role} is HDR; it is tone-mapped to SDR."


def read_dpi(image: Image.Image) -> Dpi | None:
    """Return the resolution of the upright image. Call this before applying EXIF orientation."""
    exif = image.getexif()
    exif_dpi = exif.get(ExifTags.Base.XResolution), exif.get(ExifTags.Base.YResolution)
    is_metric = (
        "dpi" not in image.info and exif.get(ExifTags.Base.ResolutionUnit) == _CENTIMETER_UNIT
    )
    scale = _CENTIMETERS_PER_INCH if is_metric else 1
    try:
        horizontal, vertical = (float(value) * scale for value in image.info.get("dpi", exif_dpi))
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    # Pillow reports (1, 1) for a TIFF without a resolution.
    if not (1 < horizontal <= _MAX_DPI and 1 < vertical <= _MAX_DPI):
        return None
    is_transposed = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return (vertical, horizontal) if is_transposed else (horizontal, vertical)


def read_cicp(image: Image.Image, file_content: bytes) -> Cicp | None:
    """Return the code points if they are HDR, or wide-gamut with no ICC profile."""
    icc_profile = image.info.get("icc_profile") or b""
    candidates = []
    if nclx := image.info.get("nclx_profile"):
        candidates.append(Cicp(nclx["color_primaries"], nclx["transfer_characteristics"]))
    container_pattern = _CICP_PATTERNS.get(image.format or "")
    for match in (
        container_pattern and container_pattern.search(file_content, 0, _HEADER_BYTE_COUNT),
        _ICC_CICP_TAG.search(icc_profile),
    ):
        if match:
            candidates.append(Cicp(*map(ord, match.groups())))
    return next(
        (cicp for cicp in candidates if cicp.is_hdr or (cicp.is_wide_gamut and not icc_profile)),
        None,
    )


def find_decoding_losses(
    image: Image.Image, file_content: bytes, cicp: Cicp | None
) -> tuple[DecodingLoss, ...]:
    """`file_content` is empty for an image that was passed in as a PIL object."""
    has_gain_map = image.format in ("MPO", "HEIF", "AVIF") and (
        any(marker in file_content for marker in _GAIN_MAP_MARKERS)
        or b"tmap" in _read_ftyp_box(file_content)  # ISO 21496-1 in a HEIF or AVIF file
    )
    is_lost = {
        # The further frames of an MPO file are previews, depth maps or gain maps.
        DecodingLoss.FRAMES: image.format != "MPO" and getattr(image, "is_animated", False),
        DecodingLoss.GAIN_MAP: has_gain_map,
        DecodingLoss.HDR_RANGE: cicp is not None and cicp.is_hdr,
    }
    return tuple(loss for loss in DecodingLoss if is_lost[loss])


def _read_ftyp_box(file_content: bytes) -> bytes:
    return file_content[: int.from_bytes(file_content[:4])] if file_content[4:8] == b"ftyp" else b""
