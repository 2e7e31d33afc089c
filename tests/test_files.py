"""Decoding and saving across formats, color modes, orientations and sizes."""

import errno

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps
from PIL.ExifTags import GPS, IFD, Base

from phd_demo import InputError
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.decoding import decode_image
from phd_demo.imaging.layers import render_preview
from phd_demo.qa.inspection import render_stage_previews
from phd_demo.runtime.image_cache import ImageCache
from tests.sample_images import (
    MARSH_PATH,
    convert_to_int_array,
    create_noise_image,
    create_rectangle_mask,
    create_solid_image,
    create_swapped_primaries_profile,
    create_two_color_cutout,
)

BOX = (40, 30, 200, 120)
SCENE_SIZE = (400, 300)


@pytest.fixture(scope="module")
def marsh_image():
    return Image.open(MARSH_PATH).resize((256, 144))


def compute_decoding_error(source, expected):
    return np.abs(decode_image(source, "scene").pixels - convert_to_int_array(expected)).mean()


def add_transparent_corner(mask):
    mask = mask.convert("RGBA")
    mask.paste((0, 0, 0, 0), (300, 200, 400, 300))
    return mask


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "avif", "tif"])
def test_exif_orientation_is_applied_in_every_format(marsh_image, tmp_path, suffix):
    exif = Image.Exif()
    exif[Base.Orientation] = 6
    path = tmp_path / f"rotated.{suffix}"
    marsh_image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif.tobytes())
    for source in (path, Image.open(path)):
        assert compute_decoding_error(source, marsh_image) < 5


def test_cmyk_palette_and_16_bit_gray_decode_to_expected_colors(marsh_image, tmp_path):
    gray = marsh_image.convert("L")
    gray_16_bit = Image.fromarray(np.asarray(gray).astype(np.uint16) * 257)
    for name, image, expected in [
        ("cmyk.jpg", marsh_image.convert("CMYK"), marsh_image),
        ("palette.gif", marsh_image.quantize(), marsh_image),
        ("16_bit.png", gray_16_bit, gray.convert("RGB")),
    ]:
        image.save(tmp_path / name)
        assert compute_decoding_error(tmp_path / name, expected) < 5


def test_result_keeps_icc_profile_and_drops_camera_exif(paste_only_pipeline, tmp_path):
    exif = Image.Exif()
    exif[Base.Make] = "Secret camera"
    scene, profile = tmp_path / "scene.jpg", create_swapped_primaries_profile()
    create_solid_image("gray").save(scene, icc_profile=profile, exif=exif)
    result = paste_only_pipeline.compose(scene, create_two_color_cutout(), box=BOX)
    saved_path = result.save(tmp_path / "out.png")
    assert Image.open(saved_path).info["icc_profile"] == profile
    expected_color = [0, 0, 255]  # sRGB red, in the swapped profile
    assert np.abs(convert_to_int_array(Image.open(saved_path))[75, 60] - expected_color).max() < 3
    assert b"Secret" not in saved_path.read_bytes()


def test_transparent_scene_stays_transparent_outside_subject(paste_only_pipeline):
    scene = Image.new("RGBA", (300, 200), (9, 9, 9, 0))
    image = paste_only_pipeline.compose(scene, create_two_color_cutout(), box=BOX).image
    assert image.getpixel((60, 75)) == (255, 0, 0, 255)
    assert image.getpixel((120, 117)) == (9, 9, 9, 0)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("ones.png", create_rectangle_mask(SCENE_SIZE, BOX, fill=1)),
        ("1_bit.png", create_rectangle_mask(SCENE_SIZE, BOX, "1", 1)),
        ("16_bit.png", create_rectangle_mask(SCENE_SIZE, BOX, "I;16", 1)),
        ("lossy.jpg", create_rectangle_mask(SCENE_SIZE, BOX)),
        ("red.png", create_rectangle_mask(SCENE_SIZE, BOX, "RGB", "red")),
        ("black_on_transparent.png", create_rectangle_mask(SCENE_SIZE, BOX, "RGBA", "black")),
        ("transparent_corner.png", add_transparent_corner(create_rectangle_mask(SCENE_SIZE, BOX))),
        ("soft.png", create_rectangle_mask(SCENE_SIZE, BOX).filter(ImageFilter.BoxBlur(0.4))),
        ("opaque.png", create_rectangle_mask(SCENE_SIZE, BOX).convert("RGBA")),
        (
            "half_size.png",
            ImageOps.scale(create_rectangle_mask(SCENE_SIZE, BOX), 0.5, Image.Resampling.NEAREST),
        ),
    ],
)
def test_region_selection_is_independent_of_mask_encoding(
    paste_only_pipeline, tmp_path, name, mask
):
    mask.save(tmp_path / name)
    scene, subject = create_solid_image("gray"), create_two_color_cutout()
    expected = paste_only_pipeline.compose(scene, subject, box=BOX).image
    assert paste_only_pipeline.compose(scene, subject, region=tmp_path / name).image == expected


def test_pixel_limit_is_checked_before_decoding(tmp_path):
    Image.new("1", (12_000, 11_000)).save(path := tmp_path / "huge.png")
    path.write_bytes(path.read_bytes()[:200])  # only the header
    with pytest.raises(InputError, match="more than 120 megapixels"):
        decode_image(path, "scene")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_applies_to_scene_subject_and_mask(
    paste_only_pipeline, marsh_image, tmp_path, orientation
):
    exif, inverse_orientation = Image.Exif(), {6: 8, 8: 6}.get(orientation, orientation)
    exif[Base.Orientation] = orientation
    mask = create_rectangle_mask(marsh_image.size, BOX)
    for name, upright_image in (("image.png", marsh_image), ("mask.png", mask)):
        (stored_image := upright_image.copy()).getexif()[Base.Orientation] = inverse_orientation
        ImageOps.exif_transpose(stored_image).save(tmp_path / name, exif=exif)
    paths = tmp_path / "image.png", tmp_path / "image.png"
    result = paste_only_pipeline.compose(*paths, subject_mask=tmp_path / "mask.png", matting=False)
    expected = paste_only_pipeline.compose(
        marsh_image, marsh_image, subject_mask=mask, matting=False
    )
    assert result.image == expected.image


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp", "tif"])
def test_result_has_composite_xmp_and_no_gps_or_serial_number(
    paste_only_pipeline, tmp_path, suffix
):
    exif = Image.Exif()
    exif.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] = "N"
    exif.get_ifd(IFD.Exif)[Base.BodySerialNumber] = "serial-123"
    scene = tmp_path / "scene.jpg"
    create_solid_image("gray").save(scene, exif=exif, xmp=b"<x>serial-123</x>")
    saved_path = paste_only_pipeline.compose(scene, create_two_color_cutout()).save(
        tmp_path / f"out.{suffix}"
    )
    assert b"digitalsourcetype/composite" in Image.open(saved_path).info["xmp"]
    assert b"serial-123" not in saved_path.read_bytes()
    assert not Image.open(saved_path).getexif().get_ifd(IFD.GPSInfo)


@pytest.mark.parametrize("size", [(1, 1), (16, 16), (17, 333), (9001, 31), (3, 2500)])
def test_extreme_sizes_work_as_scene_and_subject(pipeline, size):
    image, subject = create_noise_image(*size), create_two_color_cutout((40, 40))
    result = pipeline.compose(image, subject, box=(0, 0, *size), erase=True, light=(0, 0))
    assert result.image.size == size and render_preview(result.scene, result.layers, 100).size
    assert len(render_stage_previews(result)) == 7
    mask = create_rectangle_mask(size, (0, 0, (size[0] + 1) // 2, size[1]))
    scene = create_solid_image("gray")
    assert pipeline.compose(scene, image, subject_mask=mask).image != create_solid_image("gray")


def test_preview_matches_downscaled_result(pipeline):
    result = pipeline.compose(MARSH_PATH, create_two_color_cutout(), box=(301, 203, 555, 444))
    expected = convert_to_int_array(result.image.reduce(4))
    assert np.abs(render_preview(result.scene, result.layers, 256) - expected).max() <= 1


def test_directly_constructed_images_have_distinct_digests_and_cache_entries():
    black, white = (DecodedImage(np.full((4, 6, 3), level, np.uint8)) for level in (0, 255))
    assert black.digest and white.digest and black.digest != white.digest

    cache = ImageCache()

    def get_cached_pixels(image):
        return cache.get_or_derive(image, ("pixels",), image.pixels.copy)

    cached_black, cached_white = get_cached_pixels(black), get_cached_pixels(white)
    assert (cached_black == 0).all() and (cached_white == 255).all()
    cache.evict_image(black)
    assert get_cached_pixels(white) is cached_white
    assert get_cached_pixels(black) is not cached_black


def test_full_disk_raises_input_error_and_preserves_existing_file(
    paste_only_pipeline, tmp_path, monkeypatch
):
    def save_to_full_disk(image, path, **_):
        path.write_bytes(b"partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    result = paste_only_pipeline.compose(create_solid_image("gray"), create_two_color_cutout())
    previous_content = result.save(tmp_path / "out.png").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="No space left"):
        patch.setattr(Image.Image, "save", save_to_full_disk)
        result.save(tmp_path / "out.png")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [previous_content]
    assert result.save(tmp_path / "next.png").exists()
