"""Checking and locking a run's output directory."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from phd_demo.errors import InputError
from phd_demo.formats.batch_records import get_completed_case_path, get_run_path
from phd_demo.imaging.encoding import is_composite_file
from phd_demo.output_files import list_partial_files, translate_write_errors

_RESULT_NAME_PATTERN = re.compile(r"(?P<stem>.+-[0-9a-f]{10})(-\d)?\.png")


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Refuse a directory that another run is using, and remove a killed run's temporary files."""
    state_directory = get_run_path(directory).parent
    lock = FileLock(state_directory / "lock", blocking=False)
    with translate_write_errors(directory):
        state_directory.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another batch run is writing to {directory}; "
                "wait for it, or choose another output directory."
            ) from None
    # Deleted on exit, by which time a concurrent command has renamed its own temporary file.
    partial_paths = [*list_partial_files(directory), *list_partial_files(state_directory)]
    try:
        yield
    finally:
        for path in partial_paths:
            path.unlink(missing_ok=True)
        lock.release()


def exclude_results(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` without the result images that a run wrote into their directory."""
    return [path for path in paths if not _is_result_file(path)]


def _is_result_file(path: Path) -> bool:
    match = _RESULT_NAME_PATTERN.fullmatch(path.name)
    return match is not None and (
        get_completed_case_path(path.parent, f"{match['stem']}.png").exists()
        or is_composite_file(path)
    )
