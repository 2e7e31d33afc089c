"""Ranking and combining SAM's masks into a whole subject. Shared by SAM and SAM 2."""

from collections.abc import Callable, Iterable
from functools import cached_property

import cv2
import numpy as np

from phd_demo.composition import MAX_CANDIDATES
from phd_demo.imaging.arrays import Alpha, Mask, resize_array
from phd_demo.imaging.geometry import Box
from phd_demo.subject.segmentation.protocol import (
    NormalizedPoint,
    SaliencyModel,
    Segmentation,
    SegmentationPrompt,
    sample_grid,
    select_candidate,
)
from phd_demo.subject.segmentation.sam_embedding_cache import (
    BACKGROUND_LOGIT,
    FULL_GRID_BOX,
    GRID_SIZE,
    Logits,
    MaskCandidate,
    SamEmbeddingCache,
)

_PROBABILITY_MAP_SIZE = 1024, 1024
_MIN_REGION_AREA_FRACTION = 0.15  # of the largest salient region
_MAX_SALIENT_REGIONS = 4
_MAX_BLANK_STD_LEVELS = 1  # the standard deviation of each channel, in 8-bit levels
_DUPLICATE_IOU = 0.88  # a candidate with this IoU against a better one is dropped
_MAX_ZOOM_SIDE_FRACTION = 0.25  # of the image; a smaller object is segmented again, zoomed in
_MIN_SALIENCY_IOU = 0.8  # below it, SAM's mask and the salient region are different objects


def _compute_iou(first: Mask, second: Mask) -> float:
    return float(np.count_nonzero(first & second) / (np.count_nonzero(first | second) + 1))


class SamMaskSelector:
    """An `EncodedImage`. Internally, masks and logits have GRID_SIZE, and lists are best first."""

    def __init__(
        self,
        embeddings: SamEmbeddingCache,
        weights: str,
        get_saliency_model: Callable[[], SaliencyModel],
    ) -> None:
        """`weights` identifies SAM. `get_saliency_model` is called only if a prompt needs it."""
        self._embeddings, self._weights = embeddings, weights
        self._get_saliency_model = get_saliency_model
        self.nbytes = embeddings.nbytes

    def estimate_coarse_mask(self) -> Alpha:
        return np.any([np.zeros(GRID_SIZE), *self._salient_regions], 0).astype(np.float32)

    def list_candidate_masks(self, prompt: SegmentationPrompt) -> list[Mask]:
        return [logits > 0 for logits in self._rank_candidates(prompt)]

    def segment_subject(self, prompt: SegmentationPrompt) -> Segmentation:
        initial_logits = select_candidate(self._rank_candidates(prompt), prompt)
        logits = self._apply_point_corrections(initial_logits, prompt)
        weights = self._weights
        # Only a box that no point corrects is independent of the saliency model.
        if (not prompt.box or logits is not initial_logits) and not self._is_blank:
            weights += f" + {self._get_saliency_model().weights}"
        # Upsampled before the sigmoid, so that the contour is smooth at any size.
        logits = cv2.resize(logits, _PROBABILITY_MAP_SIZE, interpolation=cv2.INTER_CUBIC)
        return Segmentation(0.5 + 0.5 * np.tanh(logits / 2), weights)

    def _rank_candidates(self, prompt: SegmentationPrompt) -> list[Logits]:
        if prompt.box:
            box_prompt = SegmentationPrompt(box=prompt.box)
            box = Box.from_normalized(prompt.box, GRID_SIZE)
            window = self._embeddings.compute_zoom_window(box)
            ranked = self._predict_ranked_logits(box_prompt, window, lambda mask: 0)
        elif prompt.include:
            ranked = self._segment_at_point(prompt.include[0])
        else:
            ranked = self._segment_salient_subjects()
        return _deduplicate_candidates(ranked)

    @cached_property
    def _is_blank(self) -> bool:
        return bool(cv2.meanStdDev(self._embeddings.image)[1].max() < _MAX_BLANK_STD_LEVELS)

    @cached_property
    def _saliency_map(self) -> Alpha:
        if self._is_blank:  # the model predicts a subject even in a uniform image
            return np.zeros(GRID_SIZE, np.float32)
        saliency_map = self._get_saliency_model().predict_saliency(self._embeddings.image)
        return resize_array(saliency_map, GRID_SIZE)

    @cached_property
    def _salient_regions(self) -> list[Mask]:
        """The connected components of the thresholded saliency map, largest first."""
        is_salient = self._saliency_map > np.clip(self._saliency_map.max() / 2, 0.1, 0.5)
        label_count, labels, stats, _ = cv2.connectedComponentsWithStats(is_salient.view(np.uint8))
        areas = stats[:, cv2.CC_STAT_AREA]
        sorted_labels = sorted(range(1, label_count), key=lambda label: -areas[label])
        return [
            labels == label
            for label in sorted_labels[:_MAX_SALIENT_REGIONS]
            if areas[label] >= _MIN_REGION_AREA_FRACTION * areas[sorted_labels[0]]
        ]

    @cached_property
    def _salient_window(self) -> Box:
        """Contains all salient regions, so that they share one embedding."""
        bounds = Box.from_mask(self.estimate_coarse_mask() > 0)
        return FULL_GRID_BOX if bounds.is_empty else self._embeddings.compute_zoom_window(bounds)

    def _segment_salient_subjects(self) -> list[Logits]:
        """Return the union of the subjects, each subject alone, and the largest's alternatives."""
        if not self._salient_regions:
            return [np.full(GRID_SIZE, BACKGROUND_LOGIT, np.float32)]
        rankings = [self._segment_salient_region(region) for region in self._salient_regions]
        # A secondary region joins the union only if SAM also segments an object there.
        confirmed = [
            ranked[0]
            for ranked, region in zip(rankings[1:], self._salient_regions[1:], strict=True)
            if _compute_iou(self._predict_region_logits(region)[0] > 0, region) > _MIN_SALIENCY_IOU
        ]
        union = np.max([rankings[0][0], *confirmed], 0)
        return [union, *(ranked[0] for ranked in rankings), *rankings[0][1:]]

    def _predict_region_logits(self, region: Mask) -> list[Logits]:
        """Prompt SAM with the bounding box of `region`, and favor masks that overlap `region`."""
        box = (Box.from_mask(region).pad(2) & FULL_GRID_BOX).to_normalized(GRID_SIZE)
        prompt = SegmentationPrompt(box=box)
        return self._predict_ranked_logits(
            prompt, self._salient_window, lambda mask: 4 * _compute_iou(mask, region)
        )

    def _segment_salient_region(self, region: Mask) -> list[Logits]:
        ranked = self._predict_region_logits(region)
        if _compute_iou(ranked[0] > 0, region) > _MIN_SALIENCY_IOU:
            return ranked
        # SAM segments one object, but a subject may be several, such as a rider and a horse.
        # The saliency map covers them all, so its logits are added to SAM's.
        probability = self._saliency_map.clip(1e-4, 1 - 1e-4)
        is_near = cv2.dilate(region.view(np.uint8), np.ones((15, 15))) > 0
        log_odds = np.log(probability / (1 - probability))
        return [ranked[0].clip(-3, 3) + np.where(is_near, log_odds, BACKGROUND_LOGIT), *ranked]

    def _segment_at_point(self, point: NormalizedPoint) -> list[Logits]:
        """Rank a salient subject at `point` first; SAM alone tends to return only a part."""
        prompt = SegmentationPrompt((point,))

        def predict_in_window(window: Box) -> list[Logits]:
            return self._predict_ranked_logits(prompt, window, _compute_objectness_score)

        for region in self._salient_regions:
            if sample_grid(region, point):
                subject_logits = self._segment_salient_region(region)[0]
                if sample_grid(subject_logits, point) > 0:
                    return [subject_logits, *predict_in_window(self._salient_window)]
        ranked = predict_in_window(FULL_GRID_BOX)
        best_mask = ranked[0] > 0
        bounds = Box.from_mask(best_mask)
        if (
            bounds.is_empty
            or max(bounds.size) > _MAX_ZOOM_SIDE_FRACTION * GRID_SIZE[0]
            or sample_grid(ranked[0], point) <= 0
        ):
            return ranked
        zoomed = self._predict_ranked_logits(
            SegmentationPrompt((point,), box=bounds.to_normalized(GRID_SIZE)),
            self._embeddings.compute_zoom_window(bounds),
            lambda mask: 4 * _compute_iou(mask, best_mask),
        )
        return [zoomed[0], *ranked]

    def _predict_ranked_logits(
        self, prompt: SegmentationPrompt, window: Box, score_mask: Callable[[Mask], float]
    ) -> list[Logits]:
        def score_candidate(candidate: MaskCandidate) -> float:
            return candidate.predicted_iou + score_mask(candidate.logits > 0)

        candidates = self._embeddings.predict_masks(prompt, window)
        return [logits for logits, _ in sorted(candidates, key=score_candidate, reverse=True)]

    def _apply_point_corrections(self, logits: Logits, prompt: SegmentationPrompt) -> Logits:
        """Add or remove only the part at each point that `logits` misclassifies."""
        for point in prompt.include:
            if sample_grid(logits, point) <= 0:
                logits = np.maximum(logits, self._select_part_to_add(point, prompt))
        for point in prompt.exclude:
            if sample_grid(logits, point) > 0:
                logits = np.minimum(logits, -self._select_part_to_remove(logits, point, prompt))
        return logits

    def _select_part_to_add(self, point: NormalizedPoint, prompt: SegmentationPrompt) -> Logits:
        """Return the best part at `point` that contains no excluded point, or else the smallest."""
        parts = self._segment_at_point(point)
        valid_parts = (
            part
            for part in parts
            if all(sample_grid(part, excluded) <= 0 for excluded in prompt.exclude)
        )
        return next(valid_parts, min(parts, key=lambda part: np.count_nonzero(part > 0)))

    def _select_part_to_remove(
        self, logits: Logits, point: NormalizedPoint, prompt: SegmentationPrompt
    ) -> Logits:
        """Penalize a part that contains an included point or over 70% of the subject."""
        subject_mask = logits > 0

        def score_part(mask: Mask) -> float:
            has_included_point = any(sample_grid(mask, included) for included in prompt.include)
            removed_fraction = (mask & subject_mask).sum() / subject_mask.sum()
            area_penalty = 2 * removed_fraction * (removed_fraction > 0.7)
            return -2.0 * has_included_point - area_penalty + 2 * sample_grid(mask, point)

        window = self._salient_window
        if (Box.from_mask(subject_mask) | window) != window:
            window = FULL_GRID_BOX
        part_prompt = SegmentationPrompt((point,), prompt.include)
        part = self._predict_ranked_logits(part_prompt, window, score_part)[0]
        # Without dilation, the part's boundary pixels would remain in the subject.
        return cv2.dilate(part, np.ones((5, 5)))


def _deduplicate_candidates(ranked: Iterable[Logits]) -> list[Logits]:
    """Keep the first candidate, and each later one that is neither tiny nor a near duplicate."""
    distinct: list[Logits] = []
    for logits in ranked:
        mask = logits > 0
        ious = (_compute_iou(mask, other > 0) for other in distinct)
        if not distinct or (mask.mean() > 1e-3 and all(iou < _DUPLICATE_IOU for iou in ious)):
            distinct.append(logits)
    return distinct[:MAX_CANDIDATES]


def _compute_objectness_score(mask: Mask) -> float:
    """Favor whole objects over parts, and penalize a background that runs along the border."""
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    return float(0.05 * np.log(np.count_nonzero(mask) + 1) - border.mean())
