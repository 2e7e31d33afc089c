"""Resolution, HDR, extra frames and partial transparency."""

from io import BytesIO

import numpy as np
import pillow_heif
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from phd_demo.imaging.decoding import decode_image
from tests.processes import run_command
from tests.sample_images import (
    MARSH_PATH,
    PENGUIN_PATH,
    convert_to_int_array,
    create_disk_mask,
    create_solid_image,
    create_two_color_cutout,
)

BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
PQ_TRANSFER, HLG_TRANSFER = 16, 18
CHART_COLORS = [(255, 255, 255), (200, 60, 50), (60, 160, 70), (50, 70, 190), (118,) * 3, (30,) * 3]


def read_saved_dpi(path):
    image = Image.open(path)
    return image.info.get("dpi") or (image.getexif()[282], image.getexif()[283])


@pytest.mark.parametrize("output_suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("input_suffix", ["png", "jpg", "tif", "heic"])
def test_result_keeps_scene_dpi(paste_only_pipeline, tmp_path, input_suffix, output_suffix):
    exif = Image.Exif()
    exif.update({282: 300, 283: 300, 296: 2})
    metadata = {"exif": exif.tobytes()} if input_suffix == "heic" else {"dpi": (300, 300)}
    create_solid_image("gray").save(scene_path := tmp_path / f"scene.{input_suffix}", **metadata)
    result = paste_only_pipeline.compose(scene_path, create_two_color_cutout())
    saved_path = result.save(tmp_path / f"out.{output_suffix}")
    assert tuple(map(float, read_saved_dpi(saved_path))) == pytest.approx((300, 300), abs=0.1)


def test_dpi_follows_rotation_and_survives_cutout_and_replay(paste_only_pipeline, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    create_two_color_cutout().save(path := tmp_path / "rotated.png", dpi=(300, 150), exif=exif)
    result = paste_only_pipeline.compose(path, create_two_color_cutout())
    replayed = paste_only_pipeline.replay(result.save_case(tmp_path / "case.zip"))
    for image in (paste_only_pipeline.cutout(path).image, replayed.image):
        assert image.info["dpi"] == pytest.approx((150, 300), abs=0.1)


def test_dpi_has_no_default_and_is_not_shared_between_equal_images(paste_only_pipeline):
    with_dpi = create_solid_image("gray")
    with_dpi.info["dpi"] = 600, 600
    assert paste_only_pipeline.compose(with_dpi, create_two_color_cutout()).image.info["dpi"] == (
        600,
        600,
    )
    create_solid_image("gray").save(tiff_file := BytesIO(), "tiff")
    for scene in (create_solid_image("gray"), tiff_file):
        assert "dpi" not in paste_only_pipeline.compose(scene, create_two_color_cutout()).image.info


def create_color_chart():
    return np.array([CHART_COLORS], np.uint8).repeat(64, 0).repeat(32, 1)


def convert_to_nits(srgb_pixels):
    signal = srgb_pixels / 255
    linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return 203 * linear @ np.transpose(BT709_TO_BT2020)


def encode_hdr_signal(nits, transfer):
    """The inverse EOTFs of ITU-R BT.2100."""
    if transfer == PQ_TRANSFER:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    display = nits / 1000
    scene = display * (display @ [0.2627, 0.6780, 0.0593])[..., None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def save_hdr_image(path, nits, transfer):
    signal = encode_hdr_signal(nits, transfer)
    if path.suffix == ".heic":
        data = (signal * 65535).round().astype(np.uint16).tobytes()
        pillow_heif.from_bytes("RGB;16", signal.shape[1::-1], data).save(
            path, quality=-1, chroma=444, color_primaries=9, transfer_characteristics=transfer
        )
        return path
    image, chunks = Image.fromarray((signal * 255).round().astype(np.uint8)), PngInfo()
    chunks.add(b"cICP", bytes([9, transfer, 0, 1]))
    image.save(path, pnginfo=chunks, quality=100, subsampling="4:4:4")
    if path.suffix == ".avif":  # Pillow has no option for the code points
        tagged = b"colrnclx" + bytes([0, 9, 0, transfer])
        path.write_bytes(path.read_bytes().replace(b"colrnclx\0\1\0\15", tagged))
    return path


@pytest.mark.parametrize("transfer", [PQ_TRANSFER, HLG_TRANSFER])
@pytest.mark.parametrize(("suffix", "tolerance"), [("heic", 2), ("png", 5), ("avif", 10)])
def test_hdr_image_decodes_to_its_sdr_colors(
    paste_only_pipeline, tmp_path, transfer, suffix, tolerance
):
    path = save_hdr_image(
        tmp_path / f"chart.{suffix}", convert_to_nits(create_color_chart()), transfer
    )
    decoded_colors = convert_to_int_array(decode_image(path, "scene").pixels[32, 16::32])
    assert np.abs(decoded_colors - CHART_COLORS).max() <= tolerance
    assert "tone-mapped" in " ".join(
        paste_only_pipeline.compose(path, create_two_color_cutout()).notes
    )


def test_hdr_highlights_stay_distinct_and_midtones_unchanged(tmp_path):
    nits = np.array([[36.7, 203, 400, 1000]]).repeat(64, 0).repeat(32, 1)[..., None].repeat(3, 2)
    path = save_hdr_image(tmp_path / "steps.heic", nits, PQ_TRANSFER)
    levels = convert_to_int_array(decode_image(path, "scene").pixels[32, 16::32, 1])
    assert levels[[0, 3]] == pytest.approx([118, 255], abs=2) and np.diff(levels).min() >= 10


@pytest.mark.parametrize("suffix", ["gif", "webp", "png", "tif"])
def test_extra_frames_are_reported_in_notes(paste_only_pipeline, tmp_path, capsys, suffix):
    path = tmp_path / f"frames.{suffix}"
    scene, subject = create_solid_image("gray"), create_two_color_cutout()
    create_two_color_cutout().save(path, save_all=True, append_images=[subject.rotate(180)])
    for role, sources in (("scene", (path, subject)), ("subject", (scene, path))):
        assert f"The {role} has several frames" in " ".join(
            paste_only_pipeline.compose(*sources).notes
        )
    assert run_command("cutout", path, "-o", tmp_path / "cutout.png") == 0
    assert "several frames" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("xmp", "expected_note_count"),
    [
        (b"<a>urn:com:apple:photo:2020:aux:hdrgainmap</a>", 1),
        (b'<a xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"/>', 1),
        (b"<a>a stereo pair</a>", 0),
    ],
)
def test_gain_map_is_reported_in_notes(paste_only_pipeline, tmp_path, xmp, expected_note_count):
    path = tmp_path / "scene.jpg"
    extra_frames = [create_solid_image("black")]
    create_solid_image("gray").save(path, "mpo", save_all=True, append_images=extra_frames, xmp=xmp)
    notes = paste_only_pipeline.compose(path, create_two_color_cutout(), box=(10, 10, 90, 50)).notes
    assert len(notes) == sum("gain map" in note for note in notes) == expected_note_count


def fill_transparent_pixels(image, color):
    rgba = np.array(image)
    rgba[rgba[..., 3] == 0, :3] = color
    return Image.fromarray(rgba)


def premultiply_alpha(image):
    return convert_to_int_array(image.convert("RGBa"))


@pytest.mark.parametrize("settings", [{}, {"erase": True}, {"blend": "laplacian"}])
def test_hidden_colors_do_not_change_the_result(pipeline, settings):
    scene = Image.open(MARSH_PATH).resize((400, 300))
    scene.putalpha(create_disk_mask((400, 300), (200, 260), 120))
    results = [
        pipeline.compose(
            fill_transparent_pixels(scene, color),
            fill_transparent_pixels(Image.open(PENGUIN_PATH).convert("RGBA"), color),
            box=(120, 60, 280, 240),
            **settings,
        ).image
        for color in (0, 255)
    ]
    np.testing.assert_array_equal(*map(premultiply_alpha, results))
    assert [result.getpixel((0, 0)) for result in results] == [(0, 0, 0, 0), (255, 255, 255, 0)]


@pytest.mark.parametrize("opacity", [254, 128, 3])
def test_erase_works_on_translucent_scene_and_keeps_its_opacity(paste_only_pipeline, opacity):
    scene = Image.new("RGBA", (400, 300), (60, 140, 60, opacity))
    scene.paste((255, 0, 255, opacity), (150, 200, 330, 270))
    subject = create_two_color_cutout((10, 40))
    result = paste_only_pipeline.compose(scene, subject, box=(140, 190, 340, 280), erase=True)
    assert result.image.getpixel((160, 210)) == (60, 140, 60, opacity)


def test_erased_object_on_transparent_scene_leaves_no_silhouette(paste_only_pipeline):
    scene = Image.new("RGBA", (400, 300))
    scene.paste((255, 0, 255, 255), (150, 200, 330, 270))
    subject = create_two_color_cutout((10, 40))
    result = paste_only_pipeline.compose(scene, subject, box=(140, 190, 340, 280), erase=True)
    assert result.image.getpixel((160, 210))[3] == 0


def test_harmonize_works_on_translucent_composite(pipeline):
    composite = Image.open(MARSH_PATH).resize((400, 300))
    mask = create_disk_mask((400, 300), (200, 200), 50)
    composite.paste((255, 200, 150), mask=mask)
    expected = pipeline.harmonize(composite, mask).image
    composite.putalpha(254)
    expected.putalpha(254)
    assert pipeline.harmonize(composite, mask).image.tobytes() == expected.tobytes()
