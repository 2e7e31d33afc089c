"""Running on a ZeroGPU Space. Import this first: `spaces` must patch torch before CUDA starts."""

import math
from collections.abc import Callable
from typing import Any

import gradio as gr
import spaces

from phd_demo.composition import HarmonizeSettings
from phd_demo.engines.sd15.engine import Sd15Engine
from phd_demo.engines.sd15.inference import DiffusionJob
from phd_demo.engines.table import CPU_ENGINE, PROMPT_ENGINE
from phd_demo.errors import ModelError
from phd_demo.pipeline import Pipeline


def estimate_gpu_seconds(job: DiffusionJob) -> int:
    """Overestimate the duration. The largest job fits an anonymous visitor's limit of 80 s."""
    return math.ceil(10 + 2 * job.settings.variations + 0.12 * job.unet_evaluation_count)


def _wrap_in_gpu_worker(denoise: Callable[[DiffusionJob], Any]) -> Callable[[DiffusionJob], Any]:
    denoise_in_worker = spaces.GPU(duration=estimate_gpu_seconds)(denoise)

    def run_job(job: DiffusionJob) -> Any:
        try:
            return denoise_in_worker(job)
        except gr.Error as error:
            raise ModelError(
                f"No GPU could be used ({error.title}); choose the {CPU_ENGINE.name} engine under "
                "Advanced settings, which needs none, or try again later."
            ) from error

    return run_job


def create_zerogpu_pipeline(**models: Any) -> Pipeline:
    """Load every network onto the GPU now, because a model loaded in a worker dies with it."""
    pipeline = Pipeline(engine=PROMPT_ENGINE.name, on_gpu=_wrap_in_gpu_worker, **models)
    assert isinstance(pipeline.engine, Sd15Engine)
    pipeline.engine.load_models(HarmonizeSettings(preset="fast"))
    return pipeline
