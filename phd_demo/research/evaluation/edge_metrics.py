"""Scores of each edge method, on an image with a ground-truth alpha matte."""

from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from phd_demo.engines.table import PASTE_ENGINE
from phd_demo.formats.example_manifest import read_examples
from phd_demo.imaging.arrays import RGB, Mask, compute_edge_band, convert_to_float32, get_array_size
from phd_demo.imaging.geometry import Box
from phd_demo.pipeline import Pipeline
from phd_demo.qa.comparison import EDGE_METHODS
from phd_demo.research.evaluation.baselines import alpha_composite, composite_with_pymatting
from phd_demo.research.evaluation.dataset_discovery import CaseFiles
from phd_demo.research.evaluation.metrics import (
    PASTE_COLUMN,
    RESULT_COLUMN,
    Scores,
    compute_psnr,
    compute_ssim,
)
from phd_demo.research.mask_perturbation import perturb_mask

_BAND_RADIUS_PIXELS = 8  # on each side of the true contour
_TRIMAP_RADII_PIXELS = 3, 6, 10
_BASELINE_METHOD, _DEFAULT_METHOD = "Hard cut", "Matting"  # keys of EDGE_METHODS


def compute_edge_scores(
    pipeline: Pipeline, files: CaseFiles, case_index: int, rng: Generator, include_baselines: bool
) -> Scores:
    """Composite the image in place onto the gallery scene that `case_index` selects.

    Each method is scored twice: with the segmenter's mask, and with a perturbed true mask.
    """
    image, examples = pipeline.load_image(files["image"], "photo").pixels, read_examples()
    true_alpha = convert_to_float32(pipeline.load_image(files["alpha"], "matte").pixels[..., 0])
    scene_path = examples[case_index % len(examples)].scene
    scene = ImageOps.fit(Image.open(scene_path), get_array_size(image))
    true_box = Box.from_mask(true_alpha > 0.5)
    cutout = pipeline.cutout(files["image"], subject_box=true_box, matting=False)
    masks = {
        "Cutter's masks": np.asarray(cutout.image)[..., 3] > 127,
        "Warped masks": perturb_mask(true_alpha, 1.5, rng),
    }
    ground_truth = alpha_composite(image, true_alpha, np.asarray(scene))
    band, scores = compute_edge_band(true_alpha > 0.5, _BAND_RADIUS_PIXELS), {}
    for mask_label, mask in masks.items():
        composites = _composite_with_each_method(pipeline, image, mask, scene, include_baselines)
        for (metric, column), score in _compute_band_scores(composites, ground_truth, band).items():
            scores[f"{mask_label}: {metric}", column] = score
    return scores


def _composite_with_each_method(
    pipeline: Pipeline, image: RGB, mask: Mask, scene: Image.Image, include_baselines: bool
) -> dict[str, RGB]:
    paste_pipeline, composites = pipeline.using(PASTE_ENGINE.name), {}
    for method in EDGE_METHODS if include_baselines else (_BASELINE_METHOD, _DEFAULT_METHOD):
        settings: dict[str, Any] = {"in_place": True, "shadow": False, **EDGE_METHODS[method]}
        result = paste_pipeline.compose(
            scene, Image.fromarray(image), subject_mask=Image.fromarray(mask), **settings
        )
        composites[method] = np.asarray(result.image)
    for radius in _TRIMAP_RADII_PIXELS if include_baselines else ():
        composite = composite_with_pymatting(image, mask, np.asarray(scene), radius)
        composites[f"pymatting, {radius} px"] = composite
    return composites


def _compute_band_scores(composites: dict[str, RGB], ground_truth: RGB, band: Mask) -> Scores:
    """Return PSNR and SSIM within `band`, and each method's gain over the hard cut."""
    scores = {}
    for metric, compute_metric in (("PSNR", compute_psnr), ("SSIM", compute_ssim)):
        values = {
            method: compute_metric(composite, ground_truth, band)
            for method, composite in composites.items()
        }
        baseline_value = scores[f"band {metric}", PASTE_COLUMN] = values.pop(_BASELINE_METHOD)
        scores[f"band {metric}", RESULT_COLUMN] = values[_DEFAULT_METHOD]
        for method, value in values.items():
            scores[f"{metric} gain, {method}", RESULT_COLUMN] = value - baseline_value
    return scores
