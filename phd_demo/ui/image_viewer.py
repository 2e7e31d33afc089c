"""Shared by the QA tabs: an image viewer, a status line, and the tasks that update them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gradio as gr
from PIL import Image

from phd_demo.errors import UserError
from phd_demo.imaging.arrays import RGB, get_array_size
from phd_demo.imaging.encoding import write_image
from phd_demo.qa.crops import VIEWER_JS_PATH, LabeledImage
from phd_demo.ui.background_tasks import run_with_progress
from phd_demo.ui.request_validation import (
    PRIVATE_EVENT_OPTIONS,
    ComponentUpdates,
    create_output_path,
    format_error_message,
    get_file_url,
    translate_unexpected_errors,
)

_WATCH_VIEW_SCRIPT = """
const renderView = () => showViewer(element.querySelector(".viewer"), props.view);
watch("view", renderView);
renderView();
"""


def create_image_viewer(elem_id: str) -> gr.HTML:
    return gr.HTML(
        html_template='<div class="viewer"></div>',
        js_on_load=VIEWER_JS_PATH.read_text("utf-8") + _WATCH_VIEW_SCRIPT,
        apply_default_css=False,
        elem_id=elem_id,
        view=None,
    )


def show_images(panes: Sequence[LabeledImage], **view_options: Any) -> Any:
    """Return the update that displays `panes` in a viewer. viewer.js lists the `view_options`."""
    pane_props = [
        {"src": _write_served_image(pane.pixels), "label": pane.label, "note": pane.note}
        for pane in panes
    ]
    return gr.update(view={"panes": pane_props, **view_options})


def show_synchronized_images(
    panes: Sequence[LabeledImage],
    seam_point: tuple[int, int] | None = None,
    starts_on_seam: bool = False,
) -> Any:
    """Like `show_images`, for panes of equal size, which zoom and pan together."""
    size = get_array_size(panes[0].pixels)
    return show_images(panes, size=size, seamPoint=seam_point, startsOnSeam=starts_on_seam)


def _write_served_image(pixels: RGB) -> str:
    """Return the URL of the new file."""
    return get_file_url(write_image(Image.fromarray(pixels), create_output_path("view.jpg")))


def create_status_line() -> gr.Textbox:
    """A Textbox renders no markup, so a file name or a prompt in a message stays text."""
    return gr.Textbox(
        label="Status", container=False, interactive=False, elem_classes="status-line"
    )


def connect_task(
    triggers: Sequence[Any],
    task: Callable[..., ComponentUpdates],
    inputs: Any,
    outputs: list[Any],
    status_line: gr.Textbox,
) -> Any:
    """Run `task` on each trigger, with its progress and any error in `status_line`."""

    def run_task(*values: Any) -> Iterator[ComponentUpdates]:
        try:
            with translate_unexpected_errors():
                updates = yield from run_with_progress(
                    lambda: task(*values), lambda message: {status_line: f"{message}…"}
                )
                yield {status_line: ""} | updates
        except UserError as error:
            yield {status_line: format_error_message(error)}

    options = {"concurrency_id": "qa", "trigger_mode": "always_last", **PRIVATE_EVENT_OPTIONS}
    return gr.on(list(triggers), run_task, inputs, [*outputs, status_line], **options)
