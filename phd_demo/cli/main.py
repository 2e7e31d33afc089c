"""The entry point: process set-up, and errors as exit statuses."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from phd_demo.cli.parser import DEFAULT_COMMAND_NAME, build_parser
from phd_demo.errors import InputError, UserError, translate_memory_errors
from phd_demo.runtime.progress import listen_to_progress
from phd_demo.runtime.signals import exit_on_termination_signals


def _print_progress(message: str) -> None:
    if sys.stderr.isatty():
        print(f"{message}…\033[K", end="\r", file=sys.stderr, flush=True)


def run_process() -> None:
    """Run `main` as a process."""
    if sys.getfilesystemencoding() == "ascii":  # no accented file name could be opened
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    exit_on_termination_signals()
    gc.set_threshold(50_000)  # collections would take a fifth of the time to import torch
    main()
    # Skip the interpreter's teardown, which takes over a second once torch is imported. With
    # gc.freeze in place of this, triton prints a leak report.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def main(argv: Sequence[str] | None = None) -> None:
    """Run a command. Exit with status 2 for invalid input, and 1 for any other UserError."""
    argv = list(sys.argv[1:] if argv is None else argv)
    if not argv or (argv[0].startswith("-") and argv[0] not in ("-h", "--help")):
        argv.insert(0, DEFAULT_COMMAND_NAME)
    try:
        arguments = build_parser().parse_args(argv)
        with listen_to_progress(_print_progress), translate_memory_errors():
            arguments.handler(arguments)
    except UserError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        print(f"{error}; check the path, its permissions and the disk space.", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
