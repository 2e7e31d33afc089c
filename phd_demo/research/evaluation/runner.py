"""Scoring each dataset, and reporting the metrics as a table and as JSON."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from tqdm import tqdm

from phd_demo import __version__
from phd_demo.errors import InputError
from phd_demo.imaging.arrays import Array
from phd_demo.output_files import FileType, check_output_file, write_file_atomically
from phd_demo.pipeline import Pipeline
from phd_demo.research.evaluation.dataset_discovery import EvaluationDataset, find_datasets
from phd_demo.research.evaluation.metrics import PASTE_COLUMN, RESULT_COLUMN, Scores
from phd_demo.research.evaluation.perceptual_metrics import FeatureExtractors
from phd_demo.research.evaluation.scoring import FMSE_METRIC, Scorer
from phd_demo.research.evaluation.settings import EvaluationSettings

EVALUATION_VERSION = 1
_NOT_MEASURED_KEY = "not measured"
MetricSummary = dict[str, Any]  # "mean", "interval" (95%, or None) and "n" (the case count)


def _is_evaluation_file(path: Path) -> bool:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and {"version", "program", "engine", "sets"} <= content.keys()


_EVALUATION_FILE = FileType("an earlier evaluation", _is_evaluation_file)


def run_evaluation(
    pipeline: Pipeline, directories: list[Path], settings: EvaluationSettings, output_path: Path
) -> None:
    """Score each dataset under `directories`, and rewrite `output_path` after each one."""
    if output_path.suffix.lower() != ".json":
        raise InputError(f"The output {output_path.name} is not a JSON path; end it in .json.")
    check_output_file(output_path, _EVALUATION_FILE)
    datasets = []
    for directory in directories:
        if not (directory_datasets := list(find_datasets(directory))):
            raise InputError(
                f"{directory} holds no cases; give COCOEE, iHarmony4, a directory with images/ and "
                "masks/, or one with NAME_composite, NAME_mask and NAME_real images."
            )
        datasets += directory_datasets
    extractors, reports = FeatureExtractors(settings.clip), []
    for dataset in datasets:
        scorer = Scorer(pipeline, extractors, settings)
        reports.append(_evaluate_dataset(dataset, scorer, settings.limit))
        _print_report(reports[-1])
        content = {
            "version": EVALUATION_VERSION,
            "program": __version__,
            "engine": pipeline.engine_name,
            "sets": reports,
        }
        with write_file_atomically(output_path, _EVALUATION_FILE) as partial_path:
            partial_path.write_text(json.dumps(content, indent=1), "utf-8")
    print(f"Wrote {output_path}.")


def _evaluate_dataset(dataset: EvaluationDataset, scorer: Scorer, limit: int) -> dict[str, Any]:
    """Return one entry of "sets", from the first `limit` cases, or from all if `limit` is 0."""
    directory, kind, cases = dataset
    case_scores, skip_reasons = [], {}
    for files in tqdm(cases[: limit or None], directory.name, leave=False, disable=None):
        try:
            case_scores.append(scorer.score_case(kind, files))
        except InputError as error:
            skip_reasons[next(iter(files.values())).name] = str(error)
    metrics: dict[str, dict[str, Any]] = {}  # by metric name and column
    for metric, column in dict.fromkeys(key for scores in case_scores for key in scores):
        values = [scores[metric, column] for scores in case_scores if (metric, column) in scores]
        metrics.setdefault(metric, {})[column] = summarize_values(values)
    if FMSE_METRIC in metrics and metrics[FMSE_METRIC][PASTE_COLUMN]["mean"]:
        metrics["fMSE over the paste's"] = {RESULT_COLUMN: _summarize_fmse_ratio(case_scores)}
    for (metric, column), value in scorer.score_dataset(kind).items():
        summary = {"mean": value, "interval": None, "n": len(case_scores)}
        metrics.setdefault(metric, {})[column] = summary
    for metric, reason in scorer.unavailable_metrics.items():
        metrics.setdefault(metric, {_NOT_MEASURED_KEY: reason})
    name = directory.resolve().name
    return {"name": name, "kind": kind, "metrics": metrics, "skipped": skip_reasons}


def summarize_values(values: list[float]) -> MetricSummary:
    """Return the mean, with its 95% confidence interval from Student's t distribution."""
    mean, count, interval = float(np.mean(values)), len(values), None
    if count > 1:
        half_width = float(stats.t.ppf(0.975, count - 1) * stats.sem(values))
        interval = [mean - half_width, mean + half_width]
    return {"mean": mean, "interval": interval, "n": count}


def _summarize_fmse_ratio(case_scores: list[Scores]) -> MetricSummary:
    """Return the result's mean fMSE over the paste's, with a paired bootstrap's 95% interval."""
    columns = RESULT_COLUMN, PASTE_COLUMN
    samples = np.array([[scores[FMSE_METRIC, c] for scores in case_scores] for c in columns])

    def compute_ratio(result_fmse: Array, paste_fmse: Array, axis: int = -1) -> Any:
        return result_fmse.mean(axis) / np.maximum(paste_fmse.mean(axis), 1e-9)

    interval = None
    if len(case_scores) > 1:
        bootstrap = stats.bootstrap(
            samples,
            compute_ratio,
            paired=True,
            n_resamples=2000,
            method="percentile",
            random_state=0,
        )
        interval = list(map(float, bootstrap.confidence_interval))
    return {"mean": float(compute_ratio(*samples)), "interval": interval, "n": len(case_scores)}


def _format_summary(summary: MetricSummary | None) -> str:
    if summary is None:
        return ""
    interval = " ({:.4g} to {:.4g})".format(*summary["interval"]) if summary["interval"] else ""
    return f"{summary['mean']:.4g}{interval}"


def _print_report(report: dict[str, Any]) -> None:
    width = max(map(len, report["metrics"]), default=0) + 2
    print(f"\n{report['name']} ({report['kind']}): means, with 95% intervals")
    print(f"{'':<{width}}{'n':>5}  {PASTE_COLUMN:<30}{RESULT_COLUMN}")
    for metric, columns in report["metrics"].items():
        if reason := columns.get(_NOT_MEASURED_KEY):
            print(f"{metric:<{width}}       not measured: {reason}")
        else:
            paste, result = (_format_summary(columns.get(c)) for c in (PASTE_COLUMN, RESULT_COLUMN))
            print(f"{metric:<{width}}{columns[RESULT_COLUMN]['n']:>5}  {paste:<30}{result}")
    for file_name, reason in report["skipped"].items():
        print(f"Skipped {file_name}: {reason}")
