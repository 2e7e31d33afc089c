"""Refusing oversized requests, unused routes and URL downloads before Gradio handles them."""

import re
from typing import NoReturn

import gradio as gr
from gradio import processing_utils
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from phd_demo.imaging.decoding import MAX_FILE_BYTES

MAX_REQUEST_BYTES = 4_000_000  # an upload may exceed this by MAX_FILE_BYTES
UPLOAD_ROUTE = "/gradio_api/upload"
# Routes that fetch a URL, store a session or run a program. Gradio has no option to disable them.
CLOSED_ROUTE_PATTERNS = [
    re.compile(f"/gradio_api/{pattern}", re.DOTALL)
    for pattern in (
        "file=.*://",
        "file/.*://",
        "proxy=",
        "deep_link",
        "process_recording",
        "component_server",
        "run-history",
        "stream/",
        "profiling",
        "dev/",
        "vibe",
        "undo-vibe",
    )
]


class RequestFilterMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._upload_app = RequestBodyLimitMiddleware(app, MAX_FILE_BYTES + MAX_REQUEST_BYTES)
        self._default_app = RequestBodyLimitMiddleware(app, MAX_REQUEST_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if any(pattern.search(path) for pattern in CLOSED_ROUTE_PATTERNS):
            await PlainTextResponse("This server does not offer that.", 403)(scope, receive, send)
        elif path.endswith(UPLOAD_ROUTE):
            await self._upload_app(scope, receive, send)
        else:
            await self._default_app(scope, receive, send)


def disable_url_downloads() -> None:
    """Patch Gradio, which otherwise downloads any URL that a visitor sends as a file."""

    def refuse_download(url: str, cache_dir: str) -> NoReturn:
        raise gr.Error(
            "This server does not download links; upload the file.", print_exception=False
        )

    async def refuse_download_async(url: str, cache_dir: str) -> NoReturn:
        refuse_download(url, cache_dir)

    processing_utils.async_ssrf_protected_download = refuse_download_async
    processing_utils.ssrf_protected_download = processing_utils.save_url_to_cache = refuse_download
