"""Running a pipeline call on a worker thread, with progress messages and cancellation."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from queue import Empty, SimpleQueue
from threading import Event

from phd_demo.errors import JobCancelledError
from phd_demo.runtime.progress import listen_to_progress

_PROGRESS_INTERVAL_SECONDS = 0.15  # a shorter stage is never displayed


def run_with_progress[T, U](
    task: Callable[[], T], format_progress: Callable[[str], U]
) -> Generator[U, None, T]:
    """Yield `format_progress(message)` periodically while `task` runs, then return its result.

    Closing the generator, as Gradio does to cancel, stops `task` at its next progress report.
    """
    messages: SimpleQueue[str] = SimpleQueue()  # "" means that the task has ended
    cancelled = Event()

    def enqueue_progress(message: str) -> None:
        if cancelled.is_set():
            raise JobCancelledError
        messages.put(message)

    def run_task() -> T:
        with listen_to_progress(enqueue_progress):
            return task()

    executor = ThreadPoolExecutor(1)
    # ZeroGPU identifies the visitor's quota through context variables.
    future = executor.submit(copy_context().run, run_task)
    future.add_done_callback(lambda _: messages.put(""))
    executor.shutdown(wait=False)
    message = "Starting"
    try:
        while message:
            try:
                message = messages.get(timeout=_PROGRESS_INTERVAL_SECONDS)
            except Empty:
                yield format_progress(message)
    finally:
        cancelled.set()
    return future.result()
