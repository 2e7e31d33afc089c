"""The `none` engine: the unharmonized baseline."""

from phd_demo.composition import HarmonizeSettings
from phd_demo.engines.protocol import Engine, HarmonizationInput, HarmonizationOutput
from phd_demo.engines.registry import EngineRegistry
from phd_demo.render.detail_attenuation import attenuate_detail


class PasteOnlyEngine:
    def harmonize(
        self, inputs: HarmonizationInput, settings: HarmonizeSettings
    ) -> HarmonizationOutput:
        layers = inputs.build_layer_stack(attenuate_detail(inputs.subject, settings.detail))
        return HarmonizationOutput([layers] * settings.variations, weights="none")


def create_engine(registry: EngineRegistry) -> Engine:
    return PasteOnlyEngine()
