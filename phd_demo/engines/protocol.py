"""The interface between the pipeline and an engine."""

from dataclasses import dataclass
from typing import Protocol

from phd_demo.composition import HarmonizeSettings, JobType
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.layers import Layer
from phd_demo.scene.light_estimation import SceneLight


@dataclass(frozen=True, eq=False)
class HarmonizationInput:
    scene: DecodedImage
    subject: Layer
    shadow: Layer | None = None
    area: Layer | None = None  # the editing area, which an engine may repaint
    job: JobType = JobType.COMPOSE
    light: SceneLight | None = None
    matches_texture: bool = False  # whether to match the scene's blur and grain

    def build_layer_stack(self, subject: Layer) -> tuple[Layer, ...]:
        return (self.shadow, subject) if self.shadow else (subject,)


@dataclass(frozen=True, eq=False)
class HarmonizationOutput:
    variations: list[tuple[Layer, ...]]  # one stack of layers over the scene each, bottom first
    weights: str  # identifies the networks that were used
    notes: tuple[str, ...] = ()


class Engine(Protocol):
    def harmonize(
        self, inputs: HarmonizationInput, settings: HarmonizeSettings
    ) -> HarmonizationOutput:
        """Must be deterministic and thread-safe."""
        ...
