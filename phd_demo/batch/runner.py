"""Running the cases of a batch, except those whose results are already on disk."""

import hashlib
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from phd_demo import __version__
from phd_demo.batch.cases import BatchCase, sanitize_file_stem
from phd_demo.composition import ComposeSettings, JobType
from phd_demo.engines.table import AUTO_ENGINE_NAME
from phd_demo.errors import UserError
from phd_demo.formats.batch_records import (
    CaseRecord,
    CompletedCase,
    Thumbnails,
    get_completed_case_path,
    read_completed_case,
    write_json,
)
from phd_demo.formats.settings_codec import serialize_settings
from phd_demo.imaging.arrays import RGB, get_array_size, limit_size, resize_array
from phd_demo.imaging.decoding import compute_source_digest
from phd_demo.imaging.encoding import encode_data_url
from phd_demo.imaging.geometry import Box
from phd_demo.pipeline import Pipeline
from phd_demo.qa.crops import (
    compute_edit_window,
    compute_max_channel_difference,
    find_seam_focus_point,
    render_crop,
)
from phd_demo.result import CompositeResult

_MAX_THUMBNAIL_SIDE_PIXELS = 560
_SEAM_CROP_SIDE_PIXELS = 160


def run_cases(
    pipeline: Pipeline,
    cases: list[BatchCase],
    output_directory: Path,
    default_settings: dict[str, Any],
) -> Iterator[CaseRecord]:
    """Yield one record per case, in order. A thread writes each result while the next case runs."""
    pending_write: Future[CaseRecord] | None = None
    last_case_by_path = {path: case for case in cases for path in case.image_paths.values()}
    with ThreadPoolExecutor(1) as writer:
        for case in tqdm(cases, unit="case", file=sys.stderr, mininterval=0.5):
            try:
                record, result = _run_case(pipeline, case, output_directory, default_settings)
            except UserError as error:
                record, result = _create_record(case, str(error)), None
            for role, path in case.image_paths.items():
                if result and last_case_by_path[path] is case:  # bounds the memory use
                    pipeline.evict_image(result.request.images[role])
            if pending_write:
                yield pending_write.result()
            pending_write = writer.submit(_save_result, record, result, output_directory)
        if pending_write:
            yield pending_write.result()


def _create_record(case: BatchCase, error_message: str = "", **overrides: Any) -> CaseRecord:
    def sanitize_text(value: object) -> str:  # a file name may contain surrogates
        return str(value).encode(errors="replace").decode()

    fields: dict[str, Any] = {
        "name": sanitize_text(case.name),
        "row": case.row_number,
        "comment": case.comment,
        "extra_cells": case.extra_cells,
        "problem": sanitize_text(error_message),
        "photos": {role: sanitize_text(path.name) for role, path in case.image_paths.items()},
        "settings": {name: sanitize_text(value) for name, value in case.settings.items()},
    }
    return CaseRecord(**fields | overrides)


def _run_case(
    pipeline: Pipeline, case: BatchCase, output_directory: Path, default_settings: dict[str, Any]
) -> tuple[CaseRecord, CompositeResult | None]:
    """The result is None if the case could not be parsed, or is already complete on disk."""
    if case.error_message:
        return _create_record(case, case.error_message), None
    keywords = default_settings | case.settings
    pipeline = pipeline.using(keywords.pop("engine", AUTO_ENGINE_NAME))
    settings = ComposeSettings.parse(keywords).model_dump()
    file_names = _build_result_names(pipeline, case, settings)

    completed_case = read_completed_case(output_directory, file_names[0])
    paths = [output_directory / name for name in file_names]
    damaged_paths = [path for path in paths if not _is_intact_image(path)]
    if completed_case and not damaged_paths:
        update = {"row": case.row_number, "comment": case.comment, "extra_cells": case.extra_cells}
        return completed_case.record.model_copy(update=update), None
    for path in filter(Path.is_file, damaged_paths):
        path.unlink()
    start_time = time.perf_counter()
    result = pipeline.run_job(JobType.COMPOSE, case.image_paths, settings)
    record = _create_record(
        case,
        files=file_names,
        seconds=time.perf_counter() - start_time,
        settings=serialize_settings(settings),
        warnings=result.notes,
        credit=result.provenance,
    )
    return record, result


def _build_result_names(pipeline: Pipeline, case: BatchCase, settings: dict[str, Any]) -> list[str]:
    """Return one file name per variation.

    Each has a hash of everything that the image depends on, so it cannot replace an input or a
    different result.
    """
    image_digests = {
        role: compute_source_digest(path, role.replace("_", " "))
        for role, path in case.image_paths.items()
    }
    program = pipeline.model_settings, pipeline.engine_name, _compute_package_digest()
    key = ascii((case.name, image_digests, settings, *program))
    stem = f"{sanitize_file_stem(case.name)}-{hashlib.sha256(key.encode()).hexdigest()[:10]}"
    return [f"{stem}.png", *(f"{stem}-{i + 1}.png" for i in range(1, settings["variations"]))]


def _is_intact_image(path: Path) -> bool:
    """Check a PNG's chunk checksums, without decoding its pixels."""
    try:
        with Image.open(path) as image:
            image.verify()
    except (OSError, SyntaxError, ValueError):
        return False
    return True


@cache
def _compute_package_digest() -> str:
    """Hash the code and the shipped weights, so that a change to either invalidates all results."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        if path.suffix in (".py", ".safetensors"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _save_result(
    record: CaseRecord, result: CompositeResult | None, output_directory: Path
) -> CaseRecord:
    """Write the images and the CompletedCase. Return `record` with `relit` and `window` set."""
    if result is None:
        return record
    window, subject = compute_edit_window(result), result.pasted_layer
    crops = [render_crop(result, window, layers) for layers in ([subject], result.layers)]
    x, y = find_seam_focus_point(result, window)
    crop_bounds = Box.from_size(window.size)
    seam_box = Box(x, y, x + 1, y + 1).expand_to_square(_SEAM_CROP_SIDE_PIXELS, crop_bounds)
    thumbnails = Thumbnails(
        window=list(map(encode_thumbnail, crops)),
        seam=[encode_thumbnail(seam_box.crop(crop), jpeg_quality=92) for crop in crops],
    )
    difference = compute_max_channel_difference(*map(subject.box.relative_to(window).crop, crops))
    mean_difference = float((difference * subject.alpha).sum() / subject.alpha.sum())
    record = record.model_copy(update={"relit": mean_difference, "window": tuple(window)})
    try:
        for variation, file_name in zip(result.variations, record.files, strict=True):
            variation.save(output_directory / file_name)
        write_json(
            get_completed_case_path(output_directory, record.files[0]),
            CompletedCase(record=record, thumbnails=thumbnails),
        )
    except UserError as error:
        return record.model_copy(update={"files": [], "problem": str(error)})
    return record


def encode_thumbnail(pixels: RGB, jpeg_quality: int = 80) -> str:
    """Downscale `pixels` if necessary, and return a JPEG data URL."""
    size = limit_size(get_array_size(pixels), _MAX_THUMBNAIL_SIDE_PIXELS)
    return encode_data_url(Image.fromarray(resize_array(pixels, size)), "jpeg", jpeg_quality)
