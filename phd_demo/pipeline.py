"""The public entry point, which the page, the API and the CLI all call."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from phd_demo.composition import (
    JOB_SPECS,
    CutoutSettings,
    DiffusionSettings,
    JobType,
    SceneSettings,
    SelectionSettings,
)
from phd_demo.compositor import Compositor
from phd_demo.engines.protocol import Engine
from phd_demo.engines.registry import EngineRegistry
from phd_demo.engines.settings import DiffusionModelSettings, EngineSettings, ModelSettings
from phd_demo.engines.table import (
    AUTO_ENGINE_NAME,
    CPU_ENGINE,
    ENGINE_SPECS,
    PROMPT_ENGINE,
    EngineSpec,
)
from phd_demo.errors import InputError, translate_memory_errors
from phd_demo.formats.case_archive import read_case
from phd_demo.imaging.arrays import Alpha, Mask
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.decoding import ImageSource
from phd_demo.imaging.layers import Layer
from phd_demo.keywords import (
    ComposeKeywords,
    CoordinatesList,
    CutoutKeywords,
    GenerateKeywords,
    HarmonizeKeywords,
    ModelKeywords,
    SelectionKeywords,
)
from phd_demo.result import CompositeResult, JobRequest
from phd_demo.runtime.image_cache import ImageCache
from phd_demo.runtime.progress import Stage, collect_stage_durations, track_stage
from phd_demo.subject.cutout import Cutout
from phd_demo.subject.extraction import CutoutExtractor
from phd_demo.subject.model_registry import SubjectModelRegistry

type ImageInput = ImageSource | DecodedImage
type AdmissionControl = Callable[[EngineSpec], AbstractContextManager[Any]]


class Pipeline:
    """Owns the models and the caches. It is thread-safe, and loads each model on first use.

    Images are paths or PIL images. `composition.py` defines each keyword's default and range.
    `on_gpu` decorates the function that runs Stable Diffusion, as `spaces.GPU` does.
    """

    def __init__(
        self,
        engine: str = AUTO_ENGINE_NAME,
        *,
        on_gpu: Callable[..., Any] | None = None,
        **models: Unpack[ModelKeywords],
    ) -> None:
        self.model_settings = ModelSettings.parse({"engine": engine, **models})
        self._image_cache = ImageCache()
        self._subject_models = SubjectModelRegistry(self.model_settings.cutter)
        self._extractor = CutoutExtractor(self._subject_models, self._image_cache)
        self._engines = EngineRegistry(self.model_settings, on_gpu)
        self._admit_job: AdmissionControl = lambda engine_spec: nullcontext()
        self._check_prompt_support(self.model_settings.list_changed_fields(DiffusionModelSettings))

    def using(self, engine: str) -> "Pipeline":
        """Return a copy with another engine that shares the models and caches. "auto" keeps it."""
        pipeline = copy(self)
        if EngineSettings.parse({"engine": engine}).engine != AUTO_ENGINE_NAME:
            pipeline.model_settings = self.model_settings.model_copy(update={"engine": engine})
        return pipeline

    def add_admission_control(self, admit_job: AdmissionControl) -> "Pipeline":
        """Return a copy that runs each job inside `admit_job`, which may raise to refuse it."""
        pipeline = copy(self)
        pipeline._admit_job = admit_job
        return pipeline

    @property
    def engine_spec(self) -> EngineSpec:
        return ENGINE_SPECS.get(self.model_settings.engine) or self._engines.auto_engine_spec

    @property
    def engine_name(self) -> str:
        return self.engine_spec.name

    @property
    def engine(self) -> Engine:
        return self._engines.get_engine(self.engine_spec)

    def compose(
        self,
        scene: ImageInput,
        subject: ImageInput,
        *,
        region: ImageInput | None = None,
        subject_mask: ImageInput | None = None,
        **settings: Unpack[ComposeKeywords],
    ) -> CompositeResult:
        """Cut the subject out, place it in the scene, relight it and render its shadow."""
        sources = {
            "scene": scene,
            "subject": subject,
            "region": region,
            "subject_mask": subject_mask,
        }
        return self.run_job(JobType.COMPOSE, sources, settings)

    def generate(
        self,
        subject: ImageInput,
        *,
        subject_mask: ImageInput | None = None,
        **settings: Unpack[GenerateKeywords],
    ) -> CompositeResult:
        """Generate a scene around the subject from `prompt`. This needs the sd15 engine."""
        sources = {"subject": subject, "subject_mask": subject_mask}
        return self.run_job(JobType.GENERATE, sources, settings)

    def harmonize(
        self, composite: ImageInput, mask: ImageInput, **settings: Unpack[HarmonizeKeywords]
    ) -> CompositeResult:
        """Relight the pixels of `composite` that `mask` selects."""
        return self.run_job(JobType.HARMONIZE, {"composite": composite, "mask": mask}, settings)

    def run_job(
        self, job: JobType, sources: Mapping[str, Any], keywords: Mapping[str, Any]
    ) -> CompositeResult:
        """Run `compose`, `generate` or `harmonize`. `sources` holds the images by role."""
        settings_class, required_roles, optional_roles = JOB_SPECS[job]
        settings = settings_class.parse(keywords)
        self._check_prompt_support(settings.list_changed_fields(DiffusionSettings))
        roles = [*required_roles, *(r for r in optional_roles if sources.get(r) is not None)]
        compositor = Compositor(
            self._extractor, self._subject_models, self._engines, self.engine_spec
        )
        with (
            self._admit_job(self.engine_spec),
            translate_memory_errors(),
            collect_stage_durations() as durations,
        ):
            with track_stage(Stage.READ, "Reading the photos"):
                images = {
                    role: self.load_image(sources[role], role.replace("_", " ")) for role in roles
                }
            request = JobRequest(job, images, settings.model_dump(), self.model_settings.cutter)
            result = compositor.run_request(request, settings)
        return replace(result, seconds=durations | (result.cutout.seconds if result.cutout else {}))

    def replay(self, case: str | os.PathLike[str]) -> CompositeResult:
        """Run a case file's recipe with its own engine. A note says so if the pixels differ."""
        recipe, sources = read_case(Path(case))
        if recipe.cutter != self.model_settings.cutter:
            raise InputError(
                f"This case was cut out by {recipe.cutter}; open it with --cutter {recipe.cutter}."
            )
        result = self.using(recipe.engine).run_job(recipe.job, sources, recipe.settings)
        if result.recipe.picture == recipe.picture:
            return result
        note = (
            f"This is not quite the saved picture, which phd-demo {recipe.program} made with "
            f"{recipe.weights}; another version, other weights or another machine can change it."
        )
        return replace(result, notes=(*result.notes, note))

    @translate_memory_errors()
    def cutout(
        self,
        subject: ImageInput,
        *,
        subject_mask: ImageInput | None = None,
        **settings: Unpack[CutoutKeywords],
    ) -> Cutout:
        """Segment and matte the subject."""
        cutout_settings, image = CutoutSettings.parse(settings), self.load_image(subject, "subject")
        mask = None if subject_mask is None else self.load_image(subject_mask, "subject mask")
        return self._extractor.extract_cutout(image, mask, cutout_settings)

    def segment_subject(self, subject: ImageInput, **selection: Unpack[SelectionKeywords]) -> Alpha:
        """Return the foreground probability, unmatted, on a grid of any size covering the image."""
        image = self.load_image(subject, "subject")
        mask = self._extractor.segment_subject(image, SelectionSettings.parse(selection))
        return mask.probability_map

    def estimate_coarse_mask(self, subject: ImageInput) -> Alpha:
        """Return a faster approximation of `segment_subject` with no prompt."""
        return self._extractor.estimate_coarse_mask(self.load_image(subject, "subject"))

    def candidates(self, subject: ImageInput, **selection: Unpack[SelectionKeywords]) -> list[Mask]:
        """Return the mask of each value of `candidate`, on a grid that covers the image."""
        image = self.load_image(subject, "subject")
        return self._extractor.list_candidate_masks(image, SelectionSettings.parse(selection))

    def segment_occluders(self, scene: ImageInput, in_front: CoordinatesList) -> list[Layer]:
        """Return the matted object under each point of `in_front`."""
        image = self.load_image(scene, "scene")
        points = SceneSettings.parse({"in_front": in_front}).in_front
        return [self._extractor.extract_occluder(image, point).to_layer() for point in points]

    def load_image(self, source: ImageInput, role: str) -> DecodedImage:
        """Decode `source` unless its content is cached. Error messages call it `role`."""
        return self._image_cache.load_image(source, role)

    def evict_image(self, image: DecodedImage) -> None:
        """Remove `image` from the cache, with its embeddings, masks and cutouts."""
        self._image_cache.evict_image(image)

    def preload_models(self) -> None:
        """Load the models of a default job on a CPU, so that the first job does not wait."""
        self._subject_models.preload_models()
        self._engines.get_engine(CPU_ENGINE)

    def _check_prompt_support(self, setting_names: list[str]) -> None:
        """`setting_names` are diffusion settings that differ from their defaults."""
        if setting_names and not self.engine_spec.supports_prompts:
            raise InputError(
                f"The {self.engine_name} engine cannot use {setting_names[0]}; "
                f"choose the {PROMPT_ENGINE.name} engine, or leave it out.",
                parameters=setting_names[:1],
            )
