"""Validating untrusted input from the browser, and returning files and error messages to it."""

import html
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr
from gradio.utils import get_upload_folder, is_in_or_equal

from phd_demo.composition import ComposeSettings, GenerateSettings
from phd_demo.engines.settings import EngineSettings
from phd_demo.errors import InputError, ModelError, UserError
from phd_demo.formats.example_manifest import EXAMPLES_DIRECTORY
from phd_demo.runtime.settings_group import SettingsGroup
from phd_demo.ui.settings import RegionSettings

ComponentUpdates = dict[Any, Any]  # new values, by component

PRIVATE_EVENT_OPTIONS: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden"}
DISK_FULL_MESSAGE = "The server's disk is full; try again later."

_CONTROL_LABELS = {
    name: field.title or name
    for group in (ComposeSettings, GenerateSettings, EngineSettings, RegionSettings)
    for name, field in group.model_fields.items()
}
_MAX_PATH_LENGTH = 1000
_INVALID_PATH_CHARACTERS = re.compile(r"[\0\ud800-\udfff]")
_logger = logging.getLogger(__name__)


def validate_upload_path(path: Any, role: str) -> Path:
    """Accept only an upload or an example's image. Error messages call the file `role`."""
    if not path:
        raise InputError(f"There is no {role} yet; choose a photo for it.")
    allowed_directories = get_upload_folder(), EXAMPLES_DIRECTORY
    if not (
        isinstance(path, str)
        and len(path) < _MAX_PATH_LENGTH
        and not _INVALID_PATH_CHARACTERS.search(path)
        and any(is_in_or_equal(path, directory) for directory in allowed_directories)
    ):
        raise InputError(f"The {role} is not an uploaded file; upload it.")
    if not os.path.isfile(path):  # noqa: PTH113 (on 3.12, Path.is_file raises for a long name)
        raise InputError(f"The {role} is no longer on the server; choose it again.")
    return Path(path)


def parse_panel_value(
    value: Any, role: str, group: type[SettingsGroup]
) -> tuple[Path, dict[str, Any]]:
    """Validate a panel's untrusted `value`. Return its image's path and its `group` settings."""
    value = value if isinstance(value, dict) else {}
    settings = {name: value[name] for name in group.model_fields if name in value}
    return validate_upload_path(value.get("file"), role), group.parse(settings).model_dump()


def create_output_path(name: str) -> Path:
    """Return an unguessable path in the directory that Gradio serves."""
    return Path(get_upload_folder(), secrets.token_hex(20), name)


def get_file_url(path: Path) -> str:
    return f"gradio_api/file={quote(path.as_posix())}"


@contextmanager
def translate_unexpected_errors() -> Iterator[None]:
    """Log any exception but a UserError, and raise a ModelError that reveals only its type."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        _logger.exception("Unexpected error in a request")
        raise ModelError(
            f"An internal error occurred ({type(error).__name__}); "
            "try again, or with other photos or settings."
        ) from error


def format_error_message(error: UserError) -> str:
    """Replace the first whole-word occurrence of each of `error.parameters` with its label.

    The page displays every error through this. A parameter without a control keeps its keyword.
    """
    labels = {name: _CONTROL_LABELS.get(name, name) for name in error.parameters}
    # One pass, because a label may contain another parameter's keyword.
    return re.sub(r"\w+", lambda match: labels.pop(match[0], match[0]), str(error))


@contextmanager
def show_errors_as_toasts(
    format_message: Callable[[UserError], str] = format_error_message,
) -> Iterator[None]:
    """Raise gr.Error in place of any exception. An API client receives it as an AppError."""
    try:
        with translate_unexpected_errors():
            yield
    except UserError as error:
        # A toast renders HTML, and the message may contain a file name.
        message = html.escape(format_message(error), quote=False)
        raise gr.Error(message, title="That did not work", print_exception=False) from None
