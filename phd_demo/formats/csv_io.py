"""Reading and writing CSV files in the dialects and encodings of spreadsheet programs."""

import codecs
import csv
import difflib
import io
import json
import math
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from phd_demo.errors import InputError
from phd_demo.output_files import FileType, file_starts_with, write_file_atomically

MAX_CSV_BYTES = 20_000_000
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_ROWS = 50
_NON_LATIN_WORD_PATTERN = re.compile(rb"[\xc0-\xff]{4}")  # Cyrillic or Greek in another code page
_FORMULA_PATTERN = re.compile(r"(?!-\d+([.,]\d+)?\Z)(\s*[=+\-@]|[\t\r])")


class CsvRow(NamedTuple):
    number: int  # 1-based, counting the header and any rows above it
    cells: dict[str, str]  # the non-empty cells of the known columns, by column name
    unheaded_cells: list[str]  # the non-empty cells whose column has no title
    extra_cells: dict[str, str]  # the cells of the unknown columns, by title


def read_csv(path: Path, columns: Collection[str]) -> tuple[list[str], list[CsvRow]]:
    """Return the known `columns` that the header has, and the data rows.

    The encoding, delimiter and header row are detected. A misspelled column raises InputError.
    """
    text = _read_csv_text(path)
    try:
        candidates = (
            (_score_header_row(cells, columns), index, delimiter)
            for delimiter in _DELIMITERS
            for index, cells in enumerate(islice(_parse_rows(text, delimiter), _HEADER_SEARCH_ROWS))
        )
        # The highest score wins, and then the lowest row index.
        _, header_index, delimiter = max(candidates, key=lambda item: (item[0], -item[1]))
        titles, *data_rows = islice(_parse_rows(text, delimiter, strict=True), header_index, None)
    except csv.Error as error:
        raise InputError(f"{path.name} has a stray quote ({error}); save it again.") from None
    header = [_normalize_title(title) for title in titles]
    _check_header(header, columns, path)
    rows = []
    for row_number, cells in enumerate(data_rows, header_index + 2):
        if not "".join(cells).strip() or [_normalize_title(cell) for cell in cells] == header:
            continue
        row = CsvRow(row_number, {}, [], {})
        for name, title, cell in zip_longest(header, titles, map(str.strip, cells), fillvalue=""):
            if name and name not in columns:
                row.extra_cells[make_title_unique(title.strip(), row.extra_cells)] = cell
            elif name and cell:
                row.cells[name] = cell
            elif cell:
                row.unheaded_cells.append(cell)
        rows.append(row)
    return [name for name in header if name in columns], rows


def make_title_unique(title: str, used_titles: Collection[str]) -> str:
    """Return `title`, numbered if it is one of `used_titles`."""
    candidates = chain([title], (f"{title} ({number})" for number in count(2)))
    return next(candidate for candidate in candidates if candidate not in used_titles)


def _read_csv_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CSV_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from None
    if len(data) > MAX_CSV_BYTES:
        raise InputError(f"{path.name} is larger than {MAX_CSV_BYTES // 10**6} MB; split it.")
    # Prefer Unicode whenever it decodes: ranking by content misdetects short UTF-8 as cp1252.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), "cp1252"]
    matches = from_bytes(data, cp_isolation=encodings, threshold=math.inf)
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or (match.encoding == "cp1252" and _NON_LATIN_WORD_PATTERN.search(data)):
        raise InputError(f"{path.name} is not UTF-8 or Windows-1252 text; save it as CSV UTF-8.")
    text = str(match)
    if "\0" in text:
        raise InputError(f"{path.name} is not a CSV file; save it as CSV UTF-8.")
    if not (text := text.rstrip("\x1a")).strip():
        raise InputError(f"{path.name} is empty; give a header, and a row for each case.")
    return text


def _parse_rows(text: str, delimiter: str, strict: bool = False) -> Iterable[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _normalize_title(title: str) -> str:
    return re.sub(r"[\s_-]+", "_", title.strip().strip("-\ufeff\u200b").lower())


def _score_header_row(cells: list[str], columns: Collection[str]) -> float:
    """Score 1 for each cell that names a known column, and 0.5 for each near miss."""
    names = {_normalize_title(cell)[:40] for cell in cells[:100]}
    return sum(
        1 if name in columns else 0.5 * bool(_find_similar_column(name, columns)) for name in names
    )


def _find_similar_column(name: str, columns: Collection[str]) -> str | None:
    """Return the column that `name` is probably a misspelling or an inflection of."""
    candidates = difflib.get_close_matches(name, columns, 3, 0.6)
    return next((column for column in candidates if _is_near_miss(name, column)), None)


def _is_near_miss(name: str, column: str) -> bool:
    # One wrong letter in four gives 0.75. "weight" and "height" are 0.73 from "light".
    min_ratio = 0.75 if len(name) == len(column) else 0.8
    is_inflection = len(column) > 3 and name.isalpha() and name.startswith(column.removesuffix("e"))
    return (
        difflib.SequenceMatcher(None, name, column).ratio() >= min_ratio
        or sorted(name) == sorted(column)
        or is_inflection
    )


def _check_header(header: list[str], columns: Collection[str], path: Path) -> None:
    for name in filter(None, header):
        if name in columns and header.count(name) > 1:
            raise InputError(f"{path.name} has two columns called {name}; keep one.")
        if name not in columns and (similar_column := _find_similar_column(name[:40], columns)):
            raise InputError(
                f"{path.name} has an unknown column {name!r:.60}; did you mean {similar_column}?"
            )


def create_csv_file_type(description: str, leading_columns: Sequence[str]) -> FileType:
    """Return the type of the files that `write_csv` writes with these first columns."""
    prefix = codecs.BOM_UTF8 + ",".join(leading_columns).encode()
    return FileType(description, lambda path: file_starts_with(path, prefix))


def write_csv(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    file_type: FileType | None = None,
) -> Path:
    """Write UTF-8 with a byte-order mark for Excel, and escape text that would run as a formula.

    An existing file must be of `file_type`, which defaults to a CSV file with this `header`.
    """
    file_type = file_type or create_csv_file_type("a CSV file with the same columns", header)
    with (
        write_file_atomically(path, file_type) as partial_path,
        partial_path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, row) for row in chain([header], rows))
    return path


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) else cell
