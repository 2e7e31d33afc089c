"""A private directory for visitors' files, and their deletion within `RETENTION_MINUTES`."""

import atexit
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Thread

from filelock import FileLock
from platformdirs import user_cache_path

from phd_demo.output_files import translate_write_errors
from phd_demo.runtime.cache import RETENTION_MINUTES, expire_all_caches

_CLEANUP_INTERVAL_SECONDS = 30
_DIRECTORY_GLOB = "tmp????????"
# Its stdin closes when the server exits for any reason, SIGKILL included.
_WATCHDOG_SCRIPT = """import os, shutil, sys
sys.stdin.read()
shutil.rmtree(sys.argv[1], ignore_errors=True)
os.unlink(sys.argv[2])"""


@cache
def create_served_directory() -> Path:
    """Create this process's directory, which Gradio then uses, and delete dead servers'."""
    parent = Path(os.environ.get("GRADIO_TEMP_DIR") or user_cache_path("phd-demo"), "served")
    directory = parent.resolve() / f"tmp{secrets.token_hex(4)}"
    with translate_write_errors(parent):
        parent.mkdir(parents=True, exist_ok=True)
        _delete_abandoned_directories(parent)
        lock = _create_lock(directory)
        lock.acquire()  # before the directory exists, or another server could delete it
        directory.mkdir(0o700)
    watchdog = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _WATCHDOG_SCRIPT, directory, lock.lock_file],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    @atexit.register
    def delete_directory() -> None:
        _delete_locked_directory(directory, lock)
        watchdog.kill()
        watchdog.communicate()

    os.environ["GRADIO_TEMP_DIR"] = str(directory)
    Thread(target=_run_cleanup_loop, args=[directory.parent], daemon=True).start()
    return directory


def _create_lock(directory: Path) -> FileLock:
    """Return the lock that the server that uses `directory` holds for as long as it runs."""
    return FileLock(directory.with_suffix(".lock"), blocking=False, thread_local=False)


def _delete_locked_directory(directory: Path, lock: FileLock) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


def _delete_abandoned_directories(parent: Path) -> None:
    for directory in parent.glob(f"{_DIRECTORY_GLOB}/"):
        with suppress(OSError):  # filelock.Timeout, if its server is running
            (lock := _create_lock(directory)).acquire()
            _delete_locked_directory(directory, lock)


def _run_cleanup_loop(parent: Path) -> None:
    while True:
        delete_expired_data(parent, lookahead_seconds=_CLEANUP_INTERVAL_SECONDS)
        time.sleep(_CLEANUP_INTERVAL_SECONDS)


def delete_expired_data(parent: Path, lookahead_seconds: float) -> None:
    """Delete files and cache entries that expire within `lookahead_seconds`, and dead servers'."""
    expire_all_caches(lookahead_seconds)
    cutoff_time = time.time() + lookahead_seconds - 60 * RETENTION_MINUTES
    _delete_abandoned_directories(parent)
    for server_directory in parent.glob(f"{_DIRECTORY_GLOB}/"):
        for directory, _, file_names in server_directory.walk(top_down=False):
            with suppress(OSError):  # another server may be deleting the same files
                is_expired = directory.stat().st_mtime < cutoff_time
                for file in (directory / name for name in file_names):
                    if file.lstat().st_mtime < cutoff_time:
                        file.unlink()
                if is_expired and directory != server_directory:
                    directory.rmdir()
