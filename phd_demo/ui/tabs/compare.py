"""The Compare tab: the latest job with several engines, edge methods, ablations or seeds."""

from functools import partial

import gradio as gr

from phd_demo.errors import InputError
from phd_demo.imaging.encoding import write_image
from phd_demo.qa.comparison import (
    AXIS_SPECS,
    ComparisonAxis,
    get_variant_engine,
    list_comparison_variants,
    render_comparison_grid,
    render_variants,
)
from phd_demo.qa.crops import compute_edit_window, find_seam_focus_point
from phd_demo.ui.app_context import AppContext, ResultHandle
from phd_demo.ui.image_viewer import (
    connect_task,
    create_image_viewer,
    create_status_line,
    show_synchronized_images,
)
from phd_demo.ui.latency_notice import get_latency_notice
from phd_demo.ui.request_validation import (
    PRIVATE_EVENT_OPTIONS,
    ComponentUpdates,
    create_output_path,
)


def add_compare_tab(context: AppContext, tab: gr.Tab) -> None:
    with gr.Row(elem_classes="button-row"):
        axis_radio = gr.Radio(
            [(axis_spec.label, axis.value) for axis, axis_spec in AXIS_SPECS.items()],
            value=ComparisonAxis.ENGINES.value,
            label="Compare",
            show_label=False,
            container=False,
            scale=6,
        )
        run_button = gr.Button("Run", variant="primary", size="md", min_width=80, visible=False)
        cancel_button = gr.Button("Cancel", size="md", min_width=80, visible=False)
        download_button = gr.DownloadButton("↓ Grid", size="md", min_width=80, interactive=False)
    status_line, viewer = create_status_line(), create_image_viewer("comparison-viewer")

    def compare_variants(
        handle: ResultHandle | None, axis_value: str, is_confirmed: bool = False
    ) -> ComponentUpdates:
        """If a variant needs an expensive engine, nothing runs unless `is_confirmed`."""
        axis, result = ComparisonAxis(axis_value), context.get_result(handle)
        axis_spec = AXIS_SPECS[axis]
        variants = list_comparison_variants(axis, result, context.is_default_engine_expensive)
        if not variants:
            raise InputError(
                f"{axis_spec.label} do not apply to this kind of picture; "
                "choose another comparison."
            )
        expensive_job_count = sum(
            get_variant_engine(result, overrides).is_expensive for overrides in variants.values()
        )
        button_updates = {
            button: gr.update(visible=expensive_job_count > 0)
            for button in (run_button, cancel_button)
        }
        if expensive_job_count and not is_confirmed:
            notice = get_latency_notice(context)
            return button_updates | {
                viewer: gr.update(view=None),
                download_button: gr.update(interactive=False),
                status_line: f"This runs Stable Diffusion {expensive_job_count} times. {notice}",
            }
        panes = list(render_variants(context.pipeline, result, variants))
        grid_path = write_image(
            render_comparison_grid(panes), create_output_path("comparison.png"), is_composite=True
        )
        seam_point = find_seam_focus_point(result, compute_edit_window(result))
        return button_updates | {
            viewer: show_synchronized_images(panes, seam_point, axis_spec.starts_zoomed_on_seam),
            download_button: gr.update(value=str(grid_path), interactive=True),
            status_line: "Zoom or drag one picture, and the others follow.",
        }

    inputs = [context.latest_result_state, axis_radio]
    outputs = [viewer, download_button, run_button, cancel_button]
    connect_task([tab.select, axis_radio.input], compare_variants, inputs, outputs, status_line)
    confirmed_task = partial(compare_variants, is_confirmed=True)
    run_event = connect_task([run_button.click], confirmed_task, inputs, outputs, status_line)
    cancel_button.click(
        lambda: "Cancelled.", None, status_line, cancels=run_event, **PRIVATE_EVENT_OPTIONS
    )
