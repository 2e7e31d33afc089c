import json
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel, CLIPProcessor, CLIPTokenizer

from phd_demo.cli.main import main
from phd_demo.research.evaluation import perceptual_metrics
from phd_demo.research.evaluation.metrics import (
    compute_background_change,
    compute_fmse,
    compute_iou,
    compute_psnr,
    compute_ssim,
)
from phd_demo.research.evaluation.perceptual_metrics import (
    MetricUnavailableError,
    compute_cosine_score,
    compute_fid,
)
from phd_demo.research.evaluation.runner import summarize_values
from tests.sample_images import (
    create_noise_image,
    create_rectangle_mask,
    create_solid_image,
    create_two_color_cutout,
)

LEFT_HALF_MASK = np.arange(20)[None].repeat(20, 0) < 10


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_image(image, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def run_evaluate_command(*arguments):
    main(["evaluate", "set", "--engine", "none", *map(str, arguments)])
    return json.loads(Path("evaluation.json").read_text())["sets"]


def test_metrics_match_analytic_values():
    ground_truth, full_mask = np.full((20, 20, 3), 100, np.uint8), np.ones_like(LEFT_HALF_MASK)
    image = ground_truth + 10 * LEFT_HALF_MASK[..., None].astype(np.uint8)
    assert compute_fmse(image, ground_truth, LEFT_HALF_MASK) == 100
    assert compute_fmse(image, ground_truth, full_mask) == 50
    assert compute_psnr(image, ground_truth, LEFT_HALF_MASK) == pytest.approx(28.13, abs=0.01)
    ssim = compute_ssim(ground_truth + 10, ground_truth, full_mask)
    assert ssim == pytest.approx(22006.5 / 22106.5, abs=1e-5)
    assert compute_iou(LEFT_HALF_MASK, LEFT_HALF_MASK.T) == pytest.approx(1 / 3)
    assert compute_background_change(image, ground_truth, LEFT_HALF_MASK) == 0
    assert compute_background_change(image, ground_truth, LEFT_HALF_MASK.T) == 50
    one_level_off = ground_truth.copy()
    one_level_off[0, -1, 2] += 1  # one channel of one of the 200 background pixels
    assert compute_background_change(one_level_off, ground_truth, LEFT_HALF_MASK) == 0.5
    assert compute_cosine_score(torch.tensor([1.0, 0]), torch.tensor([3.0, 4])) == pytest.approx(60)
    assert summarize_values([1, 2, 3])["interval"] == pytest.approx([-0.484, 4.484], abs=1e-3)


def test_fid_of_a_translation_is_its_squared_norm_and_needs_enough_samples():
    features = torch.randn(2000, 4, generator=torch.Generator().manual_seed(0))
    assert compute_fid(list(features + 1.5), list(features)) == pytest.approx(9, abs=1e-3)
    with pytest.raises(MetricUnavailableError, match="too few"):
        compute_fid(list(features[:50]), list(features))


def test_iharmony4_cases_are_filtered_by_the_test_list(capsys):
    save_image(create_solid_image((100,) * 3), "set/HCOCO/real_images/c1.png")
    save_image(create_rectangle_mask((400, 300), (0, 0, 200, 300)), "set/HCOCO/masks/c1_7.png")
    for index, level in enumerate((110, 120, 250)):
        composite = create_solid_image((level,) * 3)
        save_image(composite, f"set/HCOCO/composite_images/c1_7_{index}.png")
    Path("set/HCOCO/HCOCO_test.txt").write_text("c1_7_0.jpg\ncomposite_images/c1_7_1.jpg\n")
    (report,) = run_evaluate_command()
    summary = report["metrics"]["fMSE"]["plain paste"]
    assert summary | {"interval": 0} == {"mean": 250, "interval": 0, "n": 2}
    assert report["metrics"]["fMSE over the paste's"]["result"]["mean"] == 1
    assert "HCOCO (light)" in capsys.readouterr().out


@pytest.fixture
def cocoee_dataset():
    for index in range(3):
        save_image(create_noise_image(96, 96, index), f"set/GT_3500/{index:012}_GT.png")
        reference = create_two_color_cutout((60, 20 + 9 * index))
        save_image(reference, f"set/Ref_3500/{index:012}_ref.png")
        mask = create_rectangle_mask((96, 96), (20, 20, 80, 70))
        save_image(mask, f"set/Mask_bbox_3500/{index:012}_mask.png")


def test_unavailable_metrics_report_the_reason(cocoee_dataset, capsys):
    Path("no-clip").mkdir()
    metrics = run_evaluate_command("--clip", "no-clip")[0]["metrics"]
    for name in ("CLIP_I", "CLIP_T", "FID, scenes", "FID, references", "FID, COCO"):
        assert metrics[name] == {"not measured": "no-clip could not be loaded"}
    assert 0 < metrics["DINOv2 likeness"]["result"]["mean"] < 100
    assert metrics["Background changed, %"]["plain paste"]["mean"] == 0
    assert "not measured" in capsys.readouterr().out


def test_background_change_counts_shadow_pixels_outside_the_bounding_box(paste_only_pipeline):
    scene, reference = create_solid_image((100, 150, 200), (200, 160)), create_two_color_cutout()
    left, top, right, bottom = box = 50, 60, 150, 110
    mask = create_rectangle_mask(scene.size, box)
    # The gap is inside the mask's bounding box, so it is not background.
    mask.paste(0, (90, top, 110, bottom - 5))
    for role, image in {"scene": scene, "reference": reference, "mask": mask}.items():
        save_image(image, f"set/a_{role}.png")
    result = paste_only_pipeline.compose(scene, reference, region=mask)
    is_changed = (np.asarray(result.image) != np.asarray(scene)).any(axis=2)
    shadow_pixel_count = is_changed.sum() - is_changed[top:bottom, left:right].sum()
    background_pixel_count = 200 * 160 - 100 * 50
    assert shadow_pixel_count > 100

    Path("no-clip").mkdir()
    (report,) = run_evaluate_command("--clip", "no-clip")
    change = report["metrics"]["Background changed, %"]
    expected_percentage = 100 * shadow_pixel_count / background_pixel_count
    assert change["result"]["mean"] == pytest.approx(expected_percentage)
    assert change["plain paste"]["mean"] == 0


def test_clip_scores_and_fids_run_on_a_tiny_clip_model(cocoee_dataset, tiny_models, monkeypatch):
    tokenizer = CLIPTokenizer.from_pretrained(Path(tiny_models["model"], "tokenizer"))
    encoder_config = {
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    config = CLIPConfig(text_config=encoder_config, vision_config=encoder_config, projection_dim=2)
    CLIPModel(config).save_pretrained("clip")
    CLIPProcessor(CLIPImageProcessor(), tokenizer).save_pretrained("clip")
    Path("set/captions").mkdir()
    Path("set/captions/000000000000.txt").write_text("a flag")
    metrics = run_evaluate_command("--clip", "clip")[0]["metrics"]
    assert "too few" in metrics["FID, scenes"]["not measured"]

    monkeypatch.setattr(perceptual_metrics, "MIN_FID_SAMPLE_COUNT", 3)
    metrics = run_evaluate_command("--clip", "clip", "--coco", "set/GT_3500")[0]["metrics"]
    assert (metrics["CLIP_I"]["result"]["n"], metrics["CLIP_T"]["result"]["n"]) == (3, 1)
    expected_fid = metrics["FID, scenes"]["result"]["mean"]
    assert metrics["FID, COCO"]["result"]["mean"] == pytest.approx(expected_fid)


def test_flat_layout_yields_several_kinds_and_reports_skipped_cases():
    for name in ("a_composite", "a_real", "b_composite", "b_real", "c_composite", "c_real"):
        save_image(create_solid_image("gray"), f"set/{name}.png")
    for name in ("a_mask", "b_object_mask", "b_shadow_mask"):
        save_image(create_rectangle_mask((400, 300), (180, 100, 220, 220)), f"set/{name}.png")
    save_image(create_solid_image("black"), "set/c_mask.png")
    harmonization_report, shadow_report = run_evaluate_command()
    assert harmonization_report["metrics"]["MSE"]["result"]["n"] == 1
    assert list(harmonization_report["skipped"]) == ["c_composite.png"]
    shadow_mse = shadow_report["metrics"]["MSE"]
    assert shadow_mse["result"]["mean"] > shadow_mse["plain paste"]["mean"] == 0
