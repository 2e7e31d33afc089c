"""The scene panel: the scene image, its occluders, and the subjects already merged into it."""

from typing import Any

import gradio as gr

from phd_demo.composition import SceneSettings, SelectionSettings
from phd_demo.errors import InputError, UserError
from phd_demo.ui import html_components, previews
from phd_demo.ui.app_context import AppContext, ResultHandle
from phd_demo.ui.request_validation import (
    PRIVATE_EVENT_OPTIONS,
    ComponentUpdates,
    create_output_path,
    format_error_message,
    parse_panel_value,
    show_errors_as_toasts,
    translate_unexpected_errors,
)
from phd_demo.ui.subject_panel import load_panel_image

MAX_SUBJECTS = 16


class ScenePanel:
    """Adding a subject makes the current result the scene, losslessly.

    For undo, `scene_history` in the editor's value holds both panels' values before each addition.
    """

    def __init__(self, context: AppContext) -> None:
        self._context, self._pipeline = context, context.pipeline
        self.component = html_components.create_scene_editor()

    def connect_events(
        self, picker: gr.HTML, add_subject_button: gr.Button, result_state: gr.State
    ) -> None:
        self._picker, editor, options = picker, self.component, PRIVATE_EVENT_OPTIONS
        editor.file_uploaded(self._load_upload, None, editor, trigger_mode="multiple", **options)
        editor.occluders_requested(
            self._segment_occluders, editor, editor, trigger_mode="always_last", **options
        )
        editor.previous_scene_requested(self._restore_scene, editor, [picker, editor], **options)
        add_subject_button.click(
            self._use_result_as_scene,
            [picker, editor, result_state],
            [editor, result_state],
            **options,
        )

    def _load_upload(self, event: gr.EventData) -> Any:
        return load_panel_image(self._pipeline, getattr(event, "file", None), "scene")

    def _segment_occluders(self, editor_value: Any) -> Any:
        try:
            with translate_unexpected_errors():
                scene_path, settings = parse_panel_value(editor_value, "scene", SceneSettings)
                profile = self._pipeline.load_image(scene_path, "scene").profile
                occluders = self._pipeline.segment_occluders(scene_path, settings["in_front"])
        except UserError as error:
            return gr.update(occluders={"error": format_error_message(error)})
        previews_by_point = {
            previews.join_integers(point): previews.build_occluder_preview(occluder, profile)
            for point, occluder in zip(settings["in_front"], occluders, strict=True)
        }
        return gr.update(
            occluders={"file": editor_value["file"], "previewsByPoint": previews_by_point}
        )

    def _use_result_as_scene(
        self, picker_value: Any, editor_value: Any, handle: ResultHandle | None
    ) -> list[Any]:
        with show_errors_as_toasts():
            history = _parse_scene_history(editor_value)
            if handle is None:
                raise InputError(
                    "This result is already in the scene; place another and harmonize."
                )
            if len(history) + 1 >= MAX_SUBJECTS:
                raise InputError(f"A scene holds up to {MAX_SUBJECTS} subjects; download this one.")
            result = self._context.get_result(handle)
            scene_path, _ = parse_panel_value(editor_value, "scene", SceneSettings)
            if result.scene.digest != self._pipeline.load_image(scene_path, "scene").digest:
                raise InputError("The scene has changed since this result; harmonize first.")
            result_path = result.save(create_output_path("scene.png"))
        history.append({"picker": picker_value, "editor": editor_value | {"scene_history": None}})
        retained_settings = {name: editor_value.get(name) for name in ("light", "in_front")}
        editor_update = load_panel_image(
            self._pipeline, str(result_path), "scene", scene_history=history, **retained_settings
        )
        return [editor_update, None]

    def _restore_scene(self, editor_value: Any) -> ComponentUpdates:
        with show_errors_as_toasts():
            *history, entry = _parse_scene_history(editor_value) or [{}]
            subject, selection = parse_panel_value(
                entry.get("picker"), "subject", SelectionSettings
            )
            scene, scene_settings = parse_panel_value(entry.get("editor"), "scene", SceneSettings)
        return {
            self._picker: load_panel_image(self._pipeline, str(subject), "subject", **selection),
            self.component: load_panel_image(
                self._pipeline, str(scene), "scene", scene_history=history, **scene_settings
            ),
        }


def _parse_scene_history(editor_value: Any) -> list[dict[str, Any]]:
    history = editor_value.get("scene_history") if isinstance(editor_value, dict) else None
    if not isinstance(history, list):
        return []
    return [entry for entry in history if isinstance(entry, dict)]
