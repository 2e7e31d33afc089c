"""Conversion between settings and strings, for CSV cells and URL query parameters."""

import re
from collections.abc import Mapping
from typing import Any

from phd_demo.composition import ComposeSettings
from phd_demo.formats.number_parsing import normalize_number, normalize_number_text

_TRUE_STRINGS = {"true", "yes", "y", "on", "1", "x", "wahr", "vrai", "verdadero", "vero"}
_FALSE_STRINGS = {"false", "no", "n", "off", "0", "falsch", "faux", "falso"}
MAX_PLAUSIBLE_COORDINATE = 99_999  # so 412.375 is a fraction of a pixel, and 1.200 is ambiguous


def serialize_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Format the fields of ComposeSettings that differ from their defaults, and omit the rest."""
    return {
        name: _format_value(value)
        for name, value in settings.items()
        if name in ComposeSettings.model_fields
        and value != ComposeSettings.model_fields[name].default
    }


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return (";" if isinstance(value[0], tuple) else ",").join(map(_format_value, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_settings(texts: Mapping[str, str]) -> dict[str, Any]:
    """Return keywords for `Pipeline.compose`, which validates them."""
    return {name: _parse_value(name, text) for name, text in texts.items()}


def _parse_value(name: str, text: str) -> Any:
    field = ComposeSettings.model_fields.get(name)
    if field is None or field.annotation is str:
        return text
    if isinstance(field.default, bool):
        word = text.lower()
        return word in _TRUE_STRINGS if word in _TRUE_STRINGS | _FALSE_STRINGS else text
    if isinstance(field.default, int | float):
        number_text = text.removesuffix("°") if name == "rotate" else text
        return normalize_number(name, number_text, maximum=field.metadata[1].le)
    if isinstance(field.default, str):
        return text.lower()
    text = normalize_number_text(text)
    groups = re.split(r"[;\s]+", re.sub(r"\s*,\s*", ",", re.sub(r"[\])]\s*,", ";", text)).strip())
    groups = [group.strip("[]()") for group in groups]
    groups = [_normalize_coordinates(name, group) for group in groups if group]
    is_single_tuple = field.default is None or not any("," in group for group in groups)
    return ",".join(groups) if is_single_tuple else groups


def _normalize_coordinates(name: str, text: str) -> str:
    numbers = text.split(",")
    return ",".join(normalize_number(name, number, MAX_PLAUSIBLE_COORDINATE) for number in numbers)
