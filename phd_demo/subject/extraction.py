"""Segmentation and cutout extraction, cached by the content of the image."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from phd_demo.composition import CutoutSettings, EdgeSettings, SelectionSettings
from phd_demo.errors import InputError
from phd_demo.imaging.arrays import RGB, Alpha, Mask, convert_to_float32, resize_array
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.decoding import convert_to_mask
from phd_demo.imaging.layers import render_preview
from phd_demo.imaging.stroke_rasterization import rasterize_strokes
from phd_demo.runtime.image_cache import ImageCache
from phd_demo.runtime.progress import Stage, collect_stage_durations, track_stage
from phd_demo.subject.cutout import Cutout
from phd_demo.subject.edge_refinement import (
    binarize_mask,
    create_cutout_from_alpha,
    create_cutout_from_mask,
    has_soft_edges,
    has_transparent_background,
)
from phd_demo.subject.mask_postprocessing import remove_islands_and_holes
from phd_demo.subject.model_registry import SubjectModelRegistry
from phd_demo.subject.segmentation.protocol import (
    EncodedImage,
    SegmentationPrompt,
    check_point_in_image,
)

_MAX_SEGMENTER_INPUT_PIXELS = 2048  # along the longer side
_ALL_ERASED_MESSAGE = "The mend strokes erase the whole subject; undo a stroke, or paint some back."


class SubjectMask(NamedTuple):
    probability_map: Alpha  # foreground probability, on a grid of any size that covers the image
    seconds: dict[str, float]  # duration by stage
    weights: str = ""  # identifies the networks that `probability_map` depends on

    @property
    def nbytes(self) -> int:
        return self.probability_map.nbytes


def merge_weights(*weights: str) -> str:
    """Join values of `CompositeResult.weights` and `Cutout.weights`, naming each network once."""
    identifiers = (identifier for value in weights for identifier in value.split(" + "))
    return " + ".join(dict.fromkeys(filter(None, identifiers)))


class CutoutExtractor:
    def __init__(self, models: SubjectModelRegistry, cache: ImageCache) -> None:
        self._models, self._cache = models, cache

    def estimate_coarse_mask(self, image: DecodedImage) -> Alpha:
        """Return a fast approximation of the main subject's probability map."""
        if has_transparent_background(image):
            return self.segment_subject(image, SelectionSettings()).probability_map
        return self._get_encoded_image(image).estimate_coarse_mask()

    def list_candidate_masks(self, image: DecodedImage, selection: SelectionSettings) -> list[Mask]:
        if _can_use_alpha_channel(image, selection):
            return []
        encoded = self._get_encoded_image(image)
        prompt = SegmentationPrompt.from_selection(selection, image.size)
        return encoded.list_candidate_masks(prompt)

    def segment_subject(self, image: DecodedImage, selection: SelectionSettings) -> SubjectMask:
        def run_segmenter() -> SubjectMask:
            encoded = self._get_encoded_image(image)
            with (
                collect_stage_durations() as seconds,
                track_stage(Stage.SEGMENT, "Choosing the subject"),
            ):
                segmentation = encoded.segment_subject(prompt)
                probability_map = remove_islands_and_holes(segmentation.probability_map, prompt)
            return SubjectMask(probability_map, seconds, segmentation.weights)

        if image.opacity is not None and _can_use_alpha_channel(image, selection):
            mask = SubjectMask(convert_to_float32(image.opacity), {})
        else:
            prompt = SegmentationPrompt.from_selection(selection, image.size)
            mask = self._cache.get_or_derive(image, ("segmentation", prompt), run_segmenter)
        if not selection.mend:
            return mask
        probability_map = rasterize_strokes(selection.mend, image.size, mask.probability_map)
        if not (probability_map > 0.5).any():
            raise InputError(_ALL_ERASED_MESSAGE, parameters=["mend"])
        return mask._replace(probability_map=probability_map)

    def extract_cutout(
        self,
        image: DecodedImage,
        mask: DecodedImage | None,
        settings: CutoutSettings,
        is_for_baseline: bool = False,
    ) -> Cutout:
        """With `is_for_baseline`, binarize the mask and always set `line_mask_cutout`."""
        selection = SelectionSettings.extract_from(settings)
        if mask and selection != SelectionSettings():
            conflicts = selection.list_changed_fields(SelectionSettings)
            raise InputError(
                f"The subject is chosen twice, by its mask and by {', '.join(conflicts)}; "
                "remove one of the two.",
                parameters=conflicts,
            )

        used_weights: list[str] = []

        def predict_matte(pixels: RGB, coarse_mask: Mask, band: Mask) -> tuple[RGB, Alpha]:
            predictor = self._models.get_matting_predictor()
            used_weights.append(predictor.weights)
            return predictor.predict_matte(pixels, coarse_mask, band)

        def repair_seam(
            pixels: RGB, coarse_mask: Mask, alpha: Alpha, line_mask: Mask
        ) -> tuple[RGB, Alpha]:
            repairer = self._models.get_seam_repairer()
            used_weights.append(repairer.weights)
            return repairer.repair_seam(pixels, coarse_mask, alpha, line_mask)

        def create_cutout() -> Cutout:
            edge_settings = EdgeSettings.extract_from(settings)
            segmentation_seconds: dict[str, float] = {}
            if mask:
                coarse_alpha = convert_to_mask(mask, "subject mask", image.size, "subject's photo")
            elif not _can_use_alpha_channel(image, selection):
                subject_mask = self.segment_subject(image, selection)
                segmentation_seconds = subject_mask.seconds
                used_weights.append(subject_mask.weights)
                coarse_alpha = binarize_mask(subject_mask.probability_map, image)
            elif (
                is_for_baseline
                or selection.mend
                or (settings.line_mask and not has_soft_edges(image))
            ):
                coarse_alpha = _apply_eraser_strokes(image, selection)
                edge_settings = EdgeSettings(matting=False, line_mask=settings.line_mask)
            else:  # already matted, and there is no background left to estimate from
                return create_cutout_from_alpha(image)
            if is_for_baseline:
                coarse_alpha = binarize_mask(coarse_alpha, image)
            with collect_stage_durations() as edge_seconds:
                cutout = create_cutout_from_mask(
                    image, coarse_alpha, edge_settings, predict_matte, repair_seam, is_for_baseline
                )
            seconds = segmentation_seconds | edge_seconds
            return replace(cutout, weights=merge_weights(*used_weights), seconds=seconds)

        key = "cutout", mask and mask.digest, settings, is_for_baseline
        return self._cache.get_or_derive(image, key, create_cutout)

    def extract_occluder(self, scene: DecodedImage, point: tuple[int, int]) -> Cutout:
        """Return the matted object at the pixel `point` (x, y) of `scene`."""
        settings = CutoutSettings(subject_point=(point,))
        # Checked here, so that the error names the scene and `in_front`.
        check_point_in_image(settings.subject_point[0], scene.size, "in_front", "scene")
        return self.extract_cutout(scene, None, settings)

    def _get_encoded_image(self, image: DecodedImage) -> EncodedImage:
        def encode_preview() -> EncodedImage:
            segmenter = self._models.get_segmenter()
            return segmenter.encode_image(render_preview(image, [], _MAX_SEGMENTER_INPUT_PIXELS))

        return self._cache.get_or_derive(image, ("encoded",), encode_preview)


def _can_use_alpha_channel(image: DecodedImage, selection: SelectionSettings) -> bool:
    """Return whether the image's own transparency selects the subject, without a segmenter."""
    changed_fields = set(selection.list_changed_fields(SelectionSettings))
    return changed_fields <= {"mend"} and has_transparent_background(image)


def _apply_eraser_strokes(image: DecodedImage, selection: SelectionSettings) -> Alpha:
    """Return the image's full-resolution alpha, minus the areas that `selection.mend` erases."""
    assert image.opacity is not None
    retained = rasterize_strokes(selection.mend, image.size, np.ones((1, 1), np.float32))
    alpha = convert_to_float32(image.opacity) * resize_array(retained, image.size)
    if not alpha.any():
        raise InputError(_ALL_ERASED_MESSAGE, parameters=["mend"])
    return alpha
