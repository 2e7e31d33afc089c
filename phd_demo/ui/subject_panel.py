"""The subject panel: the subject image, and the prompts that select the subject in it."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from phd_demo.composition import SelectionSettings
from phd_demo.errors import UserError
from phd_demo.pipeline import Pipeline
from phd_demo.ui import html_components, previews
from phd_demo.ui.background_tasks import run_with_progress
from phd_demo.ui.request_validation import (
    PRIVATE_EVENT_OPTIONS,
    ComponentUpdates,
    format_error_message,
    parse_panel_value,
    show_errors_as_toasts,
    translate_unexpected_errors,
    validate_upload_path,
)

_CANDIDATE_OUTLINE_TOLERANCE = 8  # in viewBox units; candidates are shown as thumbnails


def load_panel_image(pipeline: Pipeline, path: Any, role: str, **settings: Any) -> Any:
    """Return the update that shows an image in a panel. An invalid file only raises a toast."""
    with show_errors_as_toasts():
        image = pipeline.load_image(validate_upload_path(path, role), role)
        preview = previews.build_image_preview(image)
        return gr.update(value={"file": path, **settings}, preview=preview)


class SubjectPanel:
    def __init__(self, pipeline: Pipeline, elem_id: str) -> None:
        self._pipeline = pipeline
        self.component = html_components.create_subject_picker(elem_id)

    def connect_events(
        self, scene_editor: gr.HTML | None = None, edge_controls: dict[str, Any] | None = None
    ) -> None:
        """`scene_editor` receives the cutout, made with the values of `edge_controls`."""
        self._scene_editor, self._edge_controls = scene_editor, edge_controls or {}
        self.component.file_uploaded(
            self._load_upload,
            None,
            self.component,
            trigger_mode="multiple",
            **PRIVATE_EVENT_OPTIONS,
        )
        inputs = [self.component, *self._edge_controls.values()]
        gr.on(
            [component.change for component in inputs],
            self._segment_subject,
            inputs,
            [self.component] if scene_editor is None else [self.component, scene_editor],
            trigger_mode="always_last",
            **PRIVATE_EVENT_OPTIONS,
        )

    def _load_upload(self, event: gr.EventData) -> Any:
        return load_panel_image(self._pipeline, getattr(event, "file", None), "subject")

    def _segment_subject(self, picker_value: Any, *edge_values: Any) -> Iterator[ComponentUpdates]:
        """Yield a coarse outline if there is no prompt, the exact outline, and then the sprite."""
        if not (isinstance(picker_value, dict) and (file := picker_value.get("file"))):
            yield gr.skip()
            return
        outline = {"file": file, "selectionKey": previews.build_selection_key(picker_value)}
        cutout = None

        def update_picker(progress_message: str | None, **props: Any) -> ComponentUpdates:
            return {self.component: gr.update(progressMessage=progress_message, **props)}

        try:
            with translate_unexpected_errors():
                path, selection = parse_panel_value(picker_value, "subject", SelectionSettings)
                if SelectionSettings.parse(selection) == SelectionSettings():
                    coarse_mask = yield from run_with_progress(
                        lambda: self._pipeline.estimate_coarse_mask(path), update_picker
                    )
                    coarse_outline = {"file": file, "path": previews.trace_svg_outline(coarse_mask)}
                    yield update_picker("Sharpening the outline", outline=coarse_outline)
                probability_map = yield from run_with_progress(
                    lambda: self._pipeline.segment_subject(path, **selection), update_picker
                )
                outline["candidatePaths"] = [
                    previews.trace_svg_outline(mask.astype("float32"), _CANDIDATE_OUTLINE_TOLERANCE)
                    for mask in self._pipeline.candidates(path, **selection)
                ]
                svg_path = previews.trace_svg_outline(probability_map)
                yield update_picker(None, outline=outline | {"path": svg_path})
                edge_settings = dict(zip(self._edge_controls, edge_values, strict=True))
                cutout = self._pipeline.cutout(path, **edge_settings, **selection)
        except UserError as error:
            yield update_picker(None, outline=outline | {"error": format_error_message(error)})
        if self._scene_editor is not None:
            sprite = cutout and previews.build_sprite_preview(cutout)
            yield {self._scene_editor: gr.update(sprite=sprite)}
