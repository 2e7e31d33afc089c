import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageDraw

from phd_demo import InputError, ModelError, Pipeline
from phd_demo.imaging.arrays import resize_array
from phd_demo.research.evaluation.metrics import compute_iou
from phd_demo.runtime.hub_models import DINOV2, SAM, SAM2, HubModel
from phd_demo.runtime.progress import listen_to_progress
from phd_demo.subject.mask_postprocessing import remove_islands_and_holes
from phd_demo.subject.segmentation.protocol import SegmentationPrompt
from tests.sample_images import (
    DOG_PATH,
    HERON_PATH,
    MARSH_PATH,
    PENGUIN_PATH,
    convert_to_int_array,
    create_disk_mask,
    create_soft_disk,
    create_solid_image,
    create_two_color_cutout,
    get_cutout_alpha,
)

PENGUIN_POINT, HERON_POINT = (250, 330), (700, 330)
HERON_BOX = 530, 110, 970, 450
SAM2_AND_SALIENCY_NETWORKS = [SAM2.repository, DINOV2.repository, "finder.safetensors"]


@pytest.fixture(scope="module")
def bird_scene():
    """An image of two birds, the penguin's mask and the heron's mask."""
    image, masks = Image.open(MARSH_PATH).convert("RGBA"), []
    for path, size, corner in (
        (PENGUIN_PATH, (305, 410), (80, 120)),
        (HERON_PATH, (420, 323), (540, 120)),
    ):
        layer = Image.new("RGBA", image.size)
        layer.paste(Image.open(path).resize(size), corner)
        image.alpha_composite(layer)
        masks.append(np.asarray(layer)[..., 3] > 127)
    return image.convert("RGB"), *masks


def get_cutout_mask(cutout):
    return get_cutout_alpha(cutout) > 0.5


def test_cutout_without_prompt_selects_main_subject(pipeline):
    alpha = get_cutout_alpha(pipeline.cutout(DOG_PATH))
    assert alpha.shape == (768, 1024)
    assert alpha[330, 520] == alpha[170, 830] == 1  # the dog's back and head
    assert alpha[60, 200] == alpha[640, 480] == 0  # the grass, also between the legs


def test_points_and_boxes_select_add_and_exclude_objects(pipeline, bird_scene):
    image, penguin, heron = bird_scene

    def extract_alpha(**selection):
        return get_cutout_alpha(pipeline.cutout(image, **selection)) > 0.5

    assert compute_iou(extract_alpha(subject_point=PENGUIN_POINT), penguin) > 0.9
    assert compute_iou(extract_alpha(subject_box=HERON_BOX), heron) > 0.85
    assert (
        compute_iou(extract_alpha(subject_point=[PENGUIN_POINT, HERON_POINT]), penguin | heron)
        > 0.85
    )
    assert compute_iou(extract_alpha(exclude_point=HERON_POINT), penguin) > 0.85


def test_embedding_cache_is_keyed_by_image_content(pipeline, tmp_path):
    pipeline.cutout(DOG_PATH)
    (copy_path := tmp_path / "copy.jpg").write_bytes(DOG_PATH.read_bytes())
    messages = []
    with listen_to_progress(messages.append):
        pipeline.cutout(copy_path, subject_point=(500, 331))
        pipeline.compose(MARSH_PATH, copy_path, box=(0, 0, 300, 300))
    assert "Choosing the subject" in messages
    assert "Looking at the subject's image" not in messages


def test_modified_file_is_decoded_again(paste_only_pipeline, tmp_path):
    for color in ("red", "blue"):
        create_solid_image(color).save(tmp_path / "scene.bmp")
        result = paste_only_pipeline.compose(tmp_path / "scene.bmp", create_two_color_cutout())
        assert result.image.getpixel((0, 0)) == create_solid_image(color).getpixel((0, 0))


def test_alpha_channel_or_subject_mask_does_not_load_segmenter(monkeypatch):
    monkeypatch.setattr(
        "phd_demo.subject.model_registry.SubjectModelRegistry.get_segmenter",
        lambda *_: pytest.fail("The segmenter was loaded."),
    )
    assert Pipeline().cutout(create_two_color_cutout()).box == (10, 10, 90, 50)
    mask = create_disk_mask((400, 300), (200, 150), 50)
    cutout = Pipeline().cutout(create_solid_image("red"), subject_mask=mask)
    assert compute_iou(get_cutout_mask(cutout), convert_to_int_array(mask) > 0) > 0.97


def test_postprocessing_removes_islands_and_small_holes_and_keeps_large_holes():
    probability_map = np.zeros((400, 400), np.float32)
    probability_map[50:350, 50:350] = 1
    probability_map[5:9, 5:9] = 1  # an island
    probability_map[100:103, 100:103] = 0  # a small hole
    probability_map[200:230, 290:320] = 0  # a large hole
    cleaned = remove_islands_and_holes(probability_map, SegmentationPrompt())
    assert (cleaned[6, 6], cleaned[101, 101], cleaned[215, 305]) == (0, 1, 0)


@pytest.mark.parametrize("scale", [1, 8])
def test_matting_halves_alpha_error_and_background_spill(paste_only_pipeline, scale):
    image, true_alpha = create_soft_disk(scale)
    scene = create_solid_image("black", image.size)
    oversized_mask = create_disk_mask(image.size, (150 * scale,) * 2, 91 * scale)

    def measure_error_and_spill(matting):
        settings = {"subject_mask": oversized_mask, "matting": matting}
        result = paste_only_pipeline.compose(scene, image, in_place=True, shadow=False, **settings)
        alpha = get_cutout_alpha(paste_only_pipeline.cutout(image, **settings))
        return np.abs(alpha - true_alpha).sum(), convert_to_int_array(result.image)[..., 1].max()

    matted_error, matted_spill = measure_error_and_spill(matting=True)
    hard_error, hard_spill = measure_error_and_spill(matting=False)
    assert matted_error < hard_error / 2
    assert matted_spill < hard_spill / 2


def test_transparent_cutout_pixels_have_zero_rgb(pipeline):
    rgba = convert_to_int_array(pipeline.cutout(DOG_PATH).image)
    assert not rgba[rgba[..., 3] == 0].any()


def test_blank_image_raises_input_error(pipeline):
    with pytest.raises(InputError, match="Nothing was found"):
        pipeline.cutout(create_solid_image("white"))


def test_original_sam_segments_with_pretrained_weights(bird_scene):
    image, penguin_mask, heron_mask = bird_scene
    pipeline = Pipeline(cutter="sam")
    point_cutout = pipeline.cutout(image, subject_point=PENGUIN_POINT)
    assert compute_iou(get_cutout_mask(point_cutout), penguin_mask) > 0.85
    box_cutout = pipeline.cutout(image, subject_box=HERON_BOX)
    assert compute_iou(get_cutout_mask(box_cutout), heron_mask) > 0.8
    weights = pipeline.cutout(image, subject_point=PENGUIN_POINT).weights
    assert weights.startswith(f"{SAM.resolve_revision().identifier} + {DINOV2.repository}@")


def test_u2net_runs_through_rembg(monkeypatch, tmp_path):
    """A stub model with U²-Net's input and seven outputs returns brightness as saliency."""
    from onnx import TensorProto, helper, save

    def describe_tensor(name, channels):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, channels, 320, 320])

    output_names = [f"side{index}" for index in range(7)]
    nodes = [helper.make_node("ReduceMean", ["input.1"], [name], axes=[1]) for name in output_names]
    outputs = [describe_tensor(name, 1) for name in output_names]
    graph = helper.make_graph(nodes, "u2net", [describe_tensor("input.1", 3)], outputs)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    save(model, tmp_path / "u2net.onnx")
    monkeypatch.setenv("U2NET_HOME", str(tmp_path))
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # rembg imports pymatting, which would compile
    image = create_disk_mask((400, 300), (100, 150), 60)
    ImageDraw.Draw(image).circle((300, 150), 50, fill=255)

    pipeline = Pipeline(cutter="u2net")
    alpha = get_cutout_alpha(pipeline.cutout(image))
    right_disk_alpha = get_cutout_alpha(pipeline.cutout(image, subject_point=(300, 150)))

    assert (alpha[150, 100], alpha[150, 200], alpha[150, 300]) == (1, 0, 1)
    assert (right_disk_alpha[150, 100], right_disk_alpha[150, 300]) == (0, 1)
    digest = hashlib.sha256((tmp_path / "u2net.onnx").read_bytes()).hexdigest()
    assert pipeline.cutout(image, matting=False).weights == f"u2net.onnx@{digest[:12]}"


def list_network_names(weights):
    return [re.fullmatch("(.+)@[0-9a-f]{12}", name)[1] for name in weights.split(" + ")]


def test_recipe_identifies_segmenter_and_saliency_weights(pipeline):
    weights = pipeline.compose(MARSH_PATH, DOG_PATH).recipe.weights
    expected = ["compact.safetensors", *SAM2_AND_SALIENCY_NETWORKS, "matte.safetensors"]
    assert list_network_names(weights) == expected
    assert SAM2.resolve_revision().identifier in weights


def test_saliency_model_is_loaded_and_recorded_only_if_prompt_needs_it(monkeypatch):
    pipeline, settings = Pipeline(), {"subject_box": (150, 80, 950, 700), "matting": False}
    with monkeypatch.context() as patch:
        patch.setattr(
            "phd_demo.subject.segmentation.saliency.SaliencyPredictor",
            lambda **_: pytest.fail("The saliency model was loaded."),
        )
        box_cutout = pipeline.cutout(DOG_PATH, **settings)
        assert list_network_names(box_cutout.weights) == [SAM2.repository]
    corrected = pipeline.cutout(DOG_PATH, exclude_point=(830, 170), **settings)
    assert list_network_names(corrected.weights) == SAM2_AND_SALIENCY_NETWORKS
    uncorrected = pipeline.cutout(DOG_PATH, subject_point=(520, 330), **settings)
    assert list_network_names(uncorrected.weights) == [SAM2.repository]


def test_result_identifies_weights_used_only_for_occluders(paste_only_pipeline):
    result = paste_only_pipeline.compose(DOG_PATH, PENGUIN_PATH, in_front=[(520, 330), (521, 331)])
    names = list_network_names(result.weights.removeprefix("none + "))
    assert names == [*SAM2_AND_SALIENCY_NETWORKS, "matte.safetensors"]


def test_failed_download_raises_model_error_with_remedy(monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("phd_demo.runtime.hub_models.hf_hub_download", raise_connection_error)
    with pytest.raises(ModelError, match=r"check the connection.*hf download none/such"):
        HubModel("A model", "none/such").load_with(str)


def test_download_reports_progress_from_worker_thread(monkeypatch):
    def download_in_thread(repository, name, revision, tqdm_class):
        with ThreadPoolExecutor() as executor:
            executor.submit(tqdm_class(total=200).update, 50).result()
        return name

    monkeypatch.setattr("phd_demo.runtime.hub_models.hf_hub_download", download_in_thread)
    messages = []
    with listen_to_progress(messages.append):
        HubModel("A model", "none/such").load_with(str)
    assert "Downloading A model: 25%" in messages


def test_candidate_masks_differ_and_are_selectable_by_index(pipeline):
    head_selection = {"subject_point": (830, 170)}
    masks = pipeline.candidates(DOG_PATH, **head_selection)
    assert len(masks) > 1 and masks[1].mean() < masks[0].mean() / 2
    head_alpha = get_cutout_alpha(pipeline.cutout(DOG_PATH, candidate=1, **head_selection))
    assert head_alpha[170, 830] == 1 and head_alpha[330, 520] == 0


def test_coarse_mask_approximates_final_mask(pipeline):
    coarse_mask = resize_array(pipeline.estimate_coarse_mask(DOG_PATH), (64, 64)) > 0.5
    final_mask = resize_array(pipeline.segment_subject(DOG_PATH), (64, 64)) > 0.5
    assert compute_iou(coarse_mask, final_mask) > 0.8


def test_mend_strokes_add_to_and_erase_from_mask(pipeline):
    alpha = get_cutout_alpha(pipeline.cutout(DOG_PATH, mend=["40,100,80,300,80", (-40, 520, 330)]))
    assert (alpha[80, 200], alpha[330, 520], alpha[170, 830]) == (1, 0, 1)
    partly_erased = pipeline.cutout(create_two_color_cutout(), mend=(-30, 90, 30))
    assert partly_erased.image.getpixel((80, 30))[3] == 0
    with pytest.raises(InputError, match="erase the whole subject"):
        pipeline.cutout(create_two_color_cutout(), mend=(-300, 50, 30))


def test_segmentation_is_independent_of_earlier_prompts(bird_scene):
    image, results = bird_scene[0], []
    for earlier_selections in ([], [{"subject_box": (0, 0, 500, 570)}]):
        pipeline = Pipeline()
        for selection in [*earlier_selections, {"subject_box": (70, 110, 400, 540)}]:
            probability_map = pipeline.segment_subject(image, **selection)
        results.append(probability_map)
    assert np.array_equal(*results)
