"""The flags of `phd-demo evaluate`."""

from phd_demo.runtime.settings_group import (
    SettingsGroup,
    define_boolean_field,
    define_model_source_field,
    define_number_field,
    define_pattern_field,
)


class EvaluationSettings(SettingsGroup):
    limit: int = define_number_field(
        0, "Limit", "The maximum number of cases per dataset; 0 takes all.", 0, 10**6
    )
    baselines: bool = define_boolean_field(
        False, "Baselines", "Also score stock SAM, pymatting and the blends."
    )
    clip: str = define_model_source_field(
        "openai/clip-vit-base-patch32", "The CLIP model of the paper's metrics."
    )
    coco: str = define_pattern_field(
        "DIRECTORY", "COCO's images, for the FID against them.", "a directory"
    )
