"""The Method tab: both papers' methods, illustrated with the latest result."""

from typing import Any

import gradio as gr

from phd_demo.composition import JobType
from phd_demo.engines.table import CPU_ENGINE
from phd_demo.qa.comparison import STAGE_ABLATIONS, override_engine, render_variants
from phd_demo.qa.crops import compute_edit_window, find_seam_focus_point
from phd_demo.qa.paper_intermediates import render_line_mask_steps, render_phd_steps
from phd_demo.result import CompositeResult
from phd_demo.subject.seam_repair.line_mask import COLOR_DIFFERENCE_THRESHOLD
from phd_demo.ui.app_context import AppContext, ResultHandle
from phd_demo.ui.html_components import read_static_file
from phd_demo.ui.image_viewer import (
    connect_task,
    create_image_viewer,
    create_status_line,
    show_images,
    show_synchronized_images,
)
from phd_demo.ui.request_validation import ComponentUpdates


def add_method_tab(context: AppContext, tab: gr.Tab) -> None:
    text_sections = iter(read_static_file("method.md").split("<!-- live -->"))

    def add_text_section() -> None:
        gr.Markdown(next(text_sections), elem_classes="method-text")

    add_text_section()
    status_line, phd_viewer = create_status_line(), create_image_viewer("phd-steps")
    add_text_section()
    threshold_slider = gr.Slider(
        2,
        120,
        COLOR_DIFFERENCE_THRESHOLD,
        step=1,
        label="Color-difference threshold",
        elem_id="threshold",
    )
    line_mask_viewer = create_image_viewer("line-mask-steps")
    add_text_section()
    ablation_viewer = create_image_viewer("ablations")
    add_text_section()

    def get_compose_result(handle: ResultHandle | None) -> CompositeResult:
        """Fall back to the first example's result if `handle` is of another job type."""
        result = context.get_result(handle)
        return result if result.request.job == JobType.COMPOSE else context.get_result(None)

    def show_line_mask_steps(handle: ResultHandle | None, threshold: Any) -> ComponentUpdates:
        panes = render_line_mask_steps(context.pipeline, get_compose_result(handle), int(threshold))
        return {line_mask_viewer: show_synchronized_images(panes)}

    def show_all_figures(handle: ResultHandle | None, threshold: Any) -> ComponentUpdates:
        result, variants = get_compose_result(handle), override_engine(STAGE_ABLATIONS, CPU_ENGINE)
        ablation_panes = list(render_variants(context.pipeline, result, variants))
        seam_point = find_seam_focus_point(result, compute_edit_window(result))
        return show_line_mask_steps(handle, threshold) | {
            phd_viewer: show_images(render_phd_steps(result)),
            ablation_viewer: show_synchronized_images(ablation_panes, seam_point),
        }

    inputs = [context.latest_result_state, threshold_slider]
    viewers = [phd_viewer, line_mask_viewer, ablation_viewer]
    connect_task([tab.select], show_all_figures, inputs, viewers, status_line)
    connect_task(
        [threshold_slider.change], show_line_mask_steps, inputs, [line_mask_viewer], status_line
    )
