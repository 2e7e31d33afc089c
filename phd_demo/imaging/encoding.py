"""Image encoding. Files keep their color profile and resolution, and no camera metadata."""

import os
from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from phd_demo.errors import InputError
from phd_demo.imaging.decoding import READABLE_FORMATS
from phd_demo.imaging.metadata import Dpi
from phd_demo.output_files import FileType, check_output_file, write_file_atomically

_JPEG_OPTIONS = {"format": "JPEG", "quality": 95, "subsampling": "4:4:4"}
_TIFF_OPTIONS = {"format": "TIFF", "compression": "tiff_lzw"}
PNG_OPTIONS: dict[str, Any] = {"format": "PNG", "compress_level": 1}
_SAVE_OPTIONS_BY_SUFFIX: dict[str, dict[str, Any]] = {
    ".png": PNG_OPTIONS,
    ".jpg": _JPEG_OPTIONS,
    ".jpeg": _JPEG_OPTIONS,
    ".webp": {"format": "WEBP", "lossless": True, "quality": 0, "method": 0, "exact": True},
    ".tif": _TIFF_OPTIONS,
    ".tiff": _TIFF_OPTIONS,
}
_TIFF_XMP_TAG = 700
_INCH_UNIT = 2
# IPTC's digital source type for a composite with generated content.
_COMPOSITE_XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/">'
    b'<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
    b'xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" xmp:CreatorTool="phd-demo" '
    b'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/'
    b'compositeWithTrainedAlgorithmicMedia"/></rdf:RDF></x:xmpmeta>'
)


def _read_image_info(path: Path) -> dict[Any, Any] | None:
    """Return the header's metadata, or None if `path` is not an image."""
    try:
        with Image.open(path, formats=READABLE_FORMATS) as image:
            return image.info
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, Image.DecompressionBombError):
        return None


def is_composite_file(path: Path) -> bool:
    """Return whether `write_image` wrote `path` with `is_composite=True`."""
    return _COMPOSITE_XMP in ((_read_image_info(path) or {}).get("xmp") or b"")


IMAGE_FILE = FileType("an image", lambda path: _read_image_info(path) is not None)
COMPOSITE_FILE = FileType("an earlier result", is_composite_file)


def check_image_output_path(path: Path, needs_transparency: bool = False) -> None:
    """Raise InputError if `write_image` would refuse `path`. Call this before running a job."""
    allowed_suffixes = [
        suffix
        for suffix, options in _SAVE_OPTIONS_BY_SUFFIX.items()
        if not (needs_transparency and options is _JPEG_OPTIONS)
    ]
    if path.suffix.lower() not in allowed_suffixes:
        raise InputError(
            f"{path} has an unsupported format; end it in {', '.join(allowed_suffixes)}."
        )
    check_output_file(path, IMAGE_FILE)


def write_image(
    image: Image.Image, destination: str | os.PathLike[str], is_composite: bool = False
) -> Path:
    """The suffix selects the format. For JPEG, an RGBA image is composited over white."""
    path = Path(destination)
    check_image_output_path(path)
    options = _SAVE_OPTIONS_BY_SUFFIX[path.suffix.lower()]
    metadata = {"icc_profile": image.info.get("icc_profile")}
    if is_composite:
        metadata |= _encode_composite_xmp()
    if dpi := image.info.get("dpi"):
        metadata |= _encode_dpi(dpi, options["format"])
    if options is _JPEG_OPTIONS and image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    with write_file_atomically(path, IMAGE_FILE) as partial_path:
        image.save(partial_path, **options, **metadata)
    return path


def _encode_dpi(dpi: Dpi, image_format: str) -> dict[str, Any]:
    """Return keywords for `Image.save`. WebP can store a resolution only in EXIF."""
    if image_format != "WEBP":
        return {"dpi": dpi}
    exif = Image.Exif()
    exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = dpi
    exif[ExifTags.Base.ResolutionUnit] = _INCH_UNIT
    return {"exif": exif}


def _encode_composite_xmp() -> dict[str, Any]:
    """Return keywords for `Image.save`. Each format reads XMP from a different keyword."""
    chunks = PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", _COMPOSITE_XMP)
    return {"xmp": _COMPOSITE_XMP, "pnginfo": chunks, "tiffinfo": {_TIFF_XMP_TAG: _COMPOSITE_XMP}}


def encode_data_url(image: Image.Image, image_format: str = "jpeg", quality: int = 85) -> str:
    image.save(file := BytesIO(), image_format, quality=quality, method=0)
    return f"data:image/{image_format};base64,{b64encode(file.getvalue()).decode()}"
