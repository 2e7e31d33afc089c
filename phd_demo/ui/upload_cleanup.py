"""Deleting the temporary files of an upload that fails. Gradio does so only for a parse error."""

import errno
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any

from gradio import route_utils
from gradio.route_utils import GradioMultiPartParser
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from phd_demo.ui.request_filter import UPLOAD_ROUTE
from phd_demo.ui.request_validation import DISK_FULL_MESSAGE

_temporary_files: ContextVar[list[IO[bytes]]] = ContextVar("temporary_files")


class _FileTrackingParser(GradioMultiPartParser):
    """Records each temporary file that it creates in the request's `_temporary_files`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._files_to_close_on_error = _temporary_files.get([])


class UploadCleanupMiddleware:
    """Also responds with status 507 when the disk is full."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        route_utils.GradioMultiPartParser = _FileTrackingParser

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope.get("path", "").endswith(UPLOAD_ROUTE):
            return await self._app(scope, receive, send)
        token = _temporary_files.set(files := list[IO[bytes]]())
        try:
            await self._app(scope, receive, send)
        except ClientDisconnect:
            pass
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            await PlainTextResponse(DISK_FULL_MESSAGE, 507)(scope, receive, send)
        finally:
            _temporary_files.reset(token)
            for file in files:  # Gradio has renamed those that are complete
                with suppress(OSError):  # closing flushes, which fails on a full disk
                    file.close()
                Path(file.name).unlink(missing_ok=True)
