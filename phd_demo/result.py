"""A job's request and its result."""

import hashlib
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from phd_demo import __version__
from phd_demo.composition import JobType
from phd_demo.formats.case_archive import write_case
from phd_demo.formats.recipe import RECIPE_VERSION, Recipe
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.encoding import write_image
from phd_demo.imaging.layers import Layer, compute_layer_bounds, flatten_layers
from phd_demo.subject.cutout import Cutout


@dataclass(frozen=True, eq=False)
class JobRequest:
    """The validated inputs of a job."""

    job: JobType
    images: dict[str, DecodedImage]  # by role
    settings: dict[str, Any]
    cutter: str


@dataclass(frozen=True, eq=False)
class CompositeResult:
    """A scene and the layers over it. Full-size images are flattened on first access."""

    request: JobRequest
    scene: DecodedImage
    layer_stacks: tuple[tuple[Layer, ...], ...]  # one for each variation; `image` is the first
    pasted_layer: Layer  # the subject before harmonization
    engine: str
    weights: str  # the identifiers of the networks used, joined by " + "
    notes: tuple[str, ...] = ()  # warnings for the user
    seconds: dict[str, float] = field(default_factory=dict)  # the duration of each Stage
    cutout: Cutout | None = None
    line_mask_layer: Layer | None = None
    inpainting_layer: Layer | None = None
    shadow_layer: Layer | None = None
    light: tuple[int, int] | None = None  # in scene pixels, as given or as estimated

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.layer_stacks[0]

    @property
    def variations(self) -> list["CompositeResult"]:
        """One result for each layer stack, with a request that reproduces it alone."""
        if len(self.layer_stacks) == 1:
            return [self]
        return [
            replace(self, layer_stacks=(stack,), request=self._build_variation_request(index))
            for index, stack in enumerate(self.layer_stacks)
        ]

    def _build_variation_request(self, index: int) -> JobRequest:
        settings = self.request.settings
        overrides = {"variations": 1, "seed": (settings["seed"] + index) % 2**32}
        overrides["vary"] = settings["vary"] or index > 0
        return replace(self.request, settings=settings | overrides)

    @cached_property
    def image(self) -> Image.Image:
        """RGB, or RGBA for a scene with transparency, at the scene's size and in its profile."""
        image, window = self.scene.to_pil_image(), compute_layer_bounds(self.layers)
        image.paste(self._flatten_edited_window().to_pil_image(), window[:2])
        return image

    def _flatten_edited_window(self) -> DecodedImage:
        return flatten_layers(
            self.scene.restore_hidden_colors(), self.layers, compute_layer_bounds(self.layers)
        )

    @cached_property
    def changed(self) -> Image.Image:
        """A mode L mask: 255 where a pixel may differ from the scene's, and 0 elsewhere."""
        changed = np.zeros(self.scene.pixels.shape[:2], np.uint8)
        for layer in self.layers:
            layer.box.crop(changed)[layer.alpha > 0] = 255
        return Image.fromarray(changed)

    @property
    def provenance(self) -> str:
        return f"engine {self.engine}, weights {self.weights}"

    @cached_property
    def recipe(self) -> Recipe:
        edited_pixels = self._flatten_edited_window().pixels
        return Recipe.model_validate(
            {
                "version": RECIPE_VERSION,
                "program": __version__,
                "job": self.request.job,
                "engine": self.engine,
                "cutter": self.request.cutter,
                "weights": self.weights,
                "settings": self.request.settings,
                "picture": hashlib.sha256(edited_pixels.tobytes()).hexdigest(),
            }
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        return write_image(self.image, path, is_composite=True)

    def save_case(self, path: str | os.PathLike[str]) -> Path:
        """Write the recipe and the input images to one zip file, for `Pipeline.replay`."""
        return write_case(Path(path), self.recipe, self.request.images)
