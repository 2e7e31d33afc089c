"""Twelve defects that users report in similar tools."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from phd_demo import InputError, ModelError, Pipeline
from phd_demo.engines.sd15 import inference
from phd_demo.errors import is_out_of_memory_error
from phd_demo.research.evaluation.metrics import compute_iou
from phd_demo.runtime.progress import listen_to_progress
from tests.page_actions import (
    click_button,
    convert_to_screen_point,
    drag_mouse,
    harmonize_and_download,
    upload_subject_and_scene,
)
from tests.sample_images import (
    HERON_PATH,
    JETTY_PATH,
    MARSH_PATH,
    PENGUIN_PATH,
    convert_to_int_array,
    create_noise_image,
    create_rectangle_mask,
    create_soft_disk,
    create_solid_image,
    create_swapped_primaries_profile,
    create_two_color_cutout,
    get_cutout_alpha,
)


@pytest.fixture(scope="module")
def sd15_pipeline(server_pipeline):
    return server_pipeline.using("sd15")


def test_subject_keeps_hues_and_sharp_color_boundary(pipeline):
    result = pipeline.compose(MARSH_PATH, create_two_color_cutout(), box=(400, 400, 480, 440))
    image = convert_to_int_array(result.image)
    assert (image[420, 420].argmax(), image[420, 460].argmax()) == (0, 2)
    assert (image[420, 438].argmax(), image[420, 441].argmax()) == (0, 2)


def test_repeated_edits_preserve_unedited_pixels(pipeline, tmp_path):
    scene = MARSH_PATH
    for index in range(4):
        box = (40 * index, 480, 40 * index + 60, 520)
        result = pipeline.compose(scene, create_two_color_cutout(), box=box)
        scene = result.save(tmp_path / f"{index}.png")
    expected = convert_to_int_array(Image.open(MARSH_PATH))
    assert (convert_to_int_array(Image.open(scene)) == expected)[:, 400:].all()


def test_sky_around_subject_is_unchanged(pipeline):
    result = pipeline.compose(JETTY_PATH, HERON_PATH, box=(400, 150, 900, 550))
    alpha = result.pasted_layer.crop_alpha(result.scene.bounds)
    dilated_mask = cv2.dilate(alpha, np.ones((17, 17))) > 0
    assert (convert_to_int_array(result.image) == result.scene.pixels)[~dilated_mask].all()


def test_soft_edge_has_no_background_color_spill(paste_only_pipeline):
    subject, alpha = create_soft_disk()
    scene, mask = create_solid_image("black", subject.size), Image.fromarray(alpha > 0.3)
    result = paste_only_pipeline.compose(scene, subject, subject_mask=mask, in_place=True)
    # The green channel is 30 in the foreground, and 200 in the original background.
    assert convert_to_int_array(result.image)[..., 1].max() < 60


def test_segmentation_on_white_is_accurate_with_and_without_points(pipeline):
    heron = Image.open(HERON_PATH).resize((600, 460))
    image, expected_mask = Image.new("RGB", (800, 600), "white"), np.zeros((600, 800), bool)
    image.paste(heron, (100, 70), heron)
    expected_mask[70:530, 100:700] = np.asarray(heron)[..., 3] > 127
    interior = cv2.erode(expected_mask.view(np.uint8), np.ones((25, 25)))
    points = np.argwhere(interior)[::3000, ::-1].tolist()
    cutouts = (pipeline.cutout(image, subject_point=prompt) for prompt in (None, points))
    unprompted_iou, prompted_iou = (
        compute_iou(get_cutout_alpha(cutout) > 0.5, expected_mask) for cutout in cutouts
    )
    assert len(points) > 3 and unprompted_iou > 0.9 and prompted_iou > unprompted_iou - 0.01


def test_heic_orientation_is_applied_to_result(paste_only_pipeline, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    create_solid_image("gray").save(tmp_path / "portrait.heic", exif=exif.tobytes())
    result = paste_only_pipeline.compose(tmp_path / "portrait.heic", create_two_color_cutout())
    assert result.image.size == (300, 400)


def test_subject_is_converted_to_scene_profile_and_cutout_keeps_its_own(paste_only_pipeline):
    (subject := create_two_color_cutout()).info["icc_profile"] = create_swapped_primaries_profile()
    assert (
        paste_only_pipeline.cutout(subject).image.info["icc_profile"] == subject.info["icc_profile"]
    )
    image = paste_only_pipeline.compose(
        create_solid_image("gray"), subject, box=(0, 0, 80, 40)
    ).image
    assert np.abs(convert_to_int_array(image)[20, 10] - [0, 0, 255]).max() < 3


def test_page_preserves_resolution_and_strokes_and_download_is_lossless(page, tmp_path):
    (scene := create_noise_image(2601, 1503)).save(tmp_path / "large.png")
    upload_subject_and_scene(page, PENGUIN_PATH, tmp_path / "large.png")
    click_button(page, "Brush", "#scene-editor")
    drag_mouse(page, *(convert_to_screen_point(page, "scene-editor", 0.15, y) for y in (0.3, 0.6)))
    downloaded = convert_to_int_array(harmonize_and_download(page))
    is_changed = (downloaded != convert_to_int_array(scene)).any(2)
    assert is_changed[:, :600].any() and not is_changed[:, 1300:].any()


def test_two_pixel_region_is_accepted_and_empty_box_raises_input_error(pipeline):
    scene = create_solid_image("gray").convert("RGBA")
    region = create_rectangle_mask(scene.size, (9, 9, 11, 10))
    result = pipeline.compose(scene, create_two_color_cutout(), region=region)
    assert result.image != create_solid_image("gray")
    with pytest.raises(InputError, match="X0 < X1"):
        pipeline.compose(scene, create_two_color_cutout(), box=(5, 5, 5, 5))


def test_low_strength_runs_all_requested_steps(sd15_pipeline):
    scene, subject, messages = create_noise_image(200, 150), create_two_color_cutout(), []
    with listen_to_progress(messages.append):
        sd15_pipeline.compose(scene, subject, strength=0.01, steps=2, preset="fast")
    assert "Denoising, step 2 of 2" in messages


def test_nan_latents_raise_model_error(sd15_pipeline, monkeypatch):
    monkeypatch.setattr(
        inference, "denoise_latents", lambda predict, schedule, latents, *_: latents * np.nan
    )
    with pytest.raises(ModelError, match="overflowed"):
        sd15_pipeline.compose(create_noise_image(200, 150), create_two_color_cutout(), steps=1)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`"), True),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), True),
        (torch.AcceleratorError("CUDA error: an illegal memory access was encountered"), False),
        (ModelError("The GPU ran out of memory."), False),
        (FileNotFoundError("out of memory.jpg"), False),
    ],
)
def test_allocation_failures_are_distinguished_from_other_errors(error, expected):
    assert is_out_of_memory_error(error) is expected


def test_out_of_memory_raises_model_error_and_next_request_succeeds(monkeypatch):
    def raise_memory_error(*_):
        raise MemoryError

    pipeline = Pipeline(engine="none")
    with monkeypatch.context() as patch, pytest.raises(ModelError, match="out of memory"):
        patch.setattr("phd_demo.compositor.place_cutout", raise_memory_error)
        pipeline.compose(create_solid_image("gray"), create_two_color_cutout())
    result = pipeline.compose(create_solid_image("gray"), create_two_color_cutout())
    assert result.image != create_solid_image("gray")
