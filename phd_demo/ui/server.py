"""Building the app, and serving it with safe defaults."""

from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import gradio as gr
from platformdirs import user_data_path
from starlette.middleware import Middleware

from phd_demo.errors import InputError, UserError
from phd_demo.formats.example_manifest import EXAMPLES_DIRECTORY
from phd_demo.formats.vote_store import VoteStore
from phd_demo.formats.vote_sync import DatasetSync
from phd_demo.imaging.decoding import MAX_FILE_BYTES
from phd_demo.pipeline import Pipeline
from phd_demo.qa.crops import VIEWER_CSS_PATH
from phd_demo.runtime.cache import RETENTION_MINUTES
from phd_demo.runtime.signals import exit_on_termination_signals
from phd_demo.ui.api import add_compose_endpoint
from phd_demo.ui.app_context import AppContext
from phd_demo.ui.html_components import STATIC_DIRECTORY
from phd_demo.ui.request_filter import RequestFilterMiddleware, disable_url_downloads
from phd_demo.ui.request_validation import PRIVATE_EVENT_OPTIONS
from phd_demo.ui.retention import create_served_directory
from phd_demo.ui.settings import ServerSettings
from phd_demo.ui.tabs.compare import add_compare_tab
from phd_demo.ui.tabs.compose import ComposeTab
from phd_demo.ui.tabs.generate import GenerateTab
from phd_demo.ui.tabs.inspect import add_inspect_tab
from phd_demo.ui.tabs.method import add_method_tab
from phd_demo.ui.tabs.reproduce import add_reproduce_tab
from phd_demo.ui.tabs.vote import add_vote_tab
from phd_demo.ui.upload_cleanup import UploadCleanupMiddleware

_HEADER_HTML = """<div class="app-header"><h1>Paste, inpaint, harmonize</h1>
<p>Put a subject from one photo into another. Try an example, or bring two photos.</p></div>"""
_FOOTER_HTML = f"""<div class="app-footer"><p>Uploads and results are deleted
after {RETENTION_MINUTES} minutes. An independent implementation of
<a href="https://arxiv.org/abs/2306.07596">PhD</a> and of line-mask blending.</p></div>"""
MAX_QUEUE_LENGTH = 64
_WORKER_COUNT = 4  # per concurrency group
_SYSTEM_FONTS = ["Inter", "ui-sans-serif", "system-ui", "sans-serif"]


def build_page(pipeline: Pipeline, settings: ServerSettings | None = None) -> gr.Blocks:
    settings = settings or ServerSettings()
    create_served_directory()
    gr.set_static_paths(EXAMPLES_DIRECTORY / "thumbnails")  # a served copy would expire
    vote_store = VoteStore(Path(settings.votes or user_data_path("phd-demo") / "votes.sqlite"))
    if settings.votes_dataset:
        DatasetSync(vote_store, settings.votes_dataset)
    with gr.Blocks(title="phd-demo", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(_HEADER_HTML, js_on_load=None)
        context = AppContext(pipeline, settings)
        with gr.Tabs(elem_id="main-tabs"):
            with gr.Tab("Into your scene"):
                ComposeTab(context, page)
            with gr.Tab("Into a painted scene") as tab:
                GenerateTab(context, tab)
            with gr.Tab("Inspect") as tab:
                add_inspect_tab(context, tab)
            with gr.Tab("Compare") as tab:
                add_compare_tab(context, tab)
            with gr.Tab("Reproduce") as tab:
                add_reproduce_tab(context, tab)
            with gr.Tab("Vote") as tab:
                add_vote_tab(context, tab, vote_store)
            with gr.Tab("Method") as tab:
                add_method_tab(context, tab)
        gr.HTML(_FOOTER_HTML, js_on_load=None)
        add_compose_endpoint(context.pipeline)
        page.load(
            lambda: Thread(target=_preload_models, args=[pipeline], daemon=True).start(),
            **PRIVATE_EVENT_OPTIONS,
        )
    return page.queue(
        default_concurrency_limit=_WORKER_COUNT, max_size=MAX_QUEUE_LENGTH, api_open=False
    )


def _preload_models(pipeline: Pipeline) -> None:
    """Runs when a page loads. A failure is reported later, by the job that needs the model."""
    with suppress(UserError):
        pipeline.preload_models()


def _create_theme() -> Any:
    """Use system fonts, so that the page makes no third-party requests."""
    hues = {"primary_hue": "indigo", "secondary_hue": "indigo", "neutral_hue": "zinc"}
    return gr.themes.Base(**hues, font=_SYSTEM_FONTS, font_mono=["monospace"]).set(
        body_text_color_subdued="*neutral_500", button_primary_background_fill="*primary_600"
    )


def launch_page(page: gr.Blocks, settings: ServerSettings | None = None, **options: Any) -> str:
    """Serve the page, by default on loopback, and return its URL."""
    settings = settings or ServerSettings()
    disable_url_downloads()
    middleware = [Middleware(RequestFilterMiddleware), Middleware(UploadCleanupMiddleware)]
    try:
        return page.launch(
            server_name=settings.host or None,
            server_port=settings.port or None,
            share=settings.share or None,
            auth=tuple(settings.auth.split(":", 1)) if settings.auth else None,
            theme=_create_theme(),
            css_paths=[STATIC_DIRECTORY / "page.css", VIEWER_CSS_PATH],
            max_file_size=MAX_FILE_BYTES,
            footer_links=["api"],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            app_kwargs={"middleware": middleware},
            **options,
        )[1]
    except OSError as error:
        raise InputError(
            f"The server cannot listen on {settings.host or 'the default host'}, "
            f"port {settings.port or '7860 or above'}; choose another with --host or --port."
        ) from error


def serve_until_stopped(page: gr.Blocks, settings: ServerSettings) -> None:
    exit_on_termination_signals(exit_status=0)
    launch_page(page, settings)
