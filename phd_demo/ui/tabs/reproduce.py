"""The Reproduce tab: the latest result's recipe, case file and permalink, and replaying a case."""

from typing import Any

import gradio as gr

from phd_demo.qa.crops import LabeledImage, compute_edit_window, render_crop
from phd_demo.ui.app_context import AppContext, ResultHandle, create_result_handle
from phd_demo.ui.image_viewer import (
    connect_task,
    create_image_viewer,
    create_status_line,
    show_synchronized_images,
)
from phd_demo.ui.permalinks import build_permalink_query
from phd_demo.ui.request_validation import (
    PRIVATE_EVENT_OPTIONS,
    ComponentUpdates,
    create_output_path,
    validate_upload_path,
)

_QUERY_TO_URL_SCRIPT = (
    "(query) => query.startsWith('?') ? location.origin + location.pathname + query : query"
)


def add_reproduce_tab(context: AppContext, tab: gr.Tab) -> None:
    with gr.Row():
        with gr.Column(scale=3, min_width=330):
            with gr.Row(elem_classes="button-row"):
                case_button = gr.DownloadButton(
                    "↓ Case file", variant="primary", size="md", min_width=100, interactive=False
                )
                png_button = gr.DownloadButton("↓ PNG", size="md", min_width=80, interactive=False)
                replay_button = gr.UploadButton(
                    "Replay a case", file_types=[".zip"], size="md", min_width=120
                )
            status_line, viewer = create_status_line(), create_image_viewer("recipe-preview")
        with gr.Column(scale=2, min_width=300):
            link_box = gr.Textbox(
                label="Link",
                placeholder="Only gallery examples have links. Your own photos never go into one.",
                interactive=False,
                buttons=["copy"],
                elem_id="permalink",
            )
            recipe_box = gr.Textbox(
                label="Recipe",
                lines=16,
                max_lines=16,
                interactive=False,
                buttons=["copy"],
                autoscroll=False,
                elem_id="recipe",
            )
    result_state = context.latest_result_state

    def show_recipe(handle: ResultHandle | None) -> ComponentUpdates:
        result = context.get_result(handle)
        crop = render_crop(result, compute_edit_window(result))
        case_path = result.save_case(create_output_path("case.zip"))
        png_path = result.save(create_output_path("composite.png"))
        return {
            viewer: show_synchronized_images([LabeledImage("Result", crop)]),
            recipe_box: result.recipe.model_dump_json(indent=1),
            link_box: build_permalink_query(result),
            case_button: gr.update(value=str(case_path), interactive=True),
            png_button: gr.update(value=str(png_path), interactive=True),
            status_line: " ".join(["A case file holds this recipe and its photos.", *result.notes]),
        }

    def replay_case(file: Any) -> ComponentUpdates:
        case_path = validate_upload_path(file and str(file), "case")
        handle = create_result_handle(lambda: context.pipeline.replay(case_path))
        message = " ".join(["Replayed.", *context.get_result(handle).notes])
        return show_recipe(handle) | {result_state: handle, status_line: message}

    outputs = [viewer, recipe_box, link_box, case_button, png_button, result_state]
    for event in (
        connect_task([tab.select], show_recipe, result_state, outputs, status_line),
        connect_task([replay_button.upload], replay_case, replay_button, outputs, status_line),
    ):
        event.then(None, link_box, link_box, js=_QUERY_TO_URL_SCRIPT, **PRIVATE_EVENT_OPTIONS)
