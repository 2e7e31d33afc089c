"""The engines and their capabilities. Other code asks this table, and never compares names."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class EngineSpec:
    name: str
    factory: str  # "module:function"; imported on first use, and called with the EngineRegistry
    # It takes DiffusionSettings and DiffusionModelSettings, and can generate a scene.
    supports_prompts: bool = False
    supports_baseline_blends: bool = True  # its last layer is the subject, with its own alpha
    # A job takes minutes on a CPU, or a visitor's GPU quota, so it runs only when asked for.
    is_expensive: bool = False
    # `auto` selects it on a CUDA device with this much memory. An "8 GB" card reports less.
    auto_min_gpu_bytes: int | None = None


PASTE_ENGINE = EngineSpec("none", "phd_demo.engines.paste_only:create_engine")
CPU_ENGINE = EngineSpec("compact", "phd_demo.engines.compact.engine:create_engine")
PROMPT_ENGINE = EngineSpec(
    "sd15",
    "phd_demo.engines.sd15.engine:create_engine",
    supports_prompts=True,
    supports_baseline_blends=False,
    is_expensive=True,
    auto_min_gpu_bytes=7 * 10**9,
)
ENGINE_SPECS = {spec.name: spec for spec in (PASTE_ENGINE, CPU_ENGINE, PROMPT_ENGINE)}
AUTO_ENGINE_NAME = "auto"

if TYPE_CHECKING:
    EngineName = str
    EngineChoice = str
else:
    EngineName = Literal[*ENGINE_SPECS]
    EngineChoice = Literal[AUTO_ENGINE_NAME, *ENGINE_SPECS]
