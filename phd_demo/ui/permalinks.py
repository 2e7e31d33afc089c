"""URL queries that encode a gallery example and its settings. They can name no other image."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from phd_demo.composition import ComposeSettings
from phd_demo.engines.settings import EngineSettings
from phd_demo.engines.table import AUTO_ENGINE_NAME
from phd_demo.errors import InputError
from phd_demo.formats.example_manifest import Example, read_examples
from phd_demo.formats.settings_codec import parse_settings, serialize_settings
from phd_demo.imaging.decoding import compute_source_digest
from phd_demo.result import CompositeResult


def build_permalink_query(result: CompositeResult) -> str:
    """Return "" unless the result's images are exactly an example's scene and subject."""
    input_digests = {role: image.digest for role, image in result.request.images.items()}
    for example in read_examples():
        example_digests = {
            "scene": compute_source_digest(example.scene, "scene"),
            "subject": compute_source_digest(example.subject, "subject"),
        }
        if input_digests == example_digests:
            query = {"example": example.name, "engine": result.engine}
            return "?" + urlencode(query | serialize_settings(result.request.settings), safe=",")
    return ""


def parse_permalink_query(query: Mapping[str, str]) -> tuple[Example, str, ComposeSettings]:
    """Return the example, the engine's name and the settings.

    A query without `engine`, such as one typed by hand, starts from the example's settings.
    """
    examples = {example.name: example for example in read_examples()}
    if (example := examples.get(query["example"])) is None:
        raise InputError(f"The gallery has no example {query['example']!r:.40}; choose one above.")
    base_settings: dict[str, Any] = {} if "engine" in query else example.settings
    overrides = parse_settings(
        {name: text for name, text in query.items() if name in ComposeSettings.model_fields}
    )
    engine_name = EngineSettings.parse({"engine": query.get("engine", AUTO_ENGINE_NAME)}).engine
    return example, engine_name, ComposeSettings.parse(base_settings | overrides)
