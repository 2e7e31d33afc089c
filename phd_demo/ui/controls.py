"""Gradio controls, derived from the fields of a SettingsGroup."""

from typing import Any, Literal, get_args, get_origin

import gradio as gr
from pydantic.fields import FieldInfo

from phd_demo.runtime.settings_group import SettingsGroup

_MAX_SLIDER_VALUE = 100  # a field with a larger maximum gets a number box


def create_controls(group: type[SettingsGroup], *names: str) -> dict[str, Any]:
    """Return a control for each field in `names`, or by default for each field of `group`."""
    return {name: _create_control(group.model_fields[name]) for name in names or group.model_fields}


def _create_control(field: FieldInfo) -> Any:
    options = {"value": field.default, "label": field.title, "info": field.description}
    if field.annotation is bool:
        return gr.Checkbox(**options)
    if field.annotation is str:
        return gr.Textbox(**options, max_length=field.metadata[0].max_length)
    if get_origin(field.annotation) is Literal:
        return gr.Dropdown(list(get_args(field.annotation)), filterable=False, **options)
    minimum, maximum = field.metadata[0].ge, field.metadata[1].le
    if maximum > _MAX_SLIDER_VALUE:
        return gr.Number(precision=0, **options)
    return gr.Slider(minimum, maximum, step=1 if field.annotation is int else 0.05, **options)
