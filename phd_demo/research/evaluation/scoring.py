"""The metrics of each DatasetKind. Metric names are stored keys of evaluation.json."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
from torch import Tensor

from phd_demo.composition import JobType
from phd_demo.errors import InputError
from phd_demo.imaging.arrays import LUMA_WEIGHTS, RGB, Mask, get_array_size
from phd_demo.imaging.decoding import IMAGE_SUFFIXES, convert_to_mask
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import flatten_layers
from phd_demo.pipeline import Pipeline
from phd_demo.research.evaluation.baselines import BaselineSam
from phd_demo.research.evaluation.dataset_discovery import CaseFiles, DatasetKind
from phd_demo.research.evaluation.edge_metrics import compute_edge_scores
from phd_demo.research.evaluation.metrics import (
    PASTE_COLUMN,
    RESULT_COLUMN,
    Scores,
    compute_background_change,
    compute_fmse,
    compute_iou,
    compute_psnr,
    compute_ssim,
)
from phd_demo.research.evaluation.perceptual_metrics import (
    FeatureExtractors,
    MetricUnavailableError,
    compute_cosine_score,
    compute_fid,
)
from phd_demo.research.evaluation.settings import EvaluationSettings
from phd_demo.result import CompositeResult

FMSE_METRIC = "fMSE"
_BACKGROUND_METRIC = "Background changed, %"
_DINO_METRIC = "DINOv2 likeness"
_CLIP_IMAGE_METRIC, _CLIP_TEXT_METRIC = "CLIP_I", "CLIP_T"
_SHADOW_LUMA_RATIO = 0.85  # a pixel is in shadow below this fraction of its original luma


class Scorer:
    """Scores one dataset. `unavailable_metrics` maps each skipped metric's name to the reason."""

    def __init__(
        self, pipeline: Pipeline, extractors: FeatureExtractors, settings: EvaluationSettings
    ) -> None:
        self._pipeline, self._extractors, self._settings = pipeline, extractors, settings
        self._clip_features = defaultdict[str, list[Tensor]](list)  # by image set, for the FIDs
        self._matting_case_indices = count()
        self._rng = np.random.default_rng(0)
        self.unavailable_metrics: dict[str, str] = {}

    def score_case(self, kind: DatasetKind, files: CaseFiles) -> Scores:
        handlers: dict[DatasetKind, Callable[[CaseFiles], Scores]] = {
            DatasetKind.SHADOW: self._score_shadow,
            DatasetKind.HARMONIZATION: self._score_harmonization,
            DatasetKind.UNPAIRED_HARMONIZATION: self._score_unpaired_harmonization,
            DatasetKind.INSERTION: self._score_insertion,
            DatasetKind.MATTING: self._score_matting,
            DatasetKind.SEGMENTATION: self._score_segmentation,
        }
        return handlers[kind](files)

    def score_dataset(self, kind: DatasetKind) -> Scores:
        """Return the metrics that are defined over a whole dataset. Call it after `score_case`."""
        handlers = {DatasetKind.INSERTION: self._compute_fids}
        return handlers[kind]() if kind in handlers else {}

    def _load_pixels(self, path: Path) -> RGB:
        return self._pipeline.load_image(path, "picture").pixels

    def _load_mask(self, path: Path, image: RGB) -> Mask:
        """Return a binary mask of the size of `image`."""
        mask_image = self._pipeline.load_image(path, "mask")
        return convert_to_mask(mask_image, "mask", get_array_size(image), "photo") > 0.5

    @contextmanager
    def _skip_if_unavailable(self, *metric_names: str) -> Iterator[None]:
        try:
            yield
        except MetricUnavailableError as error:
            self.unavailable_metrics |= dict.fromkeys(metric_names, str(error))

    def _score_harmonization(self, files: CaseFiles) -> Scores:
        composite = self._load_pixels(files["composite"])
        ground_truth = self._load_pixels(files["real"])
        if composite.shape != ground_truth.shape:
            raise InputError(f"{files['real'].name} is not the size of its composite; resize it.")
        foreground = self._load_mask(files["mask"], ground_truth)
        full_mask = np.ones_like(foreground)
        result, harmonized_ground_truth = (
            _flatten_result(self._pipeline.harmonize(files[role], files["mask"]))
            for role in ("composite", "real")
        )
        scores = {}
        for column, image in ((PASTE_COLUMN, composite), (RESULT_COLUMN, result)):
            scores["MSE", column] = compute_fmse(image, ground_truth, full_mask)
            scores[FMSE_METRIC, column] = compute_fmse(image, ground_truth, foreground)
            scores["PSNR", column] = compute_psnr(image, ground_truth, full_mask)
            scores["SSIM", column] = compute_ssim(image, ground_truth, full_mask)
        added_fmse = compute_fmse(harmonized_ground_truth, ground_truth, foreground)
        scores["fMSE added to the real photo", RESULT_COLUMN] = added_fmse
        background_change = compute_background_change(result, composite, foreground)
        return scores | {(_BACKGROUND_METRIC, RESULT_COLUMN): background_change}

    def _score_unpaired_harmonization(self, files: CaseFiles) -> Scores:
        composite = self._load_pixels(files["composite"])
        foreground = self._load_mask(files["mask"], composite)
        result = _flatten_result(self._pipeline.harmonize(files["composite"], files["mask"]))
        background_change = compute_background_change(result, composite, foreground)
        scores = {(_BACKGROUND_METRIC, RESULT_COLUMN): background_change}
        with self._skip_if_unavailable(_DINO_METRIC):
            crops = map(Box.from_mask(foreground).crop, (composite, result))
            scores[_DINO_METRIC, RESULT_COLUMN] = self._compute_dino_score(*crops)
        return scores

    def _compute_dino_score(self, first: RGB, second: RGB) -> float:
        return compute_cosine_score(*map(self._extractors.extract_dino_features, (first, second)))

    def _score_shadow(self, files: CaseFiles) -> Scores:
        path = files["composite"]
        composite, ground_truth = self._load_pixels(path), self._load_pixels(files["real"])
        sources = {"scene": path, "subject": path, "subject_mask": files["object_mask"]}
        settings = {"in_place": True, "matting": False, "strength": 0}
        result = _flatten_result(self._pipeline.run_job(JobType.COMPOSE, sources, settings))
        true_mask, scores = self._load_mask(files["shadow_mask"], ground_truth), {}
        for column, image in ((PASTE_COLUMN, composite), (RESULT_COLUMN, result)):
            scores["MSE", column] = compute_fmse(image, ground_truth, np.ones_like(true_mask))
            scores["MSE in the true shadow", column] = compute_fmse(image, ground_truth, true_mask)
            shadow_mask = image @ LUMA_WEIGHTS < _SHADOW_LUMA_RATIO * (composite @ LUMA_WEIGHTS)
            scores["Shadow IoU", column] = compute_iou(shadow_mask, true_mask)
        return scores

    @cached_property
    def _baseline_sam(self) -> BaselineSam:
        return BaselineSam()

    def _score_segmentation(self, files: CaseFiles) -> Scores:
        image = self._pipeline.load_image(files["image"], "photo")
        true_mask = self._load_mask(files["mask"], image.pixels)
        true_box, scores = Box.from_mask(true_mask), {}
        for label, prompt_box in (("with no click", None), ("from the true box", true_box)):
            try:
                cutout = self._pipeline.cutout(image, subject_box=prompt_box)
                predicted_mask = np.asarray(cutout.image)[..., 3] > 127
            except InputError:  # an empty prediction scores 0, and the case is not skipped
                predicted_mask = np.zeros_like(true_mask)
            scores[f"IoU {label}", RESULT_COLUMN] = compute_iou(predicted_mask, true_mask)
        if self._settings.baselines:
            rgb_image = image.to_pil_image().convert("RGB")
            iou = compute_iou(self._baseline_sam.predict_mask(rgb_image, true_box), true_mask)
            scores["IoU of stock SAM 2.1 from the true box", RESULT_COLUMN] = iou
        return scores

    def _score_matting(self, files: CaseFiles) -> Scores:
        case_index = next(self._matting_case_indices)
        return compute_edge_scores(
            self._pipeline, files, case_index, self._rng, self._settings.baselines
        )

    def _score_insertion(self, files: CaseFiles) -> Scores:
        """As in COCOEE, similarity is between the editing area's bounding box and the reference."""
        result = self._pipeline.compose(files["scene"], files["reference"], region=files["mask"])
        scene = result.scene.pixels
        reference = result.request.images["subject"].render_srgb_preview()
        edit_mask, scores = self._load_mask(files["mask"], scene), {}
        box = Box.from_mask(edit_mask)
        box.crop(edit_mask)[:] = True
        images = {
            PASTE_COLUMN: flatten_layers(result.scene, [result.pasted_layer]).pixels,
            RESULT_COLUMN: _flatten_result(result),
        }
        for column, image in images.items():
            scores[_BACKGROUND_METRIC, column] = compute_background_change(image, scene, edit_mask)
            with self._skip_if_unavailable(_DINO_METRIC):
                scores[_DINO_METRIC, column] = self._compute_dino_score(box.crop(image), reference)
        with self._skip_if_unavailable(_CLIP_IMAGE_METRIC, _CLIP_TEXT_METRIC):
            embed_image = self._extractors.extract_clip_image_features
            features = {"scenes": embed_image(scene), "references": embed_image(reference)}
            for column, image in images.items():
                features[column] = embed_image(image)
                crop_features = features[f"{column}, cropped"] = embed_image(box.crop(image))
                image_score = compute_cosine_score(crop_features, features["references"])
                scores[_CLIP_IMAGE_METRIC, column] = image_score
                if "caption" in files:
                    caption = files["caption"].read_text("utf-8-sig", "replace").strip()
                    text_features = self._extractors.extract_clip_text_features(caption)
                    text_score = compute_cosine_score(features[column], text_features)
                    scores[_CLIP_TEXT_METRIC, column] = text_score
                else:
                    self.unavailable_metrics[_CLIP_TEXT_METRIC] = "the cases have no captions"
            for image_set, vector in features.items():
                self._clip_features[image_set].append(vector)
        return scores

    def _compute_fids(self) -> Scores:
        """Compute them on the CLIP features that `_score_insertion` collected."""
        features, scores = self._clip_features, {}
        # The metric's name, the suffix of the generated image set, and the real set's features.
        comparisons: list[tuple[str, str, Callable[[], list[Tensor]]]] = [
            ("FID, scenes", "", lambda: features["scenes"]),
            ("FID, references", ", cropped", lambda: features["references"]),
            ("FID, COCO", "", self._extract_coco_features),
        ]
        for metric, suffix, get_real_features in comparisons:
            with self._skip_if_unavailable(metric):
                if _CLIP_IMAGE_METRIC in self.unavailable_metrics:
                    raise MetricUnavailableError(self.unavailable_metrics[_CLIP_IMAGE_METRIC])
                real_features = get_real_features()
                for column in (PASTE_COLUMN, RESULT_COLUMN):
                    scores[metric, column] = compute_fid(features[column + suffix], real_features)
        return scores

    def _extract_coco_features(self) -> list[Tensor]:
        if not self._settings.coco:
            raise MetricUnavailableError("no folder was given with --coco")
        return [
            self._extractors.extract_clip_image_features(self._load_pixels(path))
            for path in sorted(Path(self._settings.coco).rglob("*"))
            if path.suffix.lower() in IMAGE_SUFFIXES
        ]


def _flatten_result(result: CompositeResult) -> RGB:
    return flatten_layers(result.scene, result.layers).pixels
