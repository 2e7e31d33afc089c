"""Visitors' files after a signal, a crash, an aborted upload or a full disk."""

import errno
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from gradio.route_utils import GradioUploadFile

from tests.page_actions import expect, upload_image
from tests.processes import wait_until
from tests.sample_images import MARSH_PATH

SERVER_SCRIPT = """
import os, sys
from phd_demo.ui.retention import create_served_directory
create_served_directory()
open(os.path.join(os.environ["GRADIO_TEMP_DIR"], "photo.jpg"), "w").close()
print(os.environ["GRADIO_TEMP_DIR"], flush=True)
sys.stdin.read()
"""
PARTIAL_UPLOAD = (
    b'--boundary\r\nContent-Disposition: form-data; name="files"; filename="a.jpg"\r\n\r\n'
    + bytes(200_000)
)


@contextmanager
def start_server_process(temp_directory, *arguments):
    with subprocess.Popen(
        [sys.executable, "-u", *arguments],
        env=os.environ | {"GRADIO_TEMP_DIR": str(temp_directory)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def list_files(directory):
    return {path for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
def test_uploads_are_deleted_when_server_is_signalled(tmp_path, signal_number):
    with start_server_process(tmp_path, "-m", "phd_demo", "--engine", "none") as process:
        server_url = next(line.split()[-1] for line in process.stdout if "Running on" in line)
        response = httpx.post(f"{server_url}/gradio_api/upload", files={"files": b"private"})
        assert Path(response.json()[0]) in list_files(tmp_path)
        process.send_signal(signal_number)
        wait_until(lambda: not list_files(tmp_path), timeout=20)


def test_startup_deletes_only_directories_of_dead_servers(tmp_path):
    for name in ("tmp0123abcd", "notes"):
        (tmp_path / "served" / name).mkdir(parents=True)
        (tmp_path / "served" / name / "photo.jpg").touch()
    os.utime(tmp_path / "served/notes/photo.jpg", (0, 0))
    with start_server_process(tmp_path, "-c", SERVER_SCRIPT) as first_server:
        directories = {Path(first_server.stdout.readline().strip()), tmp_path / "served/notes"}
        with start_server_process(tmp_path, "-c", SERVER_SCRIPT) as second_server:
            directories.add(Path(second_server.stdout.readline().strip()))
            assert {path.parent for path in tmp_path.rglob("photo.jpg")} == directories


@pytest.mark.parametrize("missing_byte_count", [1_000_000, 0], ids=["disconnected", "unterminated"])
def test_incomplete_upload_leaves_no_file(server_url, served_directory, missing_byte_count):
    files_before = list_files(served_directory)
    with socket.create_connection(("127.0.0.1", urlsplit(server_url).port)) as connection:
        headers = (
            "POST /gradio_api/upload HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            "Content-Type: multipart/form-data; boundary=boundary\r\n"
            f"Content-Length: {len(PARTIAL_UPLOAD) + missing_byte_count}\r\n\r\n"
        )
        connection.sendall(headers.encode() + PARTIAL_UPLOAD[:-1])
        wait_until(lambda: list_files(served_directory) - files_before)
        connection.sendall(PARTIAL_UPLOAD[-1:])
    wait_until(lambda: list_files(served_directory) <= files_before, timeout=10)


def test_full_disk_returns_507_and_shows_message(page, server_url, served_directory, monkeypatch):
    async def fail_write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(GradioUploadFile, "write", fail_write)
    files_before = list_files(served_directory)
    response = httpx.post(f"{server_url}gradio_api/upload", files={"files": b"photo"})
    assert response.status_code == 507
    upload_image(page, "scene-editor", MARSH_PATH)
    expect(page.locator("#scene-editor .hint")).to_contain_text("disk is full")
    expect(page.locator("#scene-editor .hint")).to_be_visible()
    wait_until(lambda: list_files(served_directory) <= files_before, timeout=10)
