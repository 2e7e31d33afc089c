import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from phd_demo import InputError
from phd_demo.research.bench.cdc_reference import find_uncertain_pixels_reference
from phd_demo.research.evaluation.metrics import compute_psnr
from phd_demo.research.mask_perturbation import perturb_mask
from phd_demo.subject.seam_repair.inference import SeamRepairer, compute_tiles
from phd_demo.subject.seam_repair.line_mask import (
    compute_line_mask,
    compute_line_radius,
    find_contour_pixels,
    find_uncertain_pixels,
    run_color_difference_check,
    smooth_line_mask,
)
from tests.sample_images import (
    DOG_PATH,
    HERON_PATH,
    MARSH_PATH,
    PENGUIN_PATH,
    convert_to_int_array,
    create_disk_mask,
    create_noise_image,
    create_solid_image,
)


@st.composite
def draw_image_and_mask(draw):
    """An image with three levels per channel, and a mask from fine noise to blobs with holes.

    The mask often touches the image border.
    """
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    height, width = draw(st.integers(1, 40)), draw(st.integers(1, 40))
    kernel_size = draw(st.integers(1, 6))
    levels = 100 + rng.integers(0, 3, (height, width, 3)) * rng.choice([10, 11, 25])
    noise = cv2.blur(rng.random((height, width)), (kernel_size, kernel_size))
    return levels.astype(np.uint8), noise > np.quantile(noise, rng.random())


@pytest.fixture(scope="module")
def repairer():
    return SeamRepairer()


def test_color_difference_check_marks_pixels_before_a_change_within_scan_length():
    image = np.array([[200] * 4 + [50] * 4], np.uint8)[..., None].repeat(3, 2)
    mask = np.array([[0, 0, 1, 1, 1, 1, 1, 1]], bool)
    inner_contour, _ = find_contour_pixels(mask)
    for scan_length, expected_columns in ((3, [2, 3]), (2, [])):
        _, columns = run_color_difference_check(image, mask, inner_contour, scan_length)
        assert columns.tolist() == expected_columns


@given(draw_image_and_mask(), st.integers(2, 12))
def test_line_mask_equals_reference_implementation(image_and_mask, scan_length):
    image, mask = image_and_mask
    expected = find_uncertain_pixels_reference(image, mask, scan_length)
    assert (find_uncertain_pixels(image, mask, scan_length) == expected).all()
    expected_line_mask = smooth_line_mask(expected, compute_line_radius(scan_length))
    assert (compute_line_mask(image, mask, scan_length) == expected_line_mask).all()


def test_line_mask_is_wider_where_mask_includes_background():
    image = np.asarray(create_disk_mask((400, 900), (200, 450), 100).convert("RGB"))
    mask = np.asarray(create_disk_mask((400, 900), (203, 450), 103)) > 0
    line_mask = compute_line_mask(image, mask)
    assert line_mask[450, 301:307].all()
    assert line_mask[450, 200:].sum() > line_mask[450, :200].sum() + 3


@given(draw_image_and_mask(), st.integers(1, 7))
def test_tiled_repair_matches_untiled_and_changes_only_line_mask(repairer, image_and_mask, scale):
    image, mask = (array.repeat(scale, 0).repeat(scale, 1) for array in image_and_mask)
    line_mask, alpha = compute_line_mask(image, mask, 6), mask.astype(np.float32)
    colors, repaired_alpha = repairer.repair_seam(image, mask, alpha, line_mask)
    _, untiled_alpha = SeamRepairer(tile_size=10_000).repair_seam(image, mask, alpha, line_mask)
    assert np.abs(repaired_alpha - untiled_alpha).max() < 2e-3
    assert (colors[~line_mask] == image[~line_mask]).all()
    assert (repaired_alpha[~line_mask] == alpha[~line_mask]).all()
    assert (repairer.inpaint_seam(image, mask, line_mask)[~line_mask] == image[~line_mask]).all()
    assert (repaired_alpha != alpha).any() == line_mask.any()


def test_tiles_depend_on_contour_and_not_on_image_size():
    def list_tiles(side):
        mask = np.asarray(create_disk_mask((side, side), (150, 150), 100)) > 0
        line_mask = compute_line_mask(np.zeros((side, side, 3), np.uint8), mask, 6)
        return list(compute_tiles(line_mask, 96))

    assert list_tiles(400) == list_tiles(3000)


def test_inpaint_seam_ignores_pixels_on_line_mask(repairer):
    image = np.array(create_noise_image(90, 90))
    mask = np.asarray(create_disk_mask((90, 90), (45, 45), 25)) > 0
    line_mask = compute_line_mask(image, mask, 4)
    inverted_on_line = np.where(line_mask[..., None], 255 - image, image)
    expected = repairer.inpaint_seam(image, mask, line_mask)
    assert (repairer.inpaint_seam(inverted_on_line, mask, line_mask) == expected).all()


@pytest.fixture(scope="module")
def measure_edge_psnr(paste_only_pipeline):
    """Move a heron between backgrounds with a perturbed mask. Return the edge band's PSNR in dB."""
    heron = Image.open(HERON_PATH).resize((600, 460))
    source_background, scene = (
        Image.open(path).resize(heron.size).convert("RGBA") for path in (MARSH_PATH, DOG_PATH)
    )
    expected = np.asarray(Image.alpha_composite(scene, heron).convert("RGB"))
    subject = Image.alpha_composite(source_background, heron)
    true_alpha = np.asarray(heron)[..., 3] / np.float32(255)
    mask = Image.fromarray(perturb_mask(true_alpha, 1.5, np.random.default_rng(0)))
    true_mask = (true_alpha > 0.5).view(np.uint8)
    band = cv2.morphologyEx(true_mask, cv2.MORPH_GRADIENT, np.ones((17, 17))) > 0

    def measure_psnr(**settings):
        result = paste_only_pipeline.compose(
            scene, subject, subject_mask=mask, in_place=True, shadow=False, **settings
        )
        equals_scene = convert_to_int_array(result.image) == convert_to_int_array(scene)[..., :3]
        assert equals_scene[convert_to_int_array(result.changed) == 0].all()
        return compute_psnr(np.asarray(result.image), expected, band)

    return measure_psnr


def test_matting_and_seam_repair_exceed_baseline_edge_psnr(measure_edge_psnr):
    hard_psnr, default_psnr = measure_edge_psnr(blend="hard"), measure_edge_psnr()
    assert measure_edge_psnr(matting=False) == hard_psnr
    repair_psnr = measure_edge_psnr(matting=False, line_mask=True)
    assert repair_psnr > max(hard_psnr + 2, measure_edge_psnr(blend="feather"))
    assert default_psnr > hard_psnr + 2
    blends = "feather", "laplacian", "poisson", "blind"
    baseline_psnrs = [measure_edge_psnr(blend=blend) for blend in blends]
    assert len({hard_psnr, *baseline_psnrs}) == 5 and max(baseline_psnrs) < default_psnr


@pytest.mark.xfail(
    strict=True,
    raises=AssertionError,
    reason="The line mask lowers the edge PSNR by 0.09 dB, from 25.69 to 25.60.",
)
def test_line_mask_does_not_lower_default_edge_psnr(measure_edge_psnr):
    assert measure_edge_psnr(line_mask=True) >= measure_edge_psnr()


def test_line_mask_edge_psnr_loss_does_not_regress(measure_edge_psnr):
    """A regression guard, in dB. The requirement is a loss of 0, which the test above asserts."""
    assert measure_edge_psnr(line_mask=True) > measure_edge_psnr() - 0.3


@pytest.mark.parametrize(
    "pose", [{}, {"flip": True}, {"rotate": 40}, {"rotate": -90, "flip": True}]
)
def test_line_mask_layer_aligns_with_posed_subject_edge(paste_only_pipeline, pose):
    mask = Image.open(PENGUIN_PATH).getchannel("A").resize((380, 511))
    settings = {"subject_mask": mask, "box": (60, 20, 330, 280), "matting": False, **pose}
    result = paste_only_pipeline.compose(
        create_solid_image("gray"), create_solid_image("red", mask.size), line_mask=True, **settings
    )
    line_mask, subject_mask = (
        layer.crop_alpha(result.scene.bounds) > 0.4
        for layer in (result.line_mask_layer, result.pasted_layer)
    )
    edge = cv2.morphologyEx(subject_mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2)))
    assert line_mask[edge > 0].mean() > 0.85
    assert cv2.dilate(edge, np.ones((7, 7)))[line_mask].mean() > 0.98
    assert "seam.safetensors@" in result.weights


def test_full_mask_copies_subject_and_empty_mask_raises_input_error(paste_only_pipeline):
    scene, subject = create_solid_image("gray"), create_noise_image(400, 300)
    settings = {"in_place": True, "line_mask": True}
    result = paste_only_pipeline.compose(
        scene, subject, subject_mask=create_solid_image("white"), **settings
    )
    assert result.line_mask_layer is None and result.image.tobytes() == subject.tobytes()
    with pytest.raises(InputError, match="empty"):
        paste_only_pipeline.compose(
            scene, subject, subject_mask=create_solid_image("black"), **settings
        )
