"""The main tab: select a subject, place it in a scene, and harmonize it."""

from functools import partial
from typing import Any

import gradio as gr
from PIL import Image

from phd_demo.composition import (
    MAX_VARIATIONS,
    ComposeSettings,
    DiffusionSettings,
    EdgeSettings,
    RelightingSettings,
    RenderSettings,
    SceneSettings,
    SelectionSettings,
)
from phd_demo.engines.settings import EngineSettings
from phd_demo.formats.example_manifest import Example, read_examples, render_credits_markdown
from phd_demo.imaging.stroke_rasterization import rasterize_strokes
from phd_demo.result import CompositeResult
from phd_demo.ui import html_components
from phd_demo.ui.app_context import AppContext
from phd_demo.ui.controls import create_controls
from phd_demo.ui.latency_notice import get_latency_notice
from phd_demo.ui.permalinks import parse_permalink_query
from phd_demo.ui.request_validation import (
    PRIVATE_EVENT_OPTIONS,
    ComponentUpdates,
    parse_panel_value,
    show_errors_as_toasts,
)
from phd_demo.ui.result_panel import ResultPanel
from phd_demo.ui.scene_panel import ScenePanel
from phd_demo.ui.settings import RegionSettings
from phd_demo.ui.subject_panel import SubjectPanel, load_panel_image

_SCROLL_TO_RESULT_SCRIPT = """() => document.getElementById("compose-result")
    .scrollIntoView({behavior: "smooth", block: "nearest"})"""


class ComposeTab:
    """Holds only components. A visitor's input is in the browser, as the two panels' values."""

    def __init__(self, context: AppContext, page: gr.Blocks) -> None:
        self._context, self._pipeline, self._examples = context, context.pipeline, read_examples()
        self._create_components()
        self._connect_events(page)

    def _create_components(self) -> None:
        thumbnails = [(example.thumbnail_path, example.title) for example in self._examples]
        self._gallery = html_components.create_thumbnail_gallery(
            "Examples", value=thumbnails, elem_id="examples"
        )
        with gr.Row(elem_classes="step-row"):
            with gr.Column(scale=3, min_width=260):
                self._subject_panel = SubjectPanel(self._pipeline, "subject-picker")
            with gr.Column(scale=5, min_width=330):
                self._scene_panel = ScenePanel(self._context)
            extra_labels = "Other lightings", "Add another subject"
            self._result_panel = ResultPanel(
                self._context, "Make it belong", "Harmonize", "compose-result", *extra_labels
            )
        with gr.Accordion("Advanced settings", open=False):
            with gr.Tab("Light"), gr.Row():
                self._engine_control = create_controls(EngineSettings)["engine"]
                self._controls = create_controls(RelightingSettings)
            with gr.Tab("Edges and shadow"), gr.Row():
                self._edge_controls = create_controls(EdgeSettings)
                self._controls |= self._edge_controls | create_controls(RenderSettings)
            with gr.Tab("Stable Diffusion"), gr.Row():
                self._controls |= create_controls(DiffusionSettings)
        with gr.Accordion("Photo credits", open=False):
            gr.Markdown(render_credits_markdown())

    def _connect_events(self, page: gr.Blocks) -> None:
        picker, editor = self._subject_panel.component, self._scene_panel.component
        result_panel, options = self._result_panel, PRIVATE_EVENT_OPTIONS
        variations_button, add_subject_button = result_panel.extra_buttons
        self._subject_panel.connect_events(editor, self._edge_controls)
        self._scene_panel.connect_events(
            picker, add_subject_button, result_panel.displayed_result_state
        )
        inputs = [picker, editor, self._engine_control, *self._controls.values()]
        example_event = self._gallery.select(
            self._load_selected_example, None, [*inputs, self._gallery], **options
        )
        example_event.success(None, js=_SCROLL_TO_RESULT_SCRIPT, **options)
        self._autorun_state = gr.State(None)  # a permalink changes it to start its job
        page.load(self._load_permalink, None, [*inputs, self._autorun_state], **options)
        triggers = result_panel.run_button.click, example_event.success, self._autorun_state.change
        jobs = dict.fromkeys(triggers, self._compose_subject)
        jobs[variations_button.click] = partial(self._compose_subject, variations=MAX_VARIATIONS)
        result_panel.connect_jobs(jobs, inputs)
        self._engine_control.input(
            self._get_engine_notice, self._engine_control, result_panel.status_line, **options
        )

    def _is_engine_expensive(self, engine_name: str) -> bool:
        return self._pipeline.using(engine_name).engine_spec.is_expensive

    def _get_engine_notice(self, engine_name: str) -> str:
        return get_latency_notice(self._context) if self._is_engine_expensive(engine_name) else ""

    def _load_selected_example(self, event: gr.SelectData) -> ComponentUpdates:
        example = self._examples[event.index]
        updates = self._build_input_updates(example, ComposeSettings.parse(example.settings))
        # Deselect the example, so that a second click on it fires the event again.
        return updates | {self._gallery: gr.update(selected_index=None)}

    def _load_permalink(self, request: gr.Request) -> Any:
        if "example" not in request.query_params:
            return gr.skip()
        with show_errors_as_toasts():
            example, engine_name, settings = parse_permalink_query(dict(request.query_params))
        # A link alone starts an expensive engine only where the default engine is expensive too.
        should_run = (
            not self._is_engine_expensive(engine_name) or self._context.is_default_engine_expensive
        )
        updates = {self._engine_control: engine_name, self._autorun_state: should_run or None}
        return self._build_input_updates(example, settings) | updates

    def _build_input_updates(self, example: Example, settings: ComposeSettings) -> ComponentUpdates:
        selection = SelectionSettings.extract_from(settings).model_dump()
        scene_settings = SceneSettings.extract_from(settings).model_dump()
        return {
            self._subject_panel.component: load_panel_image(
                self._pipeline, str(example.subject), "subject", **selection
            ),
            self._scene_panel.component: load_panel_image(
                self._pipeline, str(example.scene), "scene", **scene_settings
            ),
            **{control: getattr(settings, name) for name, control in self._controls.items()},
        }

    def _compose_subject(
        self, picker_value: Any, editor_value: Any, engine_name: str, *values: Any, **overrides: Any
    ) -> CompositeResult:
        """`values` are those of `self._controls`, in order."""
        subject_path, selection = parse_panel_value(picker_value, "subject", SelectionSettings)
        scene_path, scene_settings = parse_panel_value(editor_value, "scene", SceneSettings)
        strokes = parse_panel_value(editor_value, "scene", RegionSettings)[1]["strokes"]
        if scene_settings["box"] and strokes:
            scene_size = self._pipeline.load_image(scene_path, "scene").size
            region = Image.fromarray(rasterize_strokes(strokes, scene_size) > 0.5)
            scene_settings |= {"box": None, "region": region}
        control_settings = dict(zip(self._controls, values, strict=True)) | overrides
        return self._pipeline.using(engine_name).compose(
            scene_path, subject_path, **selection, **scene_settings, **control_settings
        )
