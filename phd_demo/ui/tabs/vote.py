"""The Vote tab: the PhD paper's blind user study."""

import html
from typing import Any

import gradio as gr

from phd_demo.errors import InputError, UserError
from phd_demo.formats.vote_store import VoteStore, WinRate
from phd_demo.qa.user_study import BALLOT_LETTERS, Ballot, cast_vote, create_ballot, render_ballot
from phd_demo.ui.app_context import AppContext
from phd_demo.ui.image_viewer import (
    connect_task,
    create_image_viewer,
    create_status_line,
    show_images,
    show_synchronized_images,
)
from phd_demo.ui.request_validation import (
    ComponentUpdates,
    create_output_path,
    format_error_message,
)

_QUESTIONS = "Which looks most like a real photograph?", "Which is most like the subject's photo?"


def _render_win_rate_table(win_rates: dict[str, tuple[WinRate, WinRate]]) -> str:
    """Return HTML. Method names may come from a synced dataset, and are untrusted."""
    if not win_rates:
        return "<p>No votes yet.</p>"
    rows = "".join(
        f"<tr><td>{html.escape(method)}<td>{quality.ballot_count}<td>{quality}<td>{likeness}"
        for method, (quality, likeness) in win_rates.items()
    )
    header = "<tr><th>Method<th>Ballots<th>Best for quality<th>Best for likeness"
    return f"<table>{header}{rows}</table><p>In brackets: 95% Wilson intervals.</p>"


def add_vote_tab(context: AppContext, tab: gr.Tab, vote_store: VoteStore) -> None:
    ballot_state = gr.State(None)  # keeps the order of the methods on the server
    status_line, result_viewer = create_status_line(), create_image_viewer("ballot-results")
    with gr.Row():
        with gr.Column(scale=2, min_width=320):
            input_viewer = create_image_viewer("ballot-inputs")
        with gr.Column(scale=3, min_width=320):
            with gr.Row():
                answer_radios = [
                    gr.Radio(list(BALLOT_LETTERS), label=question, min_width=280)
                    for question in _QUESTIONS
                ]
            with gr.Row(elem_classes="button-row"):
                vote_button = gr.Button("Vote", variant="primary", size="md", min_width=100)
                skip_button = gr.Button("Skip", size="md", min_width=100)
            diffusion_checkbox = gr.Checkbox(
                label="Include Stable Diffusion",
                info="Each new set then runs it once. On a Space, that uses your GPU quota.",
                visible=context.is_default_engine_expensive,
            )
    with gr.Accordion("Tallies", open=False) as win_rate_accordion:
        win_rate_table = gr.HTML(elem_id="win-rates", js_on_load=None)
        export_button = gr.DownloadButton("↓ CSV", size="md", interactive=False)

    def show_next_ballot(
        previous_ballot: Ballot | None, include_diffusion: bool = False
    ) -> ComponentUpdates:
        """If the diffusion method fails, show a ballot without it, and clear the checkbox."""
        ballot = create_ballot(
            include_diffusion and context.is_default_engine_expensive, previous_ballot
        )
        try:
            input_panes, result_panes = render_ballot(context.pipeline, ballot)
        except UserError as error:
            if not include_diffusion:
                raise
            message = f"This set leaves out Stable Diffusion. {format_error_message(error)}"
            updates = show_next_ballot(previous_ballot)
            return updates | {diffusion_checkbox: False, status_line: message}
        return {
            ballot_state: ballot,
            input_viewer: show_images(input_panes),
            result_viewer: show_synchronized_images(result_panes),
            status_line: "Four methods, in random order. Only your two picks and the day are kept.",
            **dict.fromkeys(answer_radios),
        }

    def show_first_ballot(ballot: Ballot | None) -> ComponentUpdates:
        return {} if ballot else show_next_ballot(None)

    def show_win_rates() -> ComponentUpdates:
        csv_path = vote_store.export_csv(create_output_path("votes.csv"))
        return {
            win_rate_table: _render_win_rate_table(vote_store.compute_win_rates()),
            export_button: gr.update(value=str(csv_path), interactive=True),
        }

    def submit_vote(
        ballot: Ballot | None, include_diffusion: bool, *letters: Any
    ) -> ComponentUpdates:
        if ballot is None:
            raise InputError("There is nothing to vote on; press Skip for a new set.")
        cast_vote(vote_store, ballot, *letters)
        legend = ", ".join(
            f"{letter} was {method}"
            for letter, method in zip(BALLOT_LETTERS, ballot.methods, strict=True)
        )
        updates = show_next_ballot(ballot, include_diffusion)
        message = updates[status_line] if diffusion_checkbox in updates else "Here is another."
        return updates | show_win_rates() | {status_line: f"Counted: {legend}. {message}"}

    inputs = [ballot_state, diffusion_checkbox]
    outputs = [*inputs, *answer_radios, input_viewer, result_viewer, win_rate_table, export_button]
    connect_task([tab.select], show_first_ballot, ballot_state, outputs, status_line)
    skip_triggers = skip_button.click, diffusion_checkbox.input
    connect_task(skip_triggers, show_next_ballot, inputs, outputs, status_line)
    connect_task([vote_button.click], submit_vote, [*inputs, *answer_radios], outputs, status_line)
    connect_task([win_rate_accordion.expand], show_win_rates, None, outputs, status_line)
