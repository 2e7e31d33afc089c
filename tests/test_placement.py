"""Fitting, rotation and clipping of the subject, and its contact shadow."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.sample_images import (
    HERON_PATH,
    JETTY_PATH,
    convert_to_int_array,
    create_disk_mask,
    create_rectangle_mask,
    create_solid_image,
    create_two_color_cutout,
)

RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture(scope="module")
def paste_on_white(paste_only_pipeline):
    return lambda subject=None, **settings: paste_only_pipeline.compose(
        create_solid_image("white"), subject or create_two_color_cutout(), shadow=False, **settings
    )


def test_subject_is_centered_in_box_and_keeps_aspect_ratio(paste_on_white):
    assert paste_on_white(box=(100, 100, 300, 300)).changed.getbbox() == (100, 150, 300, 250)


def test_region_is_equivalent_to_its_bounding_box(paste_on_white):
    result = paste_on_white(region=create_disk_mask((400, 300), (200, 150), 60))
    assert result.image == paste_on_white(box=(140, 90, 261, 211)).image


def test_in_place_preserves_pixel_coordinates(paste_on_white):
    subject = Image.new("RGBA", (400, 300))
    subject.paste(create_two_color_cutout(), (33, 71))
    scene = create_solid_image("white").convert("RGBA")
    expected = Image.alpha_composite(scene, subject).convert("RGB")
    assert paste_on_white(subject, in_place=True).image == expected


def test_flip_is_horizontal_and_rotation_is_counterclockwise(paste_on_white):
    box = (100, 50, 300, 250)
    assert paste_on_white(box=box).image.getpixel((120, 150)) == RED
    assert paste_on_white(box=box, flip=True).image.getpixel((120, 150)) == BLUE
    assert paste_on_white(box=box, rotate=90).image.getpixel((200, 230)) == RED
    assert paste_on_white(box=box, rotate=90, flip=True).image.getpixel((200, 230)) == BLUE


@given(st.floats(-360, 360), st.integers(20, 200), st.booleans())
def test_rotated_subject_fills_box_without_color_bleeding(paste_on_white, rotate, side, flip):
    result = paste_on_white(box=(50, 50, 50 + side, 50 + side), rotate=rotate, flip=flip)
    left, top, right, bottom = result.changed.getbbox()
    assert min(left, top) >= 50 and max(right, bottom) <= 50 + side
    assert max(right - left, bottom - top) >= side - 2
    red, green, blue = convert_to_int_array(result.image).transpose(2, 0, 1)
    assert (green <= np.minimum(red, blue) + 1).all()


def test_subject_outside_scene_is_clipped_without_rescaling(paste_on_white):
    unclipped = paste_on_white(box=(100, 0, 300, 100))
    clipped = paste_on_white(box=(-50, 0, 150, 100))
    assert clipped.image.crop((0, 0, 150, 100)) == unclipped.image.crop((150, 0, 300, 100))


def test_oversized_box_renders_only_visible_pixels(paste_only_pipeline):
    box = (-100_000, -400_000, 900_000, 400_000)
    result = paste_only_pipeline.compose(
        create_solid_image("white"), create_two_color_cutout(), box=box
    )
    assert result.image.getpixel((200, 150)) == RED


def test_contact_shadow_decays_with_distance_from_base(paste_only_pipeline):
    subject = create_two_color_cutout((40, 80))
    result = paste_only_pipeline.compose(
        create_solid_image("gray"), subject, box=(170, 120, 230, 240)
    )
    ground_levels = convert_to_int_array(result.image)[240:, 200, 0]
    assert ground_levels[0] < 95 and ground_levels[-1] == 128
    assert (np.diff(ground_levels) >= 0).all()
    assert (convert_to_int_array(result.image)[:120] == 128).all()


def test_subject_over_sky_has_no_shadow(paste_only_pipeline):
    with_shadow, without_shadow = (
        paste_only_pipeline.compose(
            JETTY_PATH, HERON_PATH, box=(400, 150, 900, 550), shadow=shadow
        ).image
        for shadow in (True, False)
    )
    assert with_shadow == without_shadow


def test_truncated_or_upscaled_subject_is_reported_in_notes(paste_on_white):
    truncated = create_rectangle_mask((60, 60), (20, 10, 40, 60), "RGBA", "red")
    assert "cuts it off at the bottom" in paste_on_white(truncated, box=(0, 0, 50, 50)).notes[0]
    assert paste_on_white(truncated, box=(0, 250, 50, 300)).notes == ()
    assert "enlarged 5.0 times" in paste_on_white(box=(0, 0, 400, 300)).notes[0]
