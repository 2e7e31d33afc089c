"""The engine instances of one pipeline."""

import math
from collections.abc import Callable
from functools import cached_property
from pkgutil import resolve_name
from typing import Any

from phd_demo.engines.protocol import Engine
from phd_demo.engines.settings import DiffusionModelSettings
from phd_demo.engines.table import CPU_ENGINE, ENGINE_SPECS, EngineSpec
from phd_demo.runtime.cache import ThreadSafeCache


class EngineRegistry:
    """Imports and creates each engine once, on first use. Factories read its attributes."""

    def __init__(
        self, model_settings: DiffusionModelSettings, on_gpu: Callable[..., Any] | None = None
    ) -> None:
        self.model_settings, self.on_gpu = model_settings, on_gpu
        self._engines = ThreadSafeCache(math.inf, ttl_seconds=math.inf)

    @cached_property
    def auto_engine_spec(self) -> EngineSpec:
        """The first engine whose GPU requirement this machine meets, or else CPU_ENGINE."""
        from phd_demo.runtime.devices import has_usable_cuda_device  # imports torch

        for spec in ENGINE_SPECS.values():
            if spec.auto_min_gpu_bytes and has_usable_cuda_device(spec.auto_min_gpu_bytes):
                return spec
        return CPU_ENGINE

    def get_engine(self, spec: EngineSpec) -> Engine:
        return self._engines.get_or_create(spec.name, lambda: resolve_name(spec.factory)(self))
