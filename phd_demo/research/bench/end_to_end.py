"""`phd-demo bench`: each feature through the CLI, Python and the API."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

from PIL import Image

from phd_demo.engines.table import CPU_ENGINE
from phd_demo.imaging.arrays import Size
from phd_demo.imaging.geometry import Box
from phd_demo.research.bench.timing import (
    ENCODE_BASELINE_TITLE,
    IMAGE_SIZES,
    TRANSPARENT_SUBJECT_PATH,
    InputPaths,
    TimedFunction,
    measure_median_seconds,
    measure_python_process,
    measure_seconds,
    print_comparison_header,
    print_comparison_row,
    start_server_process,
    write_benchmark_images,
)

if TYPE_CHECKING:
    from phd_demo.pipeline import Pipeline
    from phd_demo.research.evaluation.baselines import BaselineSam

_IO_BASELINE_SCRIPT = """
import sys, torch
from PIL import Image
Image.open(sys.argv[2]).load()
Image.open(sys.argv[1]).save(sys.argv[3], compress_level=1)
"""
_BATCH_CASE_COUNT = 24


def run_benchmark(directory: Path, repeat_count: int) -> None:
    inputs = {label: write_benchmark_images(label, directory) for label in ("1 MP", "12 MP")}
    print(f"Medians of {repeat_count}, with the models loaded unless the step is a process.\n")
    print_comparison_header()
    _benchmark_cli(inputs, directory, repeat_count)  # before the imports raise this process's RSS

    from phd_demo.pipeline import Pipeline
    from phd_demo.research.evaluation.baselines import BaselineSam

    pipeline, sam = Pipeline(engine=CPU_ENGINE.name), BaselineSam()
    small_paths = inputs["1 MP"]
    small_image = Image.open(small_paths.subject).copy()
    encode_seconds = measure_median_seconds(lambda _: sam.encode_image(small_image), repeat_count)
    for label, paths in inputs.items():
        functions = _create_cutout_functions(pipeline, sam, paths.subject)
        seconds, sam_seconds = (measure_median_seconds(f, repeat_count) for f in functions)
        title = f"Cut-out of a new photo, matted, {label}"
        print_comparison_row(title, seconds, "Stock SAM 2.1", sam_seconds)
    for label, paths in inputs.items():
        for title, function in _create_feature_functions(pipeline, paths, directory):
            seconds = measure_median_seconds(function, repeat_count)
            title = f"{title}, {label}"
            print_comparison_row(title, seconds, ENCODE_BASELINE_TITLE, encode_seconds)

    def measure_edit(scene_path: Path) -> float:
        def run_edit(repeat_index: int) -> object:
            box = _compute_placement_box(IMAGE_SIZES["1 MP"], repeat_index)
            return pipeline.compose(scene_path, small_paths.subject, box=box).image

        return measure_median_seconds(run_edit, repeat_count)

    seconds = measure_edit(write_benchmark_images("24 MP", directory).scene)
    small_seconds = measure_edit(small_paths.scene)
    print_comparison_row("The same edit in 24 MP", seconds, "In 1 MP", small_seconds)
    _benchmark_batch(pipeline, small_paths, directory)
    _benchmark_api(inputs, directory, repeat_count, encode_seconds)


def _benchmark_cli(inputs: dict[str, InputPaths], directory: Path, repeat_count: int) -> None:
    def measure_process(*arguments: object) -> tuple[float, float]:
        """Return the median seconds, and the highest peak RSS in GB."""
        runs = [measure_python_process(*arguments) for _ in range(repeat_count)]
        return median(run[0] for run in runs), max(run[1] for run in runs)

    import_seconds, _ = measure_process("-c", "import torch")
    seconds, _ = measure_process("-m", "phd_demo", "--help")
    print_comparison_row("`phd-demo --help`", seconds, "`import torch`", import_seconds)
    output_path = directory / "out.png"
    command = "-m", "phd_demo", "compose", "--engine", CPU_ENGINE.name, "-o", output_path
    paths = InputPaths(inputs["12 MP"].scene, TRANSPARENT_SUBJECT_PATH)
    seconds, peak_gb = measure_process(*command, *paths)
    io_seconds, _ = measure_process("-c", _IO_BASELINE_SCRIPT, *paths, output_path)
    title = f"CLI job, 12 MP, transparent subject; {peak_gb:.2f} GB"
    print_comparison_row(title, seconds, "`import torch`, decode, encode", io_seconds)
    for label, paths in inputs.items():
        seconds, peak_gb = measure_process(*command, *paths)
        title = f"CLI job with a cut-out, {label}; {peak_gb:.2f} GB"
        print_comparison_row(title, seconds, "`import torch`", import_seconds)


def _compute_placement_box(scene_size: Size, x_offset: int) -> list[int]:
    width, height = scene_size
    return [width // 4 + x_offset, height // 3, width * 3 // 4 + x_offset, height * 9 // 10]


def _create_cutout_functions(
    pipeline: "Pipeline", sam: "BaselineSam", subject_path: Path
) -> tuple[TimedFunction, TimedFunction]:
    """Return the pipeline's function, then the baseline's."""
    image, box = Image.open(subject_path).copy(), Box(*pipeline.cutout(subject_path).box)

    def extract_uncached_cutout(repeat_index: int) -> object:
        image.putpixel((0, 0), (repeat_index, 1, 2))  # changes the cache key
        return pipeline.cutout(image)

    return extract_uncached_cutout, lambda _: sam.predict_mask(image, box)


def _create_feature_functions(
    pipeline: "Pipeline", paths: InputPaths, directory: Path
) -> Iterator[tuple[str, TimedFunction]]:
    """Yield each row's title and function."""
    from phd_demo.qa.comparison import EDGE_METHODS, render_variants
    from phd_demo.qa.crops import compute_edit_window
    from phd_demo.qa.inspection import render_inspection_crops, render_stage_previews

    subject = paths.subject
    width, height = scene_size = Image.open(paths.scene).size
    x, y = map(int, pipeline.cutout(subject).box.center)

    def create_edit(**settings: Any) -> TimedFunction:
        def run_edit(repeat_index: int) -> object:
            box = _compute_placement_box(scene_size, repeat_index)
            return pipeline.compose(*paths, box=box, **settings).variations[-1].image

        return run_edit

    yield (
        "Outline after a click",
        lambda index: pipeline.segment_subject(subject, subject_point=(x + index, y)),
    )
    yield "Runners-up", lambda index: pipeline.candidates(subject, subject_point=(x - 1 - index, y))
    yield "Mask brush, matted", lambda index: pipeline.cutout(subject, mend=[(-9, x + index, y)])
    yield "New placement", create_edit()
    yield "The same without shadow, blur or grain", create_edit(shadow=False, texture=False)
    yield "The same with a dragged light", create_edit(light=(0, height // 3))
    yield "The same with something in front", create_edit(in_front=(width // 2, height * 4 // 5))
    yield "The same with erasing", create_edit(erase=True)
    yield "Four lightings", create_edit(variations=4)
    result = pipeline.compose(*paths, box=_compute_placement_box(scene_size, 0))

    def add_subject(repeat_index: int) -> object:
        return pipeline.compose(result.image, TRANSPARENT_SUBJECT_PATH, rotate=repeat_index).image

    def inspect_result(_: int) -> object:
        crops = render_inspection_crops(result, compute_edit_window(result))
        return crops, render_stage_previews(result)

    yield "A second subject", add_subject
    yield "Inspect", inspect_result
    yield "Compare edge methods", lambda _: list(render_variants(pipeline, result, EDGE_METHODS))
    case_path = directory / "case.zip"
    yield "Save and replay a case", lambda _: pipeline.replay(result.save_case(case_path))


def _benchmark_batch(pipeline: "Pipeline", paths: InputPaths, directory: Path) -> None:
    from phd_demo.batch.report import run_batch
    from phd_demo.formats.csv_io import write_csv

    boxes = [Box(*_compute_placement_box(IMAGE_SIZES["1 MP"], i)) for i in range(_BATCH_CASE_COUNT)]
    rows = [[*paths, str(box)] for box in boxes]
    csv_path = write_csv(directory / "cases.csv", ["scene", "subject", "box"], rows)
    loop_seconds = measure_seconds(
        lambda _: [pipeline.compose(*paths, box=box).save(directory / "loop.png") for box in boxes]
    )
    seconds = measure_seconds(lambda _: run_batch(pipeline, [csv_path], directory / "batch", {}))
    title = f"Batch of {_BATCH_CASE_COUNT}, with its report"
    print_comparison_row(title, seconds, "A warm Python loop", loop_seconds)


def _benchmark_api(
    inputs: dict[str, InputPaths], directory: Path, repeat_count: int, encode_seconds: float
) -> None:
    from gradio_client import Client, handle_file

    with start_server_process("-m", "phd_demo", "--engine", CPU_ENGINE.name) as url:
        client = Client(url, verbose=False, download_files=directory, analytics_enabled=False)

        def create_request(paths: InputPaths) -> TimedFunction:
            files, scene_size = list(map(handle_file, paths)), Image.open(paths.scene).size
            return lambda index: client.predict(
                *files, box=_compute_placement_box(scene_size, index), api_name="/compose"
            )

        for label, paths in inputs.items():
            seconds = measure_median_seconds(create_request(paths), repeat_count)
            title = f"New placement by the API, as PNG, {label}"
            print_comparison_row(title, seconds, ENCODE_BASELINE_TITLE, encode_seconds)
        client.close()
