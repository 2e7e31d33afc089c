"""The settings that a Pipeline is constructed with."""

from phd_demo.engines.table import AUTO_ENGINE_NAME, EngineChoice
from phd_demo.runtime.settings_group import (
    SettingsGroup,
    define_choice_field,
    define_model_source_field,
)
from phd_demo.subject.settings import SegmenterSettings

SD15_REPOSITORY = "stable-diffusion-v1-5/stable-diffusion-v1-5"


class DiffusionModelSettings(SettingsGroup):
    """The Hub ids or directories of the `sd15` engine's networks."""

    model: str = define_model_source_field(
        SD15_REPOSITORY, "A model of the Stable Diffusion 1.5 family."
    )
    module: str = define_model_source_field(
        "lllyasviel/control_v11p_sd15_inpaint", "A trained module, or an inpainting ControlNet."
    )
    fast_lora: str = define_model_source_field(
        "latent-consistency/lcm-lora-sdv1-5", "The fast preset's LCM-LoRA."
    )
    fast_vae: str = define_model_source_field(
        "madebyollin/taesd", "The fast preset's tiny autoencoder."
    )


class EngineSettings(SettingsGroup):
    engine: EngineChoice = define_choice_field(
        AUTO_ENGINE_NAME,
        "Engine",
        "The harmonization model. auto is sd15 on a GPU, and compact elsewhere.",
    )


class ModelSettings(DiffusionModelSettings, SegmenterSettings, EngineSettings):
    """The keywords of `Pipeline`."""
