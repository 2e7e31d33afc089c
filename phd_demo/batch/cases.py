"""The cases of a run: the rows of a CSV, or every scene and subject pair from two directories."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from phd_demo.batch.output_directory import exclude_results
from phd_demo.composition import JOB_SPECS, ComposeSettings, JobType
from phd_demo.engines.settings import ModelSettings
from phd_demo.errors import InputError
from phd_demo.formats.csv_io import CsvRow, read_csv
from phd_demo.formats.number_parsing import normalize_number
from phd_demo.formats.settings_codec import MAX_PLAUSIBLE_COORDINATE, parse_settings
from phd_demo.imaging.decoding import IMAGE_SUFFIXES
from phd_demo.output_files import is_same_file

_REQUIRED_IMAGE_ROLES = JOB_SPECS[JobType.COMPOSE].required_roles
_IMAGE_ROLES = JOB_SPECS[JobType.COMPOSE].roles
_BOX_COLUMNS = "x0", "y0", "x1", "y1"
_CASE_COLUMNS = "name", "comment", "engine"
_KNOWN_COLUMNS = *_IMAGE_ROLES, *_BOX_COLUMNS, *_CASE_COLUMNS, *ComposeSettings.model_fields
_FLAG_ONLY_SETTINGS = [name for name in ModelSettings.model_fields if name != "engine"]


@dataclass(frozen=True)
class BatchCase:
    name: str  # unique within a run, and stable across runs
    row_number: int | None  # 1-based; None if the case is not from a CSV
    image_paths: dict[str, Path]  # by role
    settings: dict[str, Any] = field(default_factory=dict)
    comment: str = ""
    error_message: str = ""  # from parsing; a case that has one is reported and not run
    extra_cells: dict[str, str] = field(default_factory=dict)  # copied to results.csv, by title


def read_cases(source_paths: list[Path], output_directory: Path | None = None) -> list[BatchCase]:
    """`source_paths` is one CSV, or a scene directory and a subject directory.

    If either directory is `output_directory`, the results of earlier runs in it are skipped.
    """
    if len(source_paths) == 1 and not source_paths[0].is_dir():
        cases = _read_csv_cases(source_paths[0])
    elif len(source_paths) == 2:
        scenes, subjects = (_list_input_images(path, output_directory) for path in source_paths)
        pairs = ({"scene": scene, "subject": subject} for subject in subjects for scene in scenes)
        cases = [BatchCase(_build_default_name(paths), None, paths) for paths in pairs]
    else:
        raise InputError(
            f"No cases can be read from {', '.join(map(str, source_paths))}; "
            "give one CSV, or a directory of scenes and one of subjects."
        )
    return list(_deduplicate_names(cases))


def _list_input_images(directory: Path, output_directory: Path | None) -> list[Path]:
    paths = sorted(p for p in directory.glob("[!.]*") if p.suffix.lower() in IMAGE_SUFFIXES)
    if output_directory and is_same_file(directory, output_directory):
        paths = exclude_results(paths)
    if not paths:
        raise InputError(
            f"{directory} contains no images; give a directory of scenes and one of subjects."
        )
    return paths


def _read_csv_cases(path: Path) -> list[BatchCase]:
    header, rows = read_csv(path, _KNOWN_COLUMNS)
    for role in _REQUIRED_IMAGE_ROLES:
        if role not in header:
            raise InputError(f"{path.name} has no {role} column; add one to its header.")
    absent_box_columns = [name for name in _BOX_COLUMNS if name not in header]
    if 0 < len(absent_box_columns) < len(_BOX_COLUMNS):
        raise InputError(
            f"{path.name} has no {absent_box_columns[0]} column; give a box as x0, y0, x1 and y1."
        )
    if not rows:
        raise InputError(f"{path.name} has no cases; add a row for each.")
    for title in rows[0].extra_cells:
        if title in _FLAG_ONLY_SETTINGS:  # case-sensitive: a catalog's "Model" is not the setting
            raise InputError(
                f"{path.name} has a {title} column, but all cases share one {title}; "
                f"give --{title.replace('_', '-')}, or rename the column."
            )
    return [_parse_case_row(row, path.parent) for row in rows]


def _parse_case_row(row: CsvRow, base_directory: Path) -> BatchCase:
    cells = dict(row.cells)
    image_paths = {
        role: _resolve_image_path(cells.pop(role), base_directory)
        for role in _IMAGE_ROLES
        if role in cells
    }
    name = cells.pop("name", _build_default_name(image_paths))
    comment, error_message = cells.pop("comment", ""), ""
    if row.unheaded_cells:
        error_message = (
            f"The cell {row.unheaded_cells[0]!r:.40} is under no column; "
            "enclose a box or a point in quotes."
        )
    elif missing_roles := [role for role in _REQUIRED_IMAGE_ROLES if role not in image_paths]:
        error_message = f"The {missing_roles[0]} cell is empty; give the path of an image."
    if "engine" in cells:
        cells["engine"] = cells["engine"].lower()
    try:
        settings = parse_settings(_merge_box_cells(cells))
    except InputError as error:
        settings, error_message = {}, error_message or str(error)
    return BatchCase(
        name, row.number, image_paths, settings, comment, error_message, row.extra_cells
    )


def _merge_box_cells(cells: dict[str, str]) -> dict[str, str]:
    """Return `cells` with x0, y0, x1 and y1 replaced by `box`."""
    coordinates = {name: cells[name] for name in _BOX_COLUMNS if name in cells}
    if not coordinates:
        return cells
    if "box" in cells or len(coordinates) < len(_BOX_COLUMNS):
        raise InputError("The box is incomplete or given twice; fill in box, or all of x0 to y1.")
    box = ",".join(
        normalize_number(name, text, MAX_PLAUSIBLE_COORDINATE) for name, text in coordinates.items()
    )
    return {name: text for name, text in cells.items() if name not in coordinates} | {"box": box}


def _resolve_image_path(cell: str, base_directory: Path) -> Path:
    """Return the first that exists of `cell` and its NFC and NFD forms with forward slashes.

    The CSV may come from another operating system. If none exists, return the NFC form.
    """
    posix_path = PureWindowsPath(cell).as_posix()
    variants = [cell, *(unicodedata.normalize(form, posix_path) for form in ("NFC", "NFD"))]
    paths = [base_directory / os.path.expanduser(variant) for variant in variants]  # noqa: PTH111
    return next(filter(os.path.exists, paths), paths[1])


def _build_default_name(image_paths: dict[str, Path]) -> str:
    stems = [image_paths[role].stem for role in ("subject", "scene") if role in image_paths]
    return " in ".join(stems) or "case"


def _deduplicate_names(cases: Iterable[BatchCase]) -> Iterator[BatchCase]:
    used_names, name_counts = set[str](), dict[str, int]()
    for case in cases:
        name = case.name
        while name in used_names:
            name_counts[case.name] = name_counts.get(case.name, 1) + 1
            name = f"{case.name} ({name_counts[case.name]})"
        used_names.add(name)
        yield replace(case, name=name)


def sanitize_file_stem(name: str) -> str:
    """Return at most 48 word characters and hyphens, valid on any file system and in a URL."""
    encoding = sys.getfilesystemencoding()
    name = unicodedata.normalize("NFC", name).encode(encoding, "replace").decode(encoding)
    return re.sub(r"\W+", "-", name)[:48].strip("-") or "case"
