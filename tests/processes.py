"""Running the command, in this process or in another."""

import time

from phd_demo.cli.main import main


def run_command(*arguments):
    """Return the exit status. A single argument is split at spaces."""
    try:
        main(arguments[0].split() if len(arguments) == 1 else list(map(str, arguments)))
    except SystemExit as exit_request:
        return exit_request.code
    return 0


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition is still false after {timeout} s."
        time.sleep(0.02)
