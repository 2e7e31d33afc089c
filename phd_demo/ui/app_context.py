"""State shared by the tabs: the pipeline with admission control, and the cache of results."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from threading import BoundedSemaphore

import gradio as gr

from phd_demo.engines.table import CPU_ENGINE, ENGINE_SPECS, EngineSpec
from phd_demo.errors import InputError, ModelError
from phd_demo.formats.example_manifest import read_examples
from phd_demo.pipeline import Pipeline
from phd_demo.result import CompositeResult
from phd_demo.runtime.cache import ThreadSafeCache
from phd_demo.ui.settings import ServerSettings

MAX_EXPENSIVE_JOBS = 2  # running or waiting; the other workers stay free for cheap jobs
_RESULT_CACHE_BYTES = 256 << 20
_LAYER_BYTES_PER_PIXEL = 7  # uint8 RGB and float32 alpha
_LOOPBACK_HOSTS = "", "127.0.0.1", "localhost", "::1"


@dataclass(frozen=True)
class ResultHandle:
    """What a session stores in place of pixels. `compute_result` runs on a cache miss."""

    compute_result: Callable[[], CompositeResult]
    variation_index: int = 0
    cache_key: str = field(default_factory=lambda: secrets.token_hex(16))


def create_result_handle(run_job: Callable[[], CompositeResult]) -> ResultHandle:
    """Return a handle that reruns `run_job` after eviction, unless its engine is expensive."""
    has_run_expensive_engine = False

    def compute_result() -> CompositeResult:
        nonlocal has_run_expensive_engine
        if has_run_expensive_engine:
            raise InputError("This result has expired; run its job again to restore it.")
        result = run_job()
        has_run_expensive_engine = ENGINE_SPECS[result.engine].is_expensive
        return result

    return ResultHandle(compute_result)


class AppContext:
    def __init__(self, pipeline: Pipeline, settings: ServerSettings) -> None:
        host = settings.host or os.environ.get("GRADIO_SERVER_NAME", "")
        is_shared = settings.share or os.environ.get("GRADIO_SHARE", "").lower() == "true"
        self._is_private = host in _LOOPBACK_HOSTS and not (is_shared or os.environ.get("SPACE_ID"))
        self._expensive_job_slots = BoundedSemaphore(MAX_EXPENSIVE_JOBS)
        self._result_cache = ThreadSafeCache(_RESULT_CACHE_BYTES, _estimate_result_bytes)
        self.pipeline = pipeline.add_admission_control(self._admit_job)
        self.latest_result_state = gr.State(None)  # each session's latest ResultHandle
        example, cpu_pipeline = read_examples()[0], self.pipeline.using(CPU_ENGINE.name)
        self._default_handle = create_result_handle(
            lambda: cpu_pipeline.compose(example.scene, example.subject, **example.settings)
        )

    @property
    def is_default_engine_expensive(self) -> bool:
        return self.pipeline.engine_spec.is_expensive

    def get_expensive_engine_refusal(self) -> str:
        """Return the message that refuses an expensive engine, or "" if visitors may use one.

        A remote visitor may not start a 7 GB download that the owner did not ask for.
        """
        if self._is_private or self.is_default_engine_expensive:
            return ""
        return (
            "This server does not run Stable Diffusion; its owner can start it with --engine sd15."
        )

    @contextmanager
    def _admit_job(self, engine_spec: EngineSpec) -> Iterator[None]:
        if not engine_spec.is_expensive:
            yield
            return
        if refusal := self.get_expensive_engine_refusal():
            raise InputError(refusal)
        if not self._expensive_job_slots.acquire(blocking=False):
            raise ModelError(
                f"Stable Diffusion is busy; try again soon, or choose the {CPU_ENGINE.name} engine."
            )
        try:
            yield
        finally:
            self._expensive_job_slots.release()

    def get_all_variations(self, handle: ResultHandle) -> CompositeResult:
        # A copy, so that its cached full-size `image` is freed when the caller drops it.
        return replace(self._result_cache.get_or_create(handle.cache_key, handle.compute_result))

    def get_result(self, handle: ResultHandle | None) -> CompositeResult:
        """Return the selected variation. None selects the result of the first example."""
        handle = handle or self._default_handle
        return self.get_all_variations(handle).variations[handle.variation_index]


def _estimate_result_bytes(result: CompositeResult) -> int:
    layers = [result.pasted_layer, *(layer for stack in result.layer_stacks for layer in stack)]
    image_bytes = sum(image.nbytes for image in result.request.images.values())
    byte_count = image_bytes + sum(_LAYER_BYTES_PER_PIXEL * layer.alpha.size for layer in layers)
    # The cache rejects an entry above its capacity, and an expensive result is not recomputed.
    is_expensive = ENGINE_SPECS[result.engine].is_expensive
    return min(byte_count, _RESULT_CACHE_BYTES) if is_expensive else byte_count
