"""Atomic writes that never replace an input file or a file of another type."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from phd_demo.errors import InputError

_TOKEN_BYTES = 8
_PARTIAL_FILE_GLOB = f".{'[0-9a-f]' * 2 * _TOKEN_BYTES}.partial"


class FileType(NamedTuple):
    description: str  # completes "PATH exists and is not ..."
    matches: Callable[[Path], bool]  # called on an existing, non-empty regular file


def resolve_path(path: Path) -> Path:
    """Resolve symlinks and `..`, also through directories that do not exist yet."""
    return Path(os.path.realpath(path))


def is_same_file(first: Path, second: Path) -> bool:
    """Compare resolved paths, and inodes for hard links and case-insensitive file systems."""
    first, second = resolve_path(first), resolve_path(second)
    with suppress(OSError):
        return first.samefile(second)
    return first == second


def check_not_an_input(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    input_paths = set(input_paths)
    for output_path in output_paths:
        if any(is_same_file(output_path, input_path) for input_path in input_paths):
            raise InputError(f"{output_path} is one of the inputs; choose another output path.")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"{path.name} cannot be written ({cause}); "
            "free some disk space, or choose another path or format."
        ) from error


def check_output_directory(directory: Path) -> None:
    """Raise InputError if `directory` or one of its ancestors is an existing file."""
    resolved = resolve_path(directory)
    with translate_write_errors(directory):
        nearest = next(path for path in (resolved, *resolved.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(
            f"{directory} cannot be written, since {nearest.name} is a file; "
            "choose another directory."
        )


def check_output_file(path: Path, file_type: FileType) -> None:
    """Raise InputError unless `path` is new, empty, or a writable file of `file_type`."""
    target = resolve_path(path)
    with translate_write_errors(path):
        if target.is_dir():
            raise InputError(f"{path} is a directory; name a file to write.")
        if not target.exists():
            check_output_directory(path.parent)
        elif not target.is_file() or (target.stat().st_size and not file_type.matches(target)):
            raise InputError(
                f"{path} exists and is not {file_type.description}; "
                "move it, or choose another output path."
            )
        elif not os.access(target, os.W_OK):
            raise InputError(f"{path} is read-only; choose another output path.")


@contextmanager
def write_file_atomically(path: Path, file_type: FileType) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    A symlink is followed, and a replaced file keeps its permissions and ownership.
    """
    check_output_file(path, file_type)
    target = resolve_path(path)
    partial_path = target.with_name(f".{secrets.token_hex(_TOKEN_BYTES)}.partial")
    with translate_write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.exists():
                _create_with_permissions_of(partial_path, target)
            yield partial_path
            partial_path.replace(target)
        finally:
            partial_path.unlink(missing_ok=True)


def _create_with_permissions_of(path: Path, template_path: Path) -> None:
    path.touch(0o600)
    status = template_path.stat()
    for user_id, group_id in ((-1, status.st_gid), (status.st_uid, -1)):
        # Only root can give a file away, and Windows has no chown.
        with suppress(OSError, AttributeError):
            os.chown(path, user_id, group_id)
    with suppress(PermissionError):  # FAT and some network mounts have no permission bits
        shutil.copystat(template_path, path)


def list_partial_files(directory: Path) -> list[Path]:
    """Return the temporary files of unfinished `write_file_atomically` calls in `directory`."""
    return list(directory.glob(_PARTIAL_FILE_GLOB))


def file_starts_with(path: Path, prefix: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(prefix)) == prefix
