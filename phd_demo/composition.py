"""The description of an edit: its job type, and each setting with its default and its range."""

from enum import StrEnum
from typing import Literal, NamedTuple

from phd_demo.runtime.coordinate_fields import (
    BoxCorners,
    Point,
    Points,
    Strokes,
    define_box_field,
    define_point_field,
    define_points_field,
    define_strokes_field,
)
from phd_demo.runtime.settings_group import (
    SettingsGroup,
    define_boolean_field,
    define_choice_field,
    define_number_field,
    define_text_field,
)

MAX_OCCLUDERS = 8
MAX_CANDIDATES = MAX_VARIATIONS = 4

Preset = Literal["quality", "fast"]
DiffusionMethod = Literal["phd", "img2img", "inpaint", "inpaint-empty"]
BlendMethod = Literal["alpha", "hard", "feather", "laplacian", "poisson", "blind"]


class SelectionSettings(SettingsGroup):
    """The segmentation prompt, in pixels of the subject image. By default, its main subject."""

    subject_point: Points = define_points_field("Add", "A point on the subject.")
    exclude_point: Points = define_points_field("Remove", "A point on something to exclude.")
    subject_box: BoxCorners | None = define_box_field(
        "The subject's box", "A box around the subject."
    )
    candidate: int = define_number_field(
        0, "Candidate", "The mask's rank; 0 is the most likely subject.", 0, MAX_CANDIDATES - 1
    )
    mend: Strokes = define_strokes_field(
        "Mask brush", "A brush stroke on the mask. A negative radius erases."
    )


class EdgeSettings(SettingsGroup):
    matting: bool = define_boolean_field(
        True, "Refine edges", "Recover soft edges and clear them of the old background."
    )
    line_mask: bool = define_boolean_field(
        False, "Line mask", "Inpaint the uncertain pixels along the edge with a GAN."
    )


class CutoutSettings(EdgeSettings, SelectionSettings):
    """The keywords of `Pipeline.cutout`."""


class PlacementSettings(SettingsGroup):
    """The subject's pose, in pixels of the scene. By default, centered near the bottom."""

    box: BoxCorners | None = define_box_field(
        "Box", "The box in the scene that the subject is fitted into."
    )
    in_place: bool = define_boolean_field(
        False, "In place", "Keep the position and size it has in its photo."
    )
    flip: bool = define_boolean_field(False, "Flip", "Mirror the subject horizontally.")
    rotate: float = define_number_field(
        0.0, "Rotate", "Rotate it anticlockwise, in degrees.", -360, 360
    )


class SceneSettings(PlacementSettings):
    """The pose, and the scene's light, occluders and erased area."""

    light: Point | None = define_point_field(
        "Light", "The light's position; shadows point away from it."
    )
    in_front: Points = define_points_field(
        "Keep in front", "A point on an object that occludes the subject.", MAX_OCCLUDERS
    )
    erase: bool = define_boolean_field(
        False, "Clear the area", "First remove the contents of the box or region."
    )


class RelightingSettings(SettingsGroup):
    strength: float = define_number_field(
        1.0, "Strength", "How far to relight; 0 keeps its colors.", 0, 1
    )
    detail: float = define_number_field(
        1.0, "Detail", "How much fine detail to keep; less softens it.", 0, 1
    )
    vary: bool = define_boolean_field(
        False, "Vary the light", "Sample another plausible lighting, by seed."
    )
    seed: int = define_number_field(0, "Seed", "Seeds sd15, and a varied light.", 0, 2**32 - 1)
    variations: int = define_number_field(
        1, "Variations", "How many to make, with successive seeds.", 1, MAX_VARIATIONS
    )


class DiffusionSettings(SettingsGroup):
    """Accepted only by an engine with `supports_prompts`."""

    prompt: str = define_text_field("Prompt", "What the picture shows.")
    negative_prompt: str = define_text_field("Negative prompt", "What it should not show.")
    preset: Preset = define_choice_field(
        "quality", "Preset", "quality is 20 guided steps; fast is 4, with LCM-LoRA."
    )
    steps: int = define_number_field(0, "Steps", "Denoising steps; 0 takes the preset's.", 0, 50)
    guidance: float = define_number_field(
        0.0, "Guidance", "How closely to follow the prompt; 0 takes the preset's.", 0, 20
    )
    method: DiffusionMethod = define_choice_field(
        "phd", "Method", "PhD, or one of the paper's ablations without the module."
    )
    connections: int = define_number_field(
        13, "Connections", "Keep only the module's first connections; 13 is all.", 0, 13
    )

    @property
    def step_count(self) -> int:
        return self.steps or {"quality": 20, "fast": 4}[self.preset]

    @property
    def guidance_scale(self) -> float:
        """The classifier-free guidance scale as diffusers defines it: the paper's w + 1."""
        return self.guidance or {"quality": 7.5, "fast": 1.0}[self.preset]


class HarmonizeSettings(DiffusionSettings, RelightingSettings):
    """The keywords of `Pipeline.harmonize`, and all that an engine receives."""


class RenderSettings(SettingsGroup):
    shadow: bool = define_boolean_field(
        True, "Shadow", "Shade the ground where the subject stands."
    )
    texture: bool = define_boolean_field(
        True, "Blur and grain", "Match the blur and grain of the scene."
    )
    blend: BlendMethod = define_choice_field(
        "alpha", "Blend", "How the edge is blended. All but alpha are baselines on a binary mask."
    )


class ComposeSettings(HarmonizeSettings, RenderSettings, SceneSettings, CutoutSettings):
    """The keywords of `Pipeline.compose`."""


class PromptTemplateSettings(SettingsGroup):
    subject_name: str = define_text_field(
        "Subject", "What the subject is, such as “a dog”; the prompt is then the place."
    )
    style: str = define_text_field("Style", "A style, such as “watercolor”.")


class GenerateSettings(
    PromptTemplateSettings, HarmonizeSettings, PlacementSettings, CutoutSettings
):
    """The keywords of `Pipeline.generate`."""

    @property
    def full_prompt(self) -> str:
        """The paper's prompt template, filled with the parts that are set."""
        scene = (
            f"a photo of {self.subject_name} in {self.prompt}" if self.subject_name else self.prompt
        )
        return f"{scene}, in {self.style}" if self.style else scene


class JobType(StrEnum):
    """Recipes store these values."""

    COMPOSE = "compose"
    HARMONIZE = "harmonize"  # may change only the subject's pixels
    GENERATE = "generate"  # has no scene image


class JobSpec(NamedTuple):
    settings_class: type[SettingsGroup]
    required_roles: tuple[str, ...]  # a role is the keyword of an input image
    optional_roles: tuple[str, ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required_roles + self.optional_roles


JOB_SPECS = {
    JobType.COMPOSE: JobSpec(ComposeSettings, ("scene", "subject"), ("region", "subject_mask")),
    JobType.HARMONIZE: JobSpec(HarmonizeSettings, ("composite", "mask")),
    JobType.GENERATE: JobSpec(GenerateSettings, ("subject",), ("subject_mask",)),
}
