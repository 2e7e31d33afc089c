"""The table of commands, and their arguments."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from phd_demo.cli import commands
from phd_demo.cli.deploy_settings import DeploySettings
from phd_demo.cli.flags import CommandParser, add_flags
from phd_demo.composition import (
    CutoutSettings,
    DiffusionSettings,
    EdgeSettings,
    PlacementSettings,
    PromptTemplateSettings,
    RelightingSettings,
    RenderSettings,
    SceneSettings,
)
from phd_demo.engines.settings import DiffusionModelSettings, EngineSettings, ModelSettings
from phd_demo.research.bench.table import BENCHMARKS
from phd_demo.research.evaluation.settings import EvaluationSettings
from phd_demo.research.training.config import TRAINERS
from phd_demo.subject.settings import SegmenterSettings
from phd_demo.ui.settings import ServerSettings

DEFAULT_COMMAND_NAME = "serve"


def _add_file_arguments(parser: ArgumentParser, *input_names: str) -> None:
    for name in input_names:
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("-o", "--output", type=Path, required=True, help="The file to write.")
    if "subject" in input_names:
        parser.add_argument(
            "--subject-mask", type=Path, metavar="MASK", help="White on the subject."
        )


def _add_save_case_argument(parser: ArgumentParser) -> None:
    help_text = "Also save the recipe and the input images."
    parser.add_argument("--save-case", type=Path, metavar="CASE.zip", help=help_text)


def _add_serve_arguments(parser: ArgumentParser) -> None:
    add_flags(parser, ServerSettings, ModelSettings)


def _add_compose_arguments(parser: ArgumentParser) -> None:
    _add_file_arguments(parser, "scene", "subject")
    parser.add_argument("--region", type=Path, metavar="MASK", help="White where it goes.")
    add_flags(parser, SceneSettings, CutoutSettings, RelightingSettings, RenderSettings)
    add_flags(parser, DiffusionSettings, ModelSettings)
    _add_save_case_argument(parser)


def _add_generate_arguments(parser: ArgumentParser) -> None:
    _add_file_arguments(parser, "subject")
    add_flags(parser, PromptTemplateSettings, DiffusionSettings, PlacementSettings)
    add_flags(parser, CutoutSettings, RelightingSettings, ModelSettings)
    _add_save_case_argument(parser)


def _add_cutout_arguments(parser: ArgumentParser) -> None:
    _add_file_arguments(parser, "subject")
    add_flags(parser, CutoutSettings, SegmenterSettings)


def _add_harmonize_arguments(parser: ArgumentParser) -> None:
    _add_file_arguments(parser, "composite", "mask")
    add_flags(parser, RelightingSettings, DiffusionSettings, EngineSettings, DiffusionModelSettings)
    _add_save_case_argument(parser)


def _add_replay_arguments(parser: ArgumentParser) -> None:
    _add_file_arguments(parser, "case")
    add_flags(parser, DiffusionModelSettings)


def _add_batch_arguments(parser: ArgumentParser) -> None:
    help_text = "A CSV, or a directory of scenes and one of subjects."
    parser.add_argument("cases", type=Path, nargs="+", metavar="CASES", help=help_text)
    parser.add_argument("-o", "--output", type=Path, required=True, help="The directory to write.")
    parser.add_argument(
        "--against", type=Path, metavar="DIRECTORY", help="An earlier run to compare with."
    )
    add_flags(parser, EdgeSettings, RelightingSettings, RenderSettings)
    add_flags(parser, DiffusionSettings, ModelSettings)


def _add_deploy_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("space", metavar="OWNER/NAME")
    add_flags(parser, DeploySettings)


def _add_train_arguments(parser: ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="network", title="networks", required=True)
    for name, trainer in TRAINERS.items():
        summary = trainer.config_class.__doc__
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.add_argument("--data", type=Path, required=True, help="A directory of images.")
        help_text = f"The run's directory. Default: runs/{name}."
        subparser.add_argument("-o", "--output", type=Path, help=help_text)
        add_flags(subparser, trainer.config_class)


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directories", type=Path, nargs="+", metavar="DIRECTORY")
    parser.add_argument(
        "-o", "--output", type=Path, default="evaluation.json", help="Default: %(default)s."
    )
    add_flags(parser, EvaluationSettings, ModelSettings)


def _add_bench_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("benchmark", nargs="?", default="main", choices=BENCHMARKS)
    parser.add_argument("--repeats", type=int, default=5, choices=range(1, 100), metavar="N")


class _Command(NamedTuple):
    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    handler: Callable[[Namespace], None]


_COMMANDS = {
    DEFAULT_COMMAND_NAME: _Command("Serve the page.", _add_serve_arguments, commands.run_serve),
    "compose": _Command(
        "Put a subject into a scene.", _add_compose_arguments, commands.run_compose
    ),
    "generate": _Command(
        "Generate a scene around a subject, with sd15.",
        _add_generate_arguments,
        commands.run_generate,
    ),
    "cutout": _Command("Cut a subject out.", _add_cutout_arguments, commands.run_cutout),
    "harmonize": _Command(
        "Relight the subject of a composite.", _add_harmonize_arguments, commands.run_harmonize
    ),
    "replay": _Command("Run a saved case again.", _add_replay_arguments, commands.run_replay),
    "batch": _Command(
        "Run many cases, and write a report.", _add_batch_arguments, commands.run_batch_command
    ),
    "deploy": _Command(
        "Create or update a Hugging Face Space.", _add_deploy_arguments, commands.run_deploy
    ),
    "train": _Command("Train a network, or resume.", _add_train_arguments, commands.run_train),
    "evaluate": _Command(
        "Measure quality against ground truth.", _add_evaluate_arguments, commands.run_evaluate
    ),
    "bench": _Command("Measure speed and memory.", _add_bench_arguments, commands.run_bench),
}


def build_parser() -> ArgumentParser:
    """Return the parser. A parsed namespace's `handler` runs its command."""
    description = "Put a subject from one photo into another. With no command, serve the page."
    parser = CommandParser(prog="phd-demo", description=description)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        subparser.set_defaults(handler=command.handler)
        command.add_arguments(subparser)
    return parser
