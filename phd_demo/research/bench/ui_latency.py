"""`phd-demo bench page`: the page's latencies, in Chromium. It needs the `dev` extra."""

import shutil
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from PIL import Image
from playwright.sync_api import Page, Request, sync_playwright

from phd_demo.engines.table import CPU_ENGINE
from phd_demo.research.bench.timing import (
    ENCODE_BASELINE_TITLE,
    InputPaths,
    measure_median_seconds,
    print_comparison_header,
    print_comparison_row,
    start_server_process,
    write_benchmark_images,
)
from phd_demo.research.evaluation.baselines import BaselineSam

_ONE_BUTTON_APP_SCRIPT = """
import gradio as gr
with gr.Blocks() as page:
    gr.Button("Harmonize")
page.launch()
"""
_GET_ATTRIBUTE_JS = "([selector, name]) => document.querySelector(selector)?.getAttribute(name)"
_HAS_ATTRIBUTE_CHANGED_JS = """([selector, name, old]) =>
    ![null, undefined, "", old].includes(document.querySelector(selector)?.getAttribute(name))"""
_OUTLINE_SELECTOR = "#subject-picker .frame .subject-outline"
_RESULT_SELECTOR = "#compose-result .comparison-slider img"
_TIMEOUT_MS = 120_000


class _SessionMeasurement(NamedTuple):
    latencies: dict[str, float]  # in seconds, by row title
    request_bytes: int  # the total size of the request bodies of one placement


def run_benchmark(directory: Path, repeat_count: int) -> None:
    inputs = {label: write_benchmark_images(label, directory) for label in ("1 MP", "12 MP")}
    sam, small_image = BaselineSam(), Image.open(inputs["1 MP"].subject).copy()
    encode_seconds = measure_median_seconds(lambda _: sam.encode_image(small_image), repeat_count)
    print_comparison_header()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900}, reduced_motion="reduce")

        def measure_launch(*arguments: str) -> float:
            start_time = time.perf_counter()
            with start_server_process(*arguments) as url:
                page.goto(url)
                page.get_by_role("button", name="Harmonize").wait_for()
                return time.perf_counter() - start_time

        seconds, baseline_seconds = (
            median(measure_launch(*arguments) for _ in range(repeat_count))
            for arguments in (("-m", "phd_demo"), ("-c", _ONE_BUTTON_APP_SCRIPT))
        )
        title = "Launch to a usable page"
        print_comparison_row(title, seconds, "A one-button Gradio app", baseline_seconds)
        with start_server_process("-m", "phd_demo", "--engine", CPU_ENGINE.name) as url:
            page.goto(url)
            for label, paths in inputs.items():
                _, *sessions = (  # the first is a warm-up
                    _measure_session(page, paths, directory, i) for i in range(repeat_count + 1)
                )
                request_bytes = max(session.request_bytes for session in sessions)
                for step in sessions[0].latencies:
                    seconds = median(session.latencies[step] for session in sessions)
                    title = f"{step}, {label}"
                    print_comparison_row(title, seconds, ENCODE_BASELINE_TITLE, encode_seconds)
        print(f"\nOne placement sends {request_bytes / 1000:.1f} kB to the server.")


def _measure_session(
    page: Page, paths: InputPaths, directory: Path, repeat_index: int
) -> _SessionMeasurement:
    """Upload both images and harmonize. Trailing zero bytes make the subject a cache miss."""
    subject_path = directory / "unseen.jpg"
    subject_path.write_bytes(paths.subject.read_bytes() + bytes(repeat_index + 1))
    latencies: dict[str, float] = {}
    request_sizes: list[int] = []

    def wait_for_change(selector: str, attribute: str, old_value: str | None) -> None:
        arguments = [selector, attribute, old_value]
        page.wait_for_function(_HAS_ATTRIBUTE_CHANGED_JS, arg=arguments, timeout=_TIMEOUT_MS)

    def record_request_size(request: Request) -> None:
        request_sizes.append(len(request.post_data_buffer or b""))

    page.locator("#scene-editor input").set_input_files(paths.scene)
    page.locator("#scene-editor .panel:not(.uploading):not(.empty)").wait_for()
    page.wait_for_timeout(1000)
    page.locator(_OUTLINE_SELECTOR).evaluate("path => path.setAttribute('d', '')")
    start_time = time.perf_counter()
    page.locator("#subject-picker input").set_input_files(subject_path)
    wait_for_change(_OUTLINE_SELECTOR, "d", "")
    latencies["First outline after an upload"] = time.perf_counter() - start_time
    page.wait_for_function("!document.querySelector('#subject-picker .segmenting')")
    latencies["Exact outline after an upload"] = time.perf_counter() - start_time
    page.wait_for_timeout(3000)

    page.on("request", record_request_size)
    page.locator("#scene-editor .frame").press("Shift+ArrowRight")
    previous_url = page.evaluate(_GET_ATTRIBUTE_JS, [_RESULT_SELECTOR, "src"])
    start_time = time.perf_counter()
    page.get_by_role("button", name="Harmonize").click()
    wait_for_change(_RESULT_SELECTOR, "src", previous_url)
    latencies["Harmonize to the picture"] = time.perf_counter() - start_time
    page.wait_for_timeout(2500)
    page.remove_listener("request", record_request_size)
    return _SessionMeasurement(latencies, sum(request_sizes))
