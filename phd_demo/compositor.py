"""The sequence of stages of each job type."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from phd_demo.composition import (
    ComposeSettings,
    CutoutSettings,
    GenerateSettings,
    HarmonizeSettings,
    JobType,
    PlacementSettings,
)
from phd_demo.engines.protocol import HarmonizationInput
from phd_demo.engines.registry import EngineRegistry
from phd_demo.engines.table import EngineSpec
from phd_demo.errors import InputError
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.decoding import convert_to_mask
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer, flatten_layers
from phd_demo.render.blend_layers import create_blend_layer, create_seam_inpainting_layer
from phd_demo.render.blend_methods import BLEND_FUNCTIONS
from phd_demo.render.inpainting import inpaint_area
from phd_demo.render.placement import (
    Pose,
    compute_pose,
    place_cutout,
    place_line_mask,
    resolve_editing_area,
)
from phd_demo.render.placement_warnings import list_placement_warnings
from phd_demo.render.shadow_layer import render_shadow_layer
from phd_demo.result import CompositeResult, JobRequest
from phd_demo.runtime.progress import Stage, track_stage
from phd_demo.runtime.settings_group import SettingsGroup
from phd_demo.scene.light_estimation import estimate_light
from phd_demo.subject.cutout import Cutout
from phd_demo.subject.extraction import CutoutExtractor, merge_weights
from phd_demo.subject.model_registry import SubjectModelRegistry

_GENERATED_SCENE_SHAPE = 768, 768, 3
_DEFAULT_GENERATED_BOX = Box(144, 200, 624, 690)


@dataclass(frozen=True)
class Compositor:
    """Runs requests, whose images are decoded and whose settings are validated, on one engine."""

    extractor: CutoutExtractor
    subject_models: SubjectModelRegistry
    engines: EngineRegistry
    engine_spec: EngineSpec

    def run_request(self, request: JobRequest, settings: SettingsGroup) -> CompositeResult:
        """`settings` is an instance of the `settings_class` of the request's job type."""
        handlers: dict[JobType, Callable[[JobRequest, Any], CompositeResult]] = {
            JobType.COMPOSE: self._compose_subject,
            JobType.HARMONIZE: self._harmonize_composite,
            JobType.GENERATE: self._generate_scene,
        }
        return handlers[request.job](request, settings)

    def _compose_subject(self, request: JobRequest, settings: ComposeSettings) -> CompositeResult:
        scene, placement = request.images["scene"], PlacementSettings.extract_from(settings)
        target_box, area = resolve_editing_area(scene, placement, request.images.get("region"))
        if settings.erase and not area:
            raise InputError(
                "erase is on, but there is no area to erase; mark one with a box or a region.",
                parameters=["erase"],
            )
        cutout = self._extract_cutout_for_blend(request, settings)
        pose = compute_pose(cutout, scene.size, placement, target_box)
        subject_layer = _place_subject(cutout, pose, scene)
        occluders = [self.extractor.extract_occluder(scene, point) for point in settings.in_front]

        inpainting_layer, background = None, scene
        if settings.erase and area:
            with track_stage(Stage.ERASE, "Clearing the area"):
                inpainting_layer = inpaint_area(scene, area)
                background = flatten_layers(scene, [inpainting_layer])
        with track_stage(Stage.SHADOW, "Shading the ground"):
            light = estimate_light(background, subject_layer.box, settings.light)
            shadow = (
                render_shadow_layer(background, subject_layer, light) if settings.shadow else None
            )
        inputs = HarmonizationInput(
            background, subject_layer, shadow, area, JobType.COMPOSE, light, settings.texture
        )
        result = self._run_engine(request, inputs, settings, cutout, pose)
        result = self._apply_blend_method(result, settings, cutout, pose)

        stacks = [(*filter(None, [inpainting_layer]), *stack) for stack in result.layer_stacks]
        for occluder in map(Cutout.to_layer, occluders):
            stacks = [
                tuple(layer.subtract_occluder(occluder) for layer in stack) for stack in stacks
            ]
        return replace(
            result,
            scene=scene,
            layer_stacks=tuple(stacks),
            weights=merge_weights(result.weights, *(occluder.weights for occluder in occluders)),
            inpainting_layer=inpainting_layer,
            shadow_layer=shadow,
            light=light.position,
        )

    def _generate_scene(self, request: JobRequest, settings: GenerateSettings) -> CompositeResult:
        if not settings.prompt.strip():
            raise InputError("There is no prompt; describe the scene to paint.")
        settings = settings.model_copy(update={"prompt": settings.full_prompt})
        canvas = DecodedImage(np.zeros(_GENERATED_SCENE_SHAPE, np.uint8))
        placement = PlacementSettings.extract_from(settings)
        target_box, _ = resolve_editing_area(canvas, placement, None)
        cutout = self._extract_cutout(request, CutoutSettings.extract_from(settings))
        pose = compute_pose(cutout, canvas.size, placement, target_box or _DEFAULT_GENERATED_BOX)
        subject_layer, area = _place_subject(cutout, pose, canvas), Layer.from_region(canvas.bounds)
        inputs = HarmonizationInput(canvas, subject_layer, area=area, job=JobType.GENERATE)
        return self._run_engine(request, inputs, settings, cutout, pose)

    def _harmonize_composite(
        self, request: JobRequest, settings: HarmonizeSettings
    ) -> CompositeResult:
        composite = request.images["composite"]
        alpha = convert_to_mask(request.images["mask"], "mask", composite.size, "composite")
        if composite.opacity is not None:
            alpha = alpha * (composite.opacity > 0)
        box = Box.from_mask(alpha > 0)
        if box.is_empty:
            raise InputError("The mask selects only transparent pixels; paint it over the subject.")
        subject_layer = Layer(box, box.crop(composite.pixels), box.crop(alpha).copy())
        inputs = HarmonizationInput(composite, subject_layer, job=JobType.HARMONIZE)
        result = self._run_engine(request, inputs, settings)
        if (opacity := composite.opacity) is None:
            return result

        def preserve_opacity(layer: Layer) -> Layer:
            return replace(layer, opacity=layer.box.crop(opacity))

        stacks = tuple(tuple(map(preserve_opacity, stack)) for stack in result.layer_stacks)
        return replace(result, layer_stacks=stacks, pasted_layer=preserve_opacity(subject_layer))

    def _extract_cutout(
        self, request: JobRequest, settings: CutoutSettings, is_for_baseline: bool = False
    ) -> Cutout:
        subject, mask = request.images["subject"], request.images.get("subject_mask")
        return self.extractor.extract_cutout(subject, mask, settings, is_for_baseline)

    def _extract_cutout_for_blend(self, request: JobRequest, settings: ComposeSettings) -> Cutout:
        """A baseline blend takes a binary mask, and the source pixels around it."""
        cutout_settings = CutoutSettings.extract_from(settings)
        if settings.blend == "alpha":
            return self._extract_cutout(request, cutout_settings)
        if settings.line_mask or not self.engine_spec.supports_baseline_blends:
            conflict = "line_mask" if settings.line_mask else f"the {self.engine_spec.name} engine"
            raise InputError(
                f"The {settings.blend} blend is a baseline; use it without {conflict}.",
                parameters=["line_mask"],
            )
        cutout_settings = cutout_settings.model_copy(update={"matting": False})
        return self._extract_cutout(request, cutout_settings, is_for_baseline=True)

    def _run_engine(
        self,
        request: JobRequest,
        inputs: HarmonizationInput,
        settings: HarmonizeSettings,
        cutout: Cutout | None = None,
        pose: Pose | None = None,
    ) -> CompositeResult:
        engine = self.engines.get_engine(self.engine_spec)
        with track_stage(Stage.HARMONIZE, "Matching the light"):
            output = engine.harmonize(inputs, HarmonizeSettings.extract_from(settings))
        notes = list_placement_warnings(cutout, pose, inputs.scene) if cutout and pose else ()
        notes += output.notes
        for role, image in request.images.items():
            notes += image.describe_losses(role.replace("_", " "), role in ("scene", "composite"))
        return CompositeResult(
            request,
            inputs.scene,
            layer_stacks=tuple(output.variations),
            pasted_layer=inputs.subject,
            engine=self.engine_spec.name,
            weights=merge_weights(output.weights, cutout.weights if cutout else ""),
            notes=notes,
            cutout=cutout,
        )

    def _apply_blend_method(
        self, result: CompositeResult, settings: ComposeSettings, cutout: Cutout, pose: Pose
    ) -> CompositeResult:
        """Set `line_mask_layer`, and blend the edge again if `settings.blend` is a baseline."""
        scene, blend = result.scene, settings.blend
        if settings.line_mask or blend == "blind":
            result = replace(result, line_mask_layer=place_line_mask(cutout, pose, scene))
        if blend == "blind" and (line_mask := result.line_mask_layer):
            repairer = self.subject_models.get_seam_repairer()
            stacks = tuple(
                (
                    *stack,
                    create_seam_inpainting_layer(repairer.inpaint_seam, scene, stack, line_mask),
                )
                for stack in result.layer_stacks
            )
            weights = merge_weights(result.weights, repairer.weights)
            return replace(result, layer_stacks=stacks, weights=weights)
        if blend in BLEND_FUNCTIONS:
            source_layer = place_line_mask(cutout, pose, scene, True) or result.pasted_layer
            stacks = tuple(
                (
                    *lower_layers,
                    create_blend_layer(blend, scene, lower_layers, subject, source_layer),
                )
                for *lower_layers, subject in result.layer_stacks
            )
            return replace(result, layer_stacks=stacks)
        return result


def _place_subject(cutout: Cutout, pose: Pose, scene: DecodedImage) -> Layer:
    with track_stage(Stage.PLACE, "Placing the subject"):
        layer = place_cutout(cutout, pose, scene)
    if layer is None:
        raise InputError("None of the subject shows in the scene; move it inside, or enlarge it.")
    return layer
