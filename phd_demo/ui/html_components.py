"""Custom HTML components. Gradio's ImageEditor would upload the whole image on every stroke."""

from pathlib import Path
from string import Template
from typing import Any

import gradio as gr

from phd_demo.composition import MAX_OCCLUDERS
from phd_demo.imaging.decoding import MAX_FILE_BYTES
from phd_demo.runtime.coordinate_fields import MAX_STROKE_POINTS

STATIC_DIRECTORY = Path(__file__).with_name("static")


def read_static_file(name: str) -> str:
    return (STATIC_DIRECTORY / name).read_text(encoding="utf-8")


def _render_tool_buttons(labels_by_tool: dict[str, str]) -> str:
    return "".join(
        f'<button type="button" data-tool="{tool}">{label}</button>'
        for tool, label in labels_by_tool.items()
    )


def _render_action_button(action: str, label: str, css_class: str = "") -> str:
    return f'<button type="button" class="{css_class}" data-action="{action}">{label}</button>'


def _create_image_panel(
    script_name: str, elem_id: str, props: dict[str, Any], **placeholders: str
) -> gr.HTML:
    """`placeholders` fill panel.html, and `props` are the initial values of the script's props."""
    template = Template(read_static_file("panel.html"))
    return gr.HTML(
        {},
        html_template=template.substitute(placeholders, max_file_megabytes=MAX_FILE_BYTES // 10**6),
        js_on_load=read_static_file("image_panel.js") + read_static_file(script_name),
        apply_default_css=False,
        elem_id=elem_id,
        preview=None,
        maxStrokePoints=MAX_STROKE_POINTS,
        **props,
    )


def create_subject_picker(elem_id: str) -> gr.HTML:
    """Its value is a dict with `file` and the fields of SelectionSettings."""
    return _create_image_panel(
        "subject_picker.js",
        elem_id,
        {"outline": None, "progressMessage": None},
        css_class="subject-picker",
        step_number="1",
        title="Pick a subject",
        upload_prompt="Choose a photo of your subject",
        keyboard_help="The subject's photo. "
        "Arrows move the cursor, Enter adds a part, Delete removes one.",
        frame_overlay='<svg viewBox="0 0 1000 1000" preserveAspectRatio="none">'
        '<path class="background-overlay"/><path class="subject-outline"/></svg>'
        '<canvas></canvas><div class="prompt-points"></div>',
        viewport_overlay='<div class="candidates" role="group" aria-label="Other choices"></div>',
        primary_tools=_render_tool_buttons({"positive-point": "Add", "negative-point": "Remove"}),
        secondary_tools=_render_tool_buttons({"mask-brush": "Paint in", "mask-eraser": "Rub out"})
        + _render_action_button("reset-selection", "Reset"),
    )


def create_scene_editor() -> gr.HTML:
    """Its value has `file`, `scene_history`, and the fields of SceneSettings and RegionSettings."""
    placement_tools = {"move": "Move", "box": "Box", "brush": "Brush", "eraser": "Eraser"}
    return _create_image_panel(
        "scene_editor.js",
        "scene-editor",
        {"sprite": None, "occluders": None, "maxOccluders": MAX_OCCLUDERS},
        css_class="scene-editor",
        step_number="2",
        title="Place it in a scene",
        upload_prompt="Choose a photo of a scene",
        keyboard_help="The scene. "
        "Arrows move the subject, plus and minus resize, brackets turn, F flips.",
        frame_overlay='<canvas></canvas><div class="sprite" hidden><img alt="" draggable="false">'
        '<i data-handle="resize"></i><i data-handle="rotate"></i></div>'
        '<div class="occluders"></div><i class="light-handle" hidden></i>',
        viewport_overlay="",
        primary_tools=_render_tool_buttons(placement_tools)
        + _render_action_button("flip", "Flip", "needs-subject"),
        secondary_tools=_render_tool_buttons({"light": "Light", "occluder": "Keep in front"})
        + _render_action_button("toggle-erase", "Clear the area")
        + _render_action_button("set-in-place", "In place", "needs-subject"),
    )


def create_step_heading(step_number: str, title: str) -> gr.HTML:
    heading = f"<h2><b>{step_number}</b>{title}</h2>"
    markup = f'<section class="panel"><header>{heading}</header></section>'
    return gr.HTML(markup, js_on_load=None, apply_default_css=False)


def create_thumbnail_gallery(label: str, **options: Any) -> gr.Gallery:
    """Return one row of selectable thumbnails."""
    return gr.Gallery(
        label=label,
        show_label=False,
        allow_preview=False,
        object_fit="cover",
        interactive=False,
        buttons=[],
        elem_classes="thumbnail-row",
        **options,
    )
