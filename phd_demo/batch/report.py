"""The entry point of a batch run, and its outputs `report.html` and `results.csv`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2 import Environment

from phd_demo import __version__
from phd_demo.batch.cases import read_cases
from phd_demo.batch.output_directory import lock_output_directory
from phd_demo.batch.run_diff import DiffVerdict, ResultDiff, diff_records, render_diff_thumbnails
from phd_demo.batch.runner import run_cases
from phd_demo.formats.batch_records import (
    CaseRecord,
    RunRecord,
    get_run_path,
    read_completed_case,
    read_run,
    write_json,
)
from phd_demo.formats.csv_io import create_csv_file_type, make_title_unique, write_csv
from phd_demo.output_files import (
    FileType,
    check_not_an_input,
    check_output_directory,
    check_output_file,
    resolve_path,
    write_file_atomically,
)
from phd_demo.pipeline import Pipeline
from phd_demo.qa.crops import VIEWER_CSS_PATH, VIEWER_JS_PATH

_TEMPLATE_PATH = Path(__file__).with_name("report.html")
_SUMMARY_COLUMNS = (
    "name",
    "row",
    "scene",
    "subject",
    "prompt",
    "file",
    "seconds",
    "warnings",
    "problem",  # the error message
    "since",  # the DiffVerdict
)
_REPORT_NAME, _SUMMARY_NAME = "report.html", "results.csv"
_SUMMARY_FILE = create_csv_file_type("an earlier run's summary", _SUMMARY_COLUMNS)


def _is_report_file(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>phd-demo report</title>" in file.read(1024)


_REPORT_FILE = FileType("an earlier run's report", _is_report_file)


def run_batch(
    pipeline: Pipeline,
    source_paths: list[Path],
    output_directory: Path,
    default_settings: dict[str, Any],
    baseline_directory: Path | None = None,
) -> list[CaseRecord]:
    """A case's settings override `default_settings`. `baseline_directory` has a run to compare."""
    cases = read_cases(source_paths, output_directory)
    baseline_records = read_run(baseline_directory).records if baseline_directory else []
    baselines = {record.name: record for record in baseline_records}
    report_path, summary_path = output_directory / _REPORT_NAME, output_directory / _SUMMARY_NAME
    check_output_directory(output_directory)
    check_not_an_input([output_directory], [baseline_directory] if baseline_directory else [])
    check_not_an_input([report_path, summary_path], source_paths)
    check_output_file(report_path, _REPORT_FILE)
    check_output_file(summary_path, _SUMMARY_FILE)
    output_directory = resolve_path(output_directory)
    with lock_output_directory(output_directory):
        records = list(run_cases(pipeline, cases, output_directory, default_settings))
        diffs = {}
        if baseline_directory:
            diffs = {
                r.name: diff_records(r, output_directory, baselines.get(r.name), baseline_directory)
                for r in records
            }
        write_json(get_run_path(output_directory), RunRecord(records=records))
        _write_report(records, diffs, output_directory, baselines, baseline_directory)
        _write_summary(records, diffs, output_directory)
    return records


def _write_report(
    records: list[CaseRecord],
    diffs: dict[str, ResultDiff],
    directory: Path,
    baselines: dict[str, CaseRecord],
    baseline_directory: Path | None,
) -> None:
    """`diffs` and `baselines` are by case name. Thumbnails are loaded one row at a time."""

    def compute_severity(record: CaseRecord) -> tuple[float, ...]:
        """Rank by failure, then diff magnitude, then warning count, then amount of relighting."""
        magnitude = diffs[record.name].magnitude if record.name in diffs else 0
        return bool(record.problem), magnitude, len(record.warnings), record.relit

    def generate_rows() -> Iterator[dict[str, Any]]:
        for record in sorted(records, key=compute_severity, reverse=True):
            completed = read_completed_case(directory, record.files[0]) if record.files else None
            diff, diff_urls = diffs.get(record.name), []
            if baseline_directory and diff and diff.verdict is DiffVerdict.CHANGED:
                baseline = baselines[record.name]
                diff_urls = render_diff_thumbnails(record, directory, baseline, baseline_directory)
            yield {
                "record": record,
                "thumbnails": completed and completed.thumbnails,
                "diff": diff,
                "diff_thumbnails": diff_urls,
            }

    template = Environment(autoescape=True).from_string(_TEMPLATE_PATH.read_text("utf-8"))
    html_chunks = template.generate(
        rows=generate_rows(),
        records=records,
        has_baseline=bool(diffs),
        differing_count=sum(diff.verdict is not DiffVerdict.SAME for diff in diffs.values()),
        removed_case_names=[name for name in baselines if name not in diffs],
        version=__version__,
        viewer_css=VIEWER_CSS_PATH.read_text("utf-8"),
        viewer_js=VIEWER_JS_PATH.read_text("utf-8"),
    )
    with (
        write_file_atomically(directory / _REPORT_NAME, _REPORT_FILE) as partial_path,
        partial_path.open("w", encoding="utf-8") as file,
    ):
        file.writelines(html_chunks)


def _write_summary(
    records: list[CaseRecord], diffs: dict[str, ResultDiff], directory: Path
) -> None:
    header = list(_SUMMARY_COLUMNS)
    for title in records[0].extra_cells:
        header.append(make_title_unique(title, header))
    rows = (_build_summary_row(record, diffs.get(record.name)) for record in records)
    write_csv(directory / _SUMMARY_NAME, header, rows, _SUMMARY_FILE)


def _build_summary_row(record: CaseRecord, diff: ResultDiff | None) -> list[object]:
    return [
        record.name,
        record.row,
        record.photos.get("scene"),
        record.photos.get("subject"),
        record.settings.get("prompt"),
        " ".join(record.files),
        round(record.seconds, 3),
        " ".join(record.warnings),
        record.problem,
        diff and diff.verdict,
        *record.extra_cells.values(),
    ]
