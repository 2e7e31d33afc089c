"""The commands' handlers. Each imports its heavy modules itself, so that `--help` is fast."""

import sys
from argparse import Namespace
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from phd_demo.cli.deploy_settings import DeploySettings
from phd_demo.cli.flags import parse_given_settings
from phd_demo.composition import JOB_SPECS, ComposeSettings, CutoutSettings, JobType
from phd_demo.engines.settings import ModelSettings
from phd_demo.engines.table import PROMPT_ENGINE
from phd_demo.errors import InputError
from phd_demo.output_files import check_output_directory, resolve_path
from phd_demo.research.bench.table import BENCHMARKS
from phd_demo.research.evaluation.settings import EvaluationSettings
from phd_demo.research.training.config import TRAINERS
from phd_demo.runtime.progress import listen_to_progress
from phd_demo.ui.settings import ServerSettings

if TYPE_CHECKING:
    from phd_demo.pipeline import Pipeline
    from phd_demo.result import CompositeResult


def _create_pipeline(arguments: Namespace) -> "Pipeline":
    from phd_demo.pipeline import Pipeline

    return Pipeline(**parse_given_settings(arguments, ModelSettings))


def _run_job(job: JobType, arguments: Namespace) -> None:
    from phd_demo.cli.output_paths import prepare_output_paths

    pipeline = _create_pipeline(arguments)
    settings = parse_given_settings(arguments, JOB_SPECS[job].settings_class)
    output_paths = prepare_output_paths(arguments, settings.get("variations", 1))
    result = pipeline.run_job(job, vars(arguments), settings)  # an image's argument is its role
    _save_variations(result, output_paths)
    if arguments.save_case:
        print(f"Wrote {result.save_case(arguments.save_case)}.")


def _save_variations(result: "CompositeResult", output_paths: list[Path]) -> None:
    for variation, output_path in zip(result.variations, output_paths, strict=True):
        print(f"Wrote {variation.save(output_path)} ({result.provenance}).")
    _print_notes(result.notes)


def _print_notes(notes: tuple[str, ...]) -> None:
    for note in notes:
        print(note, file=sys.stderr)


def run_serve(arguments: Namespace) -> None:
    given_settings = parse_given_settings(arguments, ServerSettings)
    settings = ServerSettings.parse_with_environment(given_settings)
    pipeline = _create_pipeline(arguments)
    from phd_demo.ui.server import build_page, serve_until_stopped

    serve_until_stopped(build_page(pipeline, settings), settings)


def run_compose(arguments: Namespace) -> None:
    _run_job(JobType.COMPOSE, arguments)


def run_generate(arguments: Namespace) -> None:
    vars(arguments).setdefault("engine", PROMPT_ENGINE.name)
    _run_job(JobType.GENERATE, arguments)


def run_harmonize(arguments: Namespace) -> None:
    _run_job(JobType.HARMONIZE, arguments)


def run_cutout(arguments: Namespace) -> None:
    from phd_demo.cli.output_paths import prepare_output_paths

    settings = parse_given_settings(arguments, CutoutSettings)
    (output_path,) = prepare_output_paths(arguments, needs_transparency=True)
    pipeline = _create_pipeline(arguments)
    cutout = pipeline.cutout(arguments.subject, subject_mask=arguments.subject_mask, **settings)
    print(f"Wrote {cutout.save(output_path)}.")
    _print_notes(cutout.notes)


def run_train(arguments: Namespace) -> None:
    config_class, entry_point = TRAINERS[arguments.network]
    config = config_class.parse(parse_given_settings(arguments, config_class))
    output_directory = arguments.output or Path("runs", arguments.network)
    check_output_directory(output_directory)  # before the slow imports
    train_network = resolve_name(entry_point)
    if exported_path := train_network(arguments.data, resolve_path(output_directory), config):
        print(f"Wrote {exported_path}.")


def run_replay(arguments: Namespace) -> None:
    from phd_demo.cli.output_paths import prepare_output_paths
    from phd_demo.formats.case_archive import read_case

    recipe, _ = read_case(arguments.case)
    output_paths = prepare_output_paths(arguments, recipe.settings["variations"])
    vars(arguments).update(engine=recipe.engine, cutter=recipe.cutter)
    _save_variations(_create_pipeline(arguments).replay(arguments.case), output_paths)


def run_batch_command(arguments: Namespace) -> None:
    from phd_demo.batch.report import run_batch

    defaults = parse_given_settings(arguments, ComposeSettings)
    pipeline = _create_pipeline(arguments)
    with listen_to_progress(lambda message: None):  # the progress bar replaces stage messages
        records = run_batch(
            pipeline, arguments.cases, arguments.output, defaults, arguments.against
        )
    failures = [record for record in records if record.problem]
    for record in failures:
        location = f"Row {record.row}" if record.row else record.name
        print(f"{location}: {record.problem}", file=sys.stderr)
    if extra_titles := ", ".join(records[0].extra_cells):
        print(f"Not settings, and copied to results.csv: {extra_titles}.", file=sys.stderr)
    print(f"Wrote {arguments.output / 'report.html'}.")
    if failures:
        raise InputError(f"{len(failures)} of {len(records)} cases failed; the report names them.")


def run_evaluate(arguments: Namespace) -> None:
    from phd_demo.research.evaluation.runner import run_evaluation

    settings = EvaluationSettings.parse(parse_given_settings(arguments, EvaluationSettings))
    run_evaluation(_create_pipeline(arguments), arguments.directories, settings, arguments.output)


def run_bench(arguments: Namespace) -> None:
    run_benchmark = resolve_name(BENCHMARKS[arguments.benchmark])
    with TemporaryDirectory() as working_directory:
        run_benchmark(Path(working_directory), arguments.repeats)


def run_deploy(arguments: Namespace) -> None:
    from phd_demo.cli.deploy import check_space_name, deploy_space
    from phd_demo.cli.space_files import collect_space_files

    settings = DeploySettings.parse(parse_given_settings(arguments, DeploySettings))
    check_space_name(arguments.space)
    if settings.dry_run:
        print(*collect_space_files(), sep="\n")
        return
    print(f"Deployed {deploy_space(arguments.space, settings)}.")
    if settings.votes_dataset:
        print(f"It needs a secret HF_TOKEN with write access to {settings.votes_dataset}.")
