"""Orderly exit on termination signals."""

import signal
import sys

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def exit_on_termination_signals(exit_status: int | None = None) -> None:
    """Turn SIGTERM and SIGHUP into SystemExit, so that `finally` and `atexit` handlers run.

    `exit_status` defaults to 128 plus the signal's number. A signal that is already ignored, as
    SIGHUP is under nohup, stays ignored.
    """

    def handle_signal(signal_number: int, frame: object) -> None:
        for number in _TERMINATION_SIGNALS:  # a second signal must not interrupt the cleanup
            signal.signal(number, signal.SIG_IGN)
        sys.exit(128 + signal_number if exit_status is None else exit_status)

    for number in _TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle_signal)
