"""The result panel: running and cancelling a job, its previews, and its downloads."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gradio as gr

from phd_demo.composition import MAX_VARIATIONS
from phd_demo.errors import UserError
from phd_demo.result import CompositeResult
from phd_demo.ui import html_components, previews
from phd_demo.ui.app_context import AppContext, ResultHandle, create_result_handle
from phd_demo.ui.background_tasks import run_with_progress
from phd_demo.ui.image_viewer import create_status_line
from phd_demo.ui.request_validation import (
    PRIVATE_EVENT_OPTIONS,
    ComponentUpdates,
    create_output_path,
    format_error_message,
    show_errors_as_toasts,
    translate_unexpected_errors,
)

type JobFunction = Callable[..., CompositeResult]

_DOWNLOAD_LABELS_BY_SUFFIX = {".jpg": "↓ JPEG", ".png": "↓ PNG"}


class ResultPanel:
    """`extra_labels` are those of `extra_buttons`, which are hidden until there is a result."""

    def __init__(
        self, context: AppContext, title: str, run_label: str, elem_id: str, *extra_labels: str
    ) -> None:
        self._context = context
        with gr.Column(scale=5, min_width=330, elem_id=elem_id, elem_classes="result-panel"):
            html_components.create_step_heading("3", title)
            self._comparison_slider = gr.ImageSlider(
                label="Plain paste and result",
                show_label=False,
                slider_position=6,
                buttons=["fullscreen"],
                interactive=False,
                elem_classes="comparison-slider",
            )
            self._variation_gallery = html_components.create_thumbnail_gallery(
                "Variations", visible=False
            )
            with gr.Row():
                layout = {"size": "md", "scale": 3, "min_width": 110}
                self.run_button = gr.Button(run_label, variant="primary", **layout)
                self._cancel_button = gr.Button("Cancel", visible=False, **layout)
                self._download_buttons = {
                    suffix: gr.DownloadButton(
                        label, size="md", min_width=80, scale=1, interactive=False
                    )
                    for suffix, label in _DOWNLOAD_LABELS_BY_SUFFIX.items()
                }
            with gr.Row(elem_classes="extra-actions", visible=False) as self._extra_button_row:
                self.extra_buttons = [
                    gr.Button(label, size="sm", scale=0, min_width=0) for label in extra_labels
                ]
            self.status_line = create_status_line()
        self.displayed_result_state = gr.State(None)
        self._outputs = [
            self._comparison_slider,
            self._variation_gallery,
            self._extra_button_row,
            *self._download_buttons.values(),
            self.status_line,
            self.run_button,
            self._cancel_button,
            self.displayed_result_state,
            context.latest_result_state,
        ]
        self._variation_gallery.select(
            self._select_variation,
            self.displayed_result_state,
            self._outputs,
            trigger_mode="always_last",
            **PRIVATE_EVENT_OPTIONS,
        )

    def connect_jobs(self, jobs_by_trigger: dict[Any, JobFunction], inputs: Sequence[Any]) -> None:
        """Make each trigger, such as `button.click`, call its job with the values of `inputs`."""

        def create_handler(job: JobFunction) -> Callable[..., Iterator[ComponentUpdates]]:
            def run_job(*values: Any) -> Iterator[ComponentUpdates]:
                handle = create_result_handle(partial(job, *values))
                yield from self._show_result(handle, is_new_job=True)

            return run_job

        options = PRIVATE_EVENT_OPTIONS | {"trigger_mode": "always_last"}
        job_events = [
            trigger(create_handler(job), inputs, self._outputs, concurrency_id="compose", **options)
            for trigger, job in jobs_by_trigger.items()
        ]
        self._cancel_button.click(
            lambda: self._build_idle_updates("Cancelled."),
            None,
            self._outputs,
            cancels=job_events,
            **PRIVATE_EVENT_OPTIONS,
        )

    def _select_variation(
        self, handle: ResultHandle | None, event: gr.SelectData
    ) -> Iterator[ComponentUpdates]:
        if handle and event.index in range(MAX_VARIATIONS):
            handle = replace(handle, variation_index=event.index)
            yield from self._show_result(handle, is_new_job=False)

    def _show_result(self, handle: ResultHandle, is_new_job: bool) -> Iterator[ComponentUpdates]:
        """Yield progress, then the previews, and then each download once it is written."""
        try:
            with translate_unexpected_errors():
                job_result = yield from run_with_progress(
                    lambda: self._context.get_all_variations(handle), self._build_busy_updates
                )
                variations = job_result.variations
                result = variations[handle.variation_index % len(variations)]
                note = " ".join(result.notes) or "Drag the divider to compare with the plain paste."
                updates = {
                    self._comparison_slider: previews.write_comparison_previews(result),
                    self._extra_button_row: gr.update(visible=bool(self.extra_buttons)),
                    self.displayed_result_state: handle,
                    self._context.latest_result_state: handle,
                    **self._build_idle_updates(f"{note}\nMade with the {result.engine} engine."),
                }
                for button in self._download_buttons.values():
                    updates[button] = gr.update(interactive=False)
                if is_new_job:
                    updates[self._variation_gallery] = _build_gallery_update(variations)
                yield updates
                for suffix, button in self._download_buttons.items():
                    path = result.save(create_output_path(f"composite{suffix}"))
                    yield {button: gr.update(value=str(path), interactive=True)}
        except UserError as error:
            yield self._build_idle_updates(format_error_message(error))
            with show_errors_as_toasts():
                raise

    def _build_busy_updates(self, progress_message: str) -> ComponentUpdates:
        return {
            self.status_line: f"{progress_message}…",
            self.run_button: gr.update(visible=False),
            self._cancel_button: gr.update(visible=True),
        }

    def _build_idle_updates(self, status_message: str) -> ComponentUpdates:
        return {
            self.status_line: status_message,
            self.run_button: gr.update(visible=True),
            self._cancel_button: gr.update(visible=False),
        }


def _build_gallery_update(variations: list[CompositeResult]) -> Any:
    paths = list(map(previews.write_thumbnail, variations)) if len(variations) > 1 else []
    return gr.update(value=paths, visible=bool(paths), selected_index=None)
