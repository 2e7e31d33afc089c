"""Relighting by the compact engine."""

import numpy as np
import pytest
from PIL import Image

from phd_demo.research.evaluation.metrics import compute_fmse
from tests.sample_images import (
    DOG_PATH,
    NIGHT_PATH,
    PENGUIN_PATH,
    convert_to_int_array,
    get_cutout_alpha,
)

RGB_GAINS = {"dark": (0.4, 0.4, 0.45), "blue": (0.7, 0.95, 1.5), "bright": (1.6, 1.6, 1.5)}


@pytest.fixture(scope="module")
def ground_truth():
    return np.asarray(Image.open(DOG_PATH))


@pytest.fixture(scope="module")
def subject_mask(pipeline):
    return get_cutout_alpha(pipeline.cutout(DOG_PATH)) > 0.5


@pytest.fixture(scope="module", params=RGB_GAINS)
def composite(request, ground_truth, subject_mask):
    """`ground_truth` with per-channel gains applied to the subject."""
    perturbed = (ground_truth * RGB_GAINS[request.param]).clip(0, 255)
    return np.where(subject_mask[..., None], perturbed, ground_truth).astype(np.uint8)


@pytest.fixture(scope="module")
def harmonized(pipeline, composite, subject_mask):
    result = pipeline.harmonize(Image.fromarray(composite), Image.fromarray(subject_mask))
    return np.asarray(result.image)


@pytest.fixture
def fmse_ratio(harmonized, composite, ground_truth, subject_mask):
    """The foreground MSE after harmonization, over that before it."""
    harmonized_fmse = compute_fmse(harmonized, ground_truth, subject_mask)
    return harmonized_fmse / compute_fmse(composite, ground_truth, subject_mask)


def test_harmonize_meets_fmse_ratio_target(fmse_ratio):
    assert fmse_ratio < 0.55


def test_harmonize_preserves_pixels_outside_mask(harmonized, ground_truth, subject_mask):
    assert (harmonized[~subject_mask] == ground_truth[~subject_mask]).all()


def test_strength_interpolates_between_paste_and_relit_result(pipeline, paste_only_pipeline):
    settings = {"box": (100, 520, 300, 740), "shadow": False}
    images = [
        pipeline.compose(NIGHT_PATH, PENGUIN_PATH, strength=strength, **settings).image
        for strength in (0, 0.5, 1)
    ]
    assert images[0] == paste_only_pipeline.compose(NIGHT_PATH, PENGUIN_PATH, **settings).image
    levels = [convert_to_int_array(image)[620:660, 200:225].mean() for image in images]
    assert levels[2] < levels[0] - 20
    assert levels[1] == pytest.approx((levels[0] + levels[2]) / 2, abs=2)
