"""The example gallery with the real Stable Diffusion 1.5 weights, a download of about 7 GB."""

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download

from phd_demo import Pipeline
from phd_demo.engines.settings import SD15_REPOSITORY
from phd_demo.formats.example_manifest import read_examples
from phd_demo.research.evaluation.metrics import compute_psnr, compute_ssim

pytestmark = pytest.mark.real_weights

# Without a GPU, run only a subset that takes a few minutes.
EXAMPLES = read_examples()[: None if torch.cuda.is_available() else 1]
PRESETS = ["fast", "quality"] if torch.cuda.is_available() else ["fast"]


@pytest.fixture(scope="module")
def sd15_pipeline():
    try:
        hf_hub_download(SD15_REPOSITORY, "model_index.json")
    except Exception as error:
        pytest.skip(f"{SD15_REPOSITORY} cannot be downloaded here ({type(error).__name__}).")
    return Pipeline(engine="sd15")


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_compose_preserves_subject_structure_and_background_color(sd15_pipeline, example, preset):
    images = example.scene, example.subject
    result = sd15_pipeline.compose(*images, preset=preset, **example.settings)
    compact_result = sd15_pipeline.using("compact").compose(*images, **example.settings)
    actual, reference = np.asarray(result.image), np.asarray(compact_result.image)
    alpha = result.pasted_layer.crop_alpha(result.scene.bounds)
    changed_background = (np.asarray(result.changed) > 0) & (alpha == 0)
    assert compute_ssim(actual, reference, alpha == 1) > 0.8
    assert 15 < compute_psnr(actual, reference, changed_background) < 50
    color_shift = actual[changed_background].mean(0) - reference[changed_background].mean(0)
    assert np.abs(color_shift).max() < 15


def test_generated_scene_brightness_follows_prompt(sd15_pipeline):
    def measure_top_brightness(prompt):
        result = sd15_pipeline.generate(EXAMPLES[0].subject, prompt=prompt, preset="fast")
        return np.asarray(result.image)[:150].mean()

    snow_brightness = measure_top_brightness("a field of bright white snow")
    assert snow_brightness > measure_top_brightness("a dark cave at night") + 30
