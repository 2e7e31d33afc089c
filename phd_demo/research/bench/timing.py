"""Timers, input images and Markdown table output for the benchmarks."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from PIL import Image

from phd_demo.formats.example_manifest import EXAMPLES_DIRECTORY

# The argument is the repeat index, with which the function varies its input to avoid cache hits.
TimedFunction = Callable[[int], object]

IMAGE_SIZES = {"1 MP": (1224, 816), "12 MP": (4242, 2828), "24 MP": (6000, 4000)}
ENCODE_BASELINE_TITLE = "Stock SAM 2.1 encode"
TRANSPARENT_SUBJECT_PATH = EXAMPLES_DIRECTORY / "subjects/penguin_cutout.png"
_SCENE_PATH = EXAMPLES_DIRECTORY / "scenes/mountain_path.jpg"
_SUBJECT_PATH = EXAMPLES_DIRECTORY / "subjects/goat.jpg"


class InputPaths(NamedTuple):
    scene: Path
    subject: Path


def measure_seconds(function: TimedFunction, repeat_index: int = 0) -> float:
    start_time = time.perf_counter()
    function(repeat_index)
    return time.perf_counter() - start_time


def measure_median_seconds(function: TimedFunction, repeat_count: int) -> float:
    """Return the median of `repeat_count` calls, after one warm-up call."""
    return median([measure_seconds(function, index) for index in range(repeat_count + 1)][1:])


def measure_python_process(*arguments: object) -> tuple[float, float]:
    """Run Python with `arguments`. Return the wall time in seconds, and the peak RSS in GB.

    Call it before loading any model, since a child's peak RSS starts from its parent's.
    """
    start_time = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start_time, usage.ru_maxrss * bytes_per_unit / 1e9


@contextmanager
def start_server_process(*arguments: str) -> Iterator[str]:
    """Run a Gradio app on a free loopback port, and yield its URL once it is listening."""
    with socket.create_server(("127.0.0.1", 0)) as temporary_socket:
        port = temporary_socket.getsockname()[1]
    variables = {"GRADIO_SERVER_PORT": str(port), "GRADIO_ANALYTICS_ENABLED": "False"}
    command, environment = [sys.executable, "-u", *arguments], os.environ | variables
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not any("Running on" in line for line in process.stdout or []):
                raise subprocess.CalledProcessError(process.wait(), command)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def write_benchmark_images(size_label: str, directory: Path) -> InputPaths:
    """Write a gallery scene and subject as JPEG, resized to `IMAGE_SIZES[size_label]`."""
    size = IMAGE_SIZES[size_label]
    paths = InputPaths(directory / f"scene{size[0]}.jpg", directory / f"subject{size[0]}.jpg")
    for source_path, path in zip((_SCENE_PATH, _SUBJECT_PATH), paths, strict=True):
        Image.open(source_path).resize(size, Image.Resampling.BICUBIC).save(path, quality=92)
    return paths


def print_row(*cells: object) -> None:
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def print_comparison_header() -> None:
    print_header("Step", "Seconds", "Beside", "Seconds", "Ratio")


def print_comparison_row(
    title: str, seconds: float, baseline_title: str, baseline_seconds: float
) -> None:
    print_row(title, seconds, baseline_title, baseline_seconds, seconds / baseline_seconds)
