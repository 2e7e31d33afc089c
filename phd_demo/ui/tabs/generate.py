"""The generation tab: Stable Diffusion generates a scene around the subject."""

from typing import Any

import gradio as gr

from phd_demo.composition import (
    DiffusionSettings,
    PromptTemplateSettings,
    RelightingSettings,
    SelectionSettings,
)
from phd_demo.engines.table import PROMPT_ENGINE
from phd_demo.result import CompositeResult
from phd_demo.ui import html_components
from phd_demo.ui.app_context import AppContext
from phd_demo.ui.controls import create_controls
from phd_demo.ui.latency_notice import get_latency_notice
from phd_demo.ui.request_validation import PRIVATE_EVENT_OPTIONS, parse_panel_value
from phd_demo.ui.result_panel import ResultPanel
from phd_demo.ui.subject_panel import SubjectPanel


class GenerateTab:
    def __init__(self, context: AppContext, tab: gr.Tab) -> None:
        self._pipeline = context.pipeline.using(PROMPT_ENGINE.name)
        with gr.Row(elem_classes="step-row"):
            with gr.Column(scale=3, min_width=260):
                subject_panel = SubjectPanel(context.pipeline, "generate-picker")
            with gr.Column(scale=5, min_width=330, elem_classes="prompt-panel"):
                html_components.create_step_heading("2", "Describe a scene")
                self._controls = create_controls(DiffusionSettings, "prompt")
                self._controls |= create_controls(PromptTemplateSettings)
                self._controls |= create_controls(DiffusionSettings, "preset")
            result_panel = ResultPanel(context, "Paint it", "Generate", "generate-result")
        with gr.Accordion("Advanced settings", open=False), gr.Row():
            self._controls |= create_controls(
                DiffusionSettings, "negative_prompt", "steps", "guidance"
            )
            self._controls |= create_controls(RelightingSettings, "detail", "seed", "variations")
        subject_panel.connect_events()
        inputs = [subject_panel.component, *self._controls.values()]
        result_panel.connect_jobs({result_panel.run_button.click: self._generate_scene}, inputs)
        status_line = result_panel.status_line
        tab.select(lambda: get_latency_notice(context), None, status_line, **PRIVATE_EVENT_OPTIONS)

    def _generate_scene(self, picker_value: Any, *control_values: Any) -> CompositeResult:
        subject_path, selection = parse_panel_value(picker_value, "subject", SelectionSettings)
        control_settings = dict(zip(self._controls, control_values, strict=True))
        return self._pipeline.generate(subject_path, **selection, **control_settings)
