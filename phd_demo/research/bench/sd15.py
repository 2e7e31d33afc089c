"""`phd-demo bench sd15`: against unmodified diffusers, on random weights of SD 1.5's shapes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from PIL import Image

from phd_demo.composition import MAX_VARIATIONS, HarmonizeSettings
from phd_demo.engines.settings import DiffusionModelSettings
from phd_demo.engines.table import PROMPT_ENGINE
from phd_demo.errors import ModelError
from phd_demo.imaging.geometry import Box
from phd_demo.pipeline import Pipeline
from phd_demo.research.bench.timing import (
    TRANSPARENT_SUBJECT_PATH,
    TimedFunction,
    measure_median_seconds,
    measure_python_process,
    measure_seconds,
    print_header,
    print_row,
    write_benchmark_images,
)
from phd_demo.runtime.devices import select_device

if TYPE_CHECKING:
    from phd_demo.engines.sd15.engine import Sd15Engine
    from phd_demo.engines.sd15.model_loading import Sd15Models

_PROMPT, _STEP_COUNT, _IMAGE_SIDE_PIXELS = "a dog on a hill", 20, 512
_PLACEMENT_BOX = Box(400, 350, 800, 750)  # square, so that the crop window is also 512x512
_MAX_RELATIVE_ERROR = 10 * torch.finfo(torch.float16).eps  # of the latents, in the L2 norm
_SAVE_MODELS_SCRIPT = """
import sys, pathlib
from phd_demo.research.training.random_init_models import SD15_DIMENSIONS, save_random_models
save_random_models(SD15_DIMENSIONS, pathlib.Path(sys.argv[1]))
"""


def _create_baseline_function(models: "Sd15Models", scene_path: Path) -> Callable[..., Any]:
    """Return a function that runs diffusers' ControlNet inpainting pipeline on `models`."""
    from diffusers import DDIMScheduler, StableDiffusionControlNetInpaintPipeline

    baseline = StableDiffusionControlNetInpaintPipeline(
        **models.backbone.components, controlnet=models.module
    )
    baseline.scheduler = DDIMScheduler.from_config(
        baseline.scheduler.config, clip_sample=False, timestep_spacing="trailing"
    )
    baseline.set_progress_bar_config(disable=True)
    image = Image.open(scene_path).resize((_IMAGE_SIDE_PIXELS, _IMAGE_SIDE_PIXELS))
    mask = Image.new("L", (_IMAGE_SIDE_PIXELS, _IMAGE_SIDE_PIXELS), 255)
    return lambda **options: baseline(
        _PROMPT,
        image,
        mask,
        torch.zeros(1, 3, _IMAGE_SIDE_PIXELS, _IMAGE_SIDE_PIXELS),
        num_inference_steps=_STEP_COUNT,
        controlnet_conditioning_scale=1.0,
        **options,
    )


def _check_latents(models: "Sd15Models", run_baseline: Callable[..., Any]) -> None:
    """Raise ModelError if the engine's latents differ from diffusers' or are not reproducible."""
    from phd_demo.engines.sd15.inference import DiffusionJob, sample_latents

    job = DiffusionJob(
        np.zeros((_IMAGE_SIDE_PIXELS, _IMAGE_SIDE_PIXELS, 3), np.uint8),
        np.ones((_IMAGE_SIDE_PIXELS, _IMAGE_SIDE_PIXELS), np.float32),
        np.zeros((3, _IMAGE_SIDE_PIXELS, _IMAGE_SIDE_PIXELS), np.float32),
        HarmonizeSettings(prompt=_PROMPT, steps=_STEP_COUNT),
    )

    def sample_with_settings(**settings: Any) -> torch.Tensor:
        changed_job = replace(job, settings=job.settings.model_copy(update=settings))
        return sample_latents(models, changed_job)[0].float()

    batch = sample_with_settings(variations=MAX_VARIATIONS)
    single_runs = [sample_with_settings(seed=seed) for seed in range(MAX_VARIATIONS)]
    is_reproducible = batch.equal(torch.cat(single_runs))
    noise = torch.randn(batch[:1].shape, generator=torch.Generator().manual_seed(0))
    expected = run_baseline(latents=noise.to(models.dtype), output_type="latent").images.float()
    relative_error = float((batch[:1] - expected).norm() / expected.norm())
    print(f"Relative error of the latents against stock diffusers: {relative_error:.2g}.")
    print(f"Each variation equals a single run with its seed: {is_reproducible}.\n")
    if not (relative_error <= _MAX_RELATIVE_ERROR and is_reproducible):
        raise ModelError(
            "The latent check failed: variations must be reproducible, and the relative error at "
            f"most {_MAX_RELATIVE_ERROR:.2g}; report this with the GPU's name and torch's version."
        )


def _measure_cli_memory(model_paths: dict[str, Any], directory: Path) -> float:
    """Return the peak RSS, in GB, of a one-step CLI edit of a 12 MP scene."""
    arguments = ["compose", *write_benchmark_images("12 MP", directory)]
    arguments += ["-o", directory / "out.png", "--prompt", _PROMPT]
    arguments += ["--engine", PROMPT_ENGINE.name, "--steps", "1"]
    for name, path in model_paths.items():
        arguments += [f"--{name.replace('_', '-')}", path]
    return measure_python_process("-m", "phd_demo", *arguments)[1]


def run_benchmark(directory: Path, repeat_count: int) -> None:
    """Without CUDA, each row is timed once. The models take 7 GB in `directory`."""
    measure_python_process("-c", _SAVE_MODELS_SCRIPT, directory)
    model_paths: dict[str, Any] = {
        name: directory / name for name in DiffusionModelSettings.model_fields
    }
    is_cuda = select_device() == "cuda"
    if is_cuda:
        device_name = torch.cuda.get_device_name()
        print(f"{device_name}, torch {torch.__version__}, medians of {repeat_count}.\n")
    else:
        peak_gb = _measure_cli_memory(model_paths, directory)
        print(f"A whole CLI edit of a 12 MP scene peaks at {peak_gb:.1f} GB.\n")

    pipeline = Pipeline(engine=PROMPT_ENGINE.name, **model_paths)
    scene_path = write_benchmark_images("1 MP", directory).scene

    def create_edit(variations: int = 1, **settings: Any) -> TimedFunction:
        def run_edit(repeat_index: int) -> object:
            # Each repeat has its own box and prompt, so that it finds no cached encodings.
            result = pipeline.compose(
                scene_path,
                TRANSPARENT_SUBJECT_PATH,
                box=_PLACEMENT_BOX.translate(-repeat_index, -variations),
                prompt=f"{_PROMPT} {repeat_index} {variations}",
                variations=variations,
                **settings,
            )
            return [variation.image for variation in result.variations]

        return run_edit

    def measure_edit(run_edit: TimedFunction) -> float:
        if is_cuda:
            return measure_median_seconds(run_edit, repeat_count)
        return measure_seconds(run_edit)

    def print_timing(title: str, run_edit: TimedFunction) -> None:
        seconds = measure_edit(run_edit)
        print_row(title, seconds, baseline_seconds / seconds)

    create_edit(steps=1)(0)
    models = cast("Sd15Engine", pipeline.engine).models
    run_baseline = _create_baseline_function(models, scene_path)
    if is_cuda:
        _check_latents(models, run_baseline)
    baseline_seconds = measure_edit(lambda _: run_baseline())
    print_header("Edit", "Seconds", "Times as fast")
    print_row(f"Stock ControlNet inpainting, {_STEP_COUNT} guided steps", baseline_seconds, 1)
    print_timing(f"`quality`, {_STEP_COUNT} guided steps", create_edit(steps=_STEP_COUNT))
    if is_cuda:
        run_variations = create_edit(steps=_STEP_COUNT, variations=MAX_VARIATIONS)
        print_timing(f"The same with {MAX_VARIATIONS} variations", run_variations)
    create_edit(preset="fast", steps=1)(0)
    print_timing("`fast`, 4 steps without guidance", create_edit(preset="fast"))
    if is_cuda:
        print(f"\nPeak reserved GPU memory: {torch.cuda.max_memory_reserved() / 1e9:.1f} GB.")
