"""The keyword types, and the engine table."""

from dataclasses import replace

import pytest

from phd_demo import InputError, Pipeline, composition, keywords
from phd_demo.engines import table
from phd_demo.engines.settings import ModelSettings
from tests.sample_images import create_solid_image, create_two_color_cutout


@pytest.mark.parametrize(
    ("keyword_type", "settings_class"),
    [
        (keywords.ComposeKeywords, composition.ComposeSettings),
        (keywords.GenerateKeywords, composition.GenerateSettings),
        (keywords.HarmonizeKeywords, composition.HarmonizeSettings),
        (keywords.CutoutKeywords, composition.CutoutSettings),
        (keywords.SelectionKeywords, composition.SelectionSettings),
        (keywords.ModelKeywords, ModelSettings),
    ],
)
def test_keyword_type_matches_its_settings_group(keyword_type, settings_class):
    assert keyword_type.__optional_keys__ == settings_class.model_fields.keys() - {"engine"}
    for name, annotation in keyword_type.__annotations__.items():
        if annotation in (bool, int, float, str):
            assert settings_class.model_fields[name].annotation is annotation


def test_pipeline_follows_capabilities_and_not_engine_names(monkeypatch):
    images = create_solid_image("gray"), create_two_color_cutout()
    with pytest.raises(InputError, match="cannot use prompt"):
        Pipeline(engine="none").compose(*images, prompt="a park")

    spec = replace(table.PASTE_ENGINE, supports_prompts=True, supports_baseline_blends=False)
    monkeypatch.setitem(table.ENGINE_SPECS, spec.name, spec)
    assert Pipeline(engine="none").compose(*images, prompt="a park").engine == "none"
    with pytest.raises(InputError, match="without the none engine"):
        Pipeline(engine="none").compose(*images, blend="hard")
