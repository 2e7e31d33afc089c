"""Comparison of a case's result with that of a baseline run (`--against`)."""

import filecmp
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from phd_demo.batch.runner import encode_thumbnail
from phd_demo.errors import InputError
from phd_demo.formats.batch_records import CaseRecord
from phd_demo.imaging.decoding import decode_image
from phd_demo.imaging.geometry import Box
from phd_demo.qa.crops import compute_max_channel_difference, render_difference_heatmap


class DiffVerdict(StrEnum):
    """The values are shown in the report, and stored in the `since` column of results.csv."""

    SAME = "same"
    CHANGED = "changed"
    NEW = "new"
    FIXED = "mended"
    NEWLY_FAILING = "now fails"
    BASELINE_MISSING = "the earlier picture is gone"
    SIZE_MISMATCH = "another size"


# By (the case succeeded in the baseline run, it succeeded in this run).
_FAILURE_VERDICTS = {
    (False, False): DiffVerdict.SAME,
    (False, True): DiffVerdict.FIXED,
    (True, False): DiffVerdict.NEWLY_FAILING,
}
_MEASURED_VERDICTS = {DiffVerdict.SAME, DiffVerdict.CHANGED}


@dataclass(frozen=True)
class ResultDiff:
    verdict: DiffVerdict
    mean_difference: float = 0  # over the pixels that differ, in 8-bit levels
    changed_fraction: float = 0  # of the image's pixels
    input_changes: list[str] = field(default_factory=list)  # each is "name: old → new"

    @property
    def magnitude(self) -> float:
        """The sort key: the mean difference over all pixels, or 255 if it cannot be measured."""
        if self.verdict in _MEASURED_VERDICTS:
            return self.mean_difference * self.changed_fraction
        return 255


def diff_records(
    record: CaseRecord, directory: Path, baseline: CaseRecord | None, baseline_directory: Path
) -> ResultDiff:
    """Compare the first variation of `record` with that of `baseline`."""
    if baseline is None:
        return ResultDiff(DiffVerdict.NEW)
    if verdict := _FAILURE_VERDICTS.get((bool(baseline.files), bool(record.files))):
        return ResultDiff(verdict)
    old, new = (r.settings | r.photos | {"made with": r.credit} for r in (baseline, record))
    input_changes = [
        f"{name}: {old.get(name, 'default')} → {new.get(name, 'default')}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    paths = _get_result_paths(record, directory, baseline, baseline_directory)
    try:
        if filecmp.cmp(*paths, shallow=False):
            return ResultDiff(DiffVerdict.SAME, input_changes=input_changes)
        before, after = (decode_image(path, "result").pixels for path in paths)
    except (OSError, InputError):
        return ResultDiff(DiffVerdict.BASELINE_MISSING, input_changes=input_changes)
    if before.shape != after.shape:
        return ResultDiff(DiffVerdict.SIZE_MISMATCH, input_changes=input_changes)
    difference = compute_max_channel_difference(before, after)
    if not difference.any():
        return ResultDiff(DiffVerdict.SAME, input_changes=input_changes)
    is_changed = difference > 0
    mean_difference = float(difference[is_changed].mean())
    return ResultDiff(DiffVerdict.CHANGED, mean_difference, float(is_changed.mean()), input_changes)


def render_diff_thumbnails(
    record: CaseRecord, directory: Path, baseline: CaseRecord, baseline_directory: Path
) -> list[str]:
    """Return data URLs of the baseline and of a difference heatmap, cropped to `record.window`."""
    window = Box(*record.window)
    paths = _get_result_paths(record, directory, baseline, baseline_directory)
    images = (decode_image(path, "result") for path in paths)
    before, after = (window.crop(image.render_srgb_preview(max(image.size))) for image in images)
    return [encode_thumbnail(before), encode_thumbnail(render_difference_heatmap(before, after))]


def _get_result_paths(
    record: CaseRecord, directory: Path, baseline: CaseRecord, baseline_directory: Path
) -> tuple[Path, Path]:
    """Return the baseline's path, then the current result's."""
    return baseline_directory / Path(baseline.files[0]).name, directory / record.files[0]
