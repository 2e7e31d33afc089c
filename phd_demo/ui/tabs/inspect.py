"""The Inspect tab: zoomable crops, a difference heatmap, and each stage of the latest result."""

import gradio as gr

from phd_demo.qa.crops import compute_edit_window, find_seam_focus_point
from phd_demo.qa.inspection import render_inspection_crops, render_stage_previews
from phd_demo.ui.app_context import AppContext, ResultHandle
from phd_demo.ui.image_viewer import (
    connect_task,
    create_image_viewer,
    create_status_line,
    show_images,
    show_synchronized_images,
)
from phd_demo.ui.request_validation import ComponentUpdates


def add_inspect_tab(context: AppContext, tab: gr.Tab) -> None:
    status_line, crop_viewer = create_status_line(), create_image_viewer("inspection-crops")
    gr.Markdown("### Stages")
    stage_viewer = create_image_viewer("stage-previews")

    def inspect_result(handle: ResultHandle | None) -> ComponentUpdates:
        result = context.get_result(handle)
        window = compute_edit_window(result)
        crops = render_inspection_crops(result, window)
        source = "Your latest result" if handle else "The first example, until you make a picture"
        return {
            crop_viewer: show_synchronized_images(crops, find_seam_focus_point(result, window)),
            stage_viewer: show_images(render_stage_previews(result)),
            status_line: f"{source}. Seam zooms to its edge at full resolution.\n"
            f"Made with {result.provenance}.",
        }

    outputs = [crop_viewer, stage_viewer]
    connect_task([tab.select], inspect_result, context.latest_result_state, outputs, status_line)
