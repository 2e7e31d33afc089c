"""The server's settings, and those that only the page sends."""

import os
from collections.abc import Mapping
from typing import Any, Self

from phd_demo.runtime.coordinate_fields import Strokes, define_strokes_field
from phd_demo.runtime.settings_group import (
    SettingsGroup,
    define_boolean_field,
    define_number_field,
    define_pattern_field,
)


class RegionSettings(SettingsGroup):
    """The brush strokes that the page rasterizes into `region`."""

    strokes: Strokes = define_strokes_field(
        "Brush", "A brush stroke on the scene. A negative radius erases."
    )


class VoteSyncSettings(SettingsGroup):
    votes_dataset: str = define_pattern_field(
        "OWNER/NAME", "A private Hub dataset to store votes in.", "OWNER/NAME", "[^/]+/[^/]+"
    )


class ServerSettings(VoteSyncSettings):
    host: str = define_pattern_field(
        "ADDRESS", "The address to listen on. Default: 127.0.0.1.", "an address"
    )
    port: int = define_number_field(0, "Port", "0 takes the first free one from 7860.", 0, 65535)
    share: bool = define_boolean_field(False, "Share", "Also open a public gradio.live link.")
    auth: str = define_pattern_field(
        "USER:PASSWORD", "Require visitors to log in.", "USER:PASSWORD", "[^:]+:.+", is_secret=True
    )
    votes: str = define_pattern_field(
        "FILE", "The votes' SQLite file. Default: in your data directory.", "a file"
    )

    @classmethod
    def parse_with_environment(cls, values: Mapping[str, Any]) -> Self:
        """Take each setting that `values` lacks from the variable PHD_DEMO_<NAME>."""
        variables = {name: os.environ.get(f"PHD_DEMO_{name.upper()}") for name in cls.model_fields}
        return cls.parse({name: text for name, text in variables.items() if text} | dict(values))
