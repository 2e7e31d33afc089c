"""Progress messages and stage durations, scoped to a job by context variables."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum

ProgressListener = Callable[[str], None]


class Stage(StrEnum):
    """The values are the keys of `result.seconds`, and the captions in the Inspect tab."""

    READ = "Read"
    SEGMENT = "Cut out"
    MATTE = "Matte"
    LINE_MASK = "Line mask"
    SEAM_REPAIR = "Seam repair"
    ERASE = "Erase"
    PLACE = "Place"
    SHADOW = "Shadow"
    HARMONIZE = "Harmonize"


_listener: ContextVar[ProgressListener] = ContextVar("listener", default=lambda message: None)
_stage_durations: ContextVar[dict[str, float] | None] = ContextVar("durations", default=None)


def get_progress_listener() -> ProgressListener:
    return _listener.get()


def report_progress(message: str) -> None:
    get_progress_listener()(message)


@contextmanager
def listen_to_progress(listener: ProgressListener) -> Iterator[None]:
    """Send this context's progress messages to `listener`, which may raise to cancel the job."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def track_stage(stage: Stage, message: str) -> Iterator[None]:
    """Report `message`, and add the block's duration to the total for `stage`."""
    report_progress(message)
    start_time = time.perf_counter()
    yield
    if (durations := _stage_durations.get()) is not None:
        durations[stage.value] = durations.get(stage, 0) + time.perf_counter() - start_time


@contextmanager
def collect_stage_durations() -> Iterator[dict[str, float]]:
    """Yield a dict that accumulates the seconds of each stage that runs in this context."""
    token = _stage_durations.set(durations := dict[str, float]())
    try:
        yield durations
    finally:
        _stage_durations.reset(token)
