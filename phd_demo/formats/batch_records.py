"""A batch run's state, for resuming and for `--against`. The field names are stored keys."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from phd_demo.errors import InputError
from phd_demo.output_files import FileType, write_file_atomically

RUN_VERSION = 1
_STATE_DIRECTORY_NAME = ".cases"
# The state directory holds no files of the user's, so any file in it may be replaced.
_STATE_FILE = FileType("a run's state", lambda path: True)


class CaseRecord(BaseModel):
    name: str
    row: int | None = None  # the 1-based row number in the input CSV
    comment: str = ""
    extra_cells: dict[str, str] = {}  # by column title
    photos: dict[str, str] = {}  # the input images' file names, by role
    settings: dict[str, str] = {}
    files: list[str] = []  # the results' file names, one per variation; empty on failure
    problem: str = ""  # the error message
    warnings: list[str] = []
    credit: str = ""  # the result's provenance: engine and weights
    seconds: float = 0
    relit: float = 0  # the subject's mean difference from the plain paste, in 8-bit levels
    window: tuple[int, int, int, int] = (0, 0, 1, 1)  # the thumbnails' crop box, in scene pixels


class RunRecord(BaseModel):
    version: int = Field(default=RUN_VERSION, le=RUN_VERSION)
    records: list[CaseRecord]


class Thumbnails(BaseModel):
    """Each field has the data URLs of the plain paste and of the result, for the report."""

    window: list[str]  # the edit window, downscaled
    seam: list[str]  # a crop of the subject's edge, at full resolution


class CompletedCase(BaseModel):
    record: CaseRecord
    thumbnails: Thumbnails


def get_completed_case_path(run_directory: Path, result_name: str) -> Path:
    return run_directory / _STATE_DIRECTORY_NAME / f"{Path(result_name).stem}.json"


def read_completed_case(run_directory: Path, result_name: str) -> CompletedCase | None:
    """Return None if the state file of the image `result_name` is missing or invalid."""
    path = get_completed_case_path(run_directory, result_name)
    try:
        return CompletedCase.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        return None


def write_json(path: Path, record: BaseModel) -> None:
    with write_file_atomically(path, _STATE_FILE) as partial_path:
        partial_path.write_text(record.model_dump_json(), "utf-8")


def get_run_path(run_directory: Path) -> Path:
    return run_directory / _STATE_DIRECTORY_NAME / "run.json"


def read_run(run_directory: Path) -> RunRecord:
    try:
        return RunRecord.model_validate_json(get_run_path(run_directory).read_bytes())
    except (OSError, ValidationError):
        raise InputError(
            f"{run_directory} contains no finished run; give an earlier run's output directory."
        ) from None
