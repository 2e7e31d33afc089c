"""What request_filter.py and upload_cleanup.py assume of Gradio. An upgrade may break these."""

import asyncio
import importlib.util
import inspect
import re
import sys

import gradio as gr
import httpx
import pytest
from gradio import processing_utils, route_utils
from gradio.routes import App

from phd_demo.ui import upload_cleanup
from phd_demo.ui.request_filter import CLOSED_ROUTE_PATTERNS, UPLOAD_ROUTE, disable_url_downloads

DOWNLOAD_FUNCTION_NAMES = (
    "async_ssrf_protected_download",
    "ssrf_protected_download",
    "save_url_to_cache",
)


@pytest.fixture(scope="module")
def unpatched_processing_utils():
    """A second copy of the module. Patching the first would create any attribute that it lacks."""
    module = importlib.util.module_from_spec(processing_utils.__spec__)
    processing_utils.__spec__.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def gradio_routes():
    """The path templates of a Gradio app, with its optional profiling routes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gradio.profiling.PROFILING_ENABLED", True)
        return list(App.create_app(gr.Blocks(analytics_enabled=False)).openapi()["paths"])


@pytest.mark.parametrize("name", DOWNLOAD_FUNCTION_NAMES)
def test_patched_download_function_exists_with_same_signature(unpatched_processing_utils, name):
    disable_url_downloads()
    original, patched = getattr(unpatched_processing_utils, name), getattr(processing_utils, name)
    assert patched.__module__ == disable_url_downloads.__module__
    assert inspect.getfullargspec(original).args == inspect.getfullargspec(patched).args
    assert inspect.iscoroutinefunction(original) == inspect.iscoroutinefunction(patched)


def test_no_gradio_module_keeps_an_unpatched_download_function():
    disable_url_downloads()
    unpatched_references = [
        f"{module_name}.{name}"
        for module_name, module in list(sys.modules.items())
        if module_name.partition(".")[0] == "gradio"
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__name__ in DOWNLOAD_FUNCTION_NAMES
    ]
    assert not unpatched_references


def test_components_download_through_patched_functions(server_url):
    component, url = gr.File(), f"{server_url}favicon.ico"
    with pytest.raises(gr.Error, match="does not download links"):
        component.move_resource_to_block_cache(url)
    with pytest.raises(gr.Error, match="does not download links"):
        asyncio.run(component.async_move_resource_to_block_cache(url))


@pytest.mark.parametrize("pattern", CLOSED_ROUTE_PATTERNS, ids=lambda pattern: pattern.pattern)
def test_closed_route_exists(gradio_routes, pattern):
    # The file routes are closed only when their path parameter is a URL.
    paths = [re.sub(r"\{\w+\}", "scheme://path", route) for route in gradio_routes]
    assert any(pattern.match(path) for path in paths)


def test_upload_route_exists(gradio_routes):
    assert UPLOAD_ROUTE in gradio_routes


def test_upload_route_records_temporary_files_through_patched_parser(server_url, monkeypatch):
    recorded_files = []

    async def parse_and_record(self):
        form = await upload_cleanup.GradioMultiPartParser.parse(self)
        recorded_files.extend(upload_cleanup._temporary_files.get())
        return form

    assert route_utils.GradioMultiPartParser is upload_cleanup._FileTrackingParser
    monkeypatch.setattr(upload_cleanup._FileTrackingParser, "parse", parse_and_record)
    response = httpx.post(server_url.rstrip("/") + UPLOAD_ROUTE, files={"files": b"content"})
    assert response.status_code == 200
    assert len(recorded_files) == 1
