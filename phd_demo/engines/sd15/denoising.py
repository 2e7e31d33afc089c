"""The denoising loop, with a strength for each pixel (Differential Diffusion, Levin and Fried)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from diffusers import DPMSolverMultistepScheduler, LCMScheduler
from diffusers.utils.torch_utils import randn_tensor
from torch import Tensor

from phd_demo.runtime.progress import report_progress

NoisePredictor = Callable[[Tensor, Tensor], Tensor]  # (latents, timestep) -> predicted noise

# The keys of a model's scheduler config that describe its training, and not a sampler.
_NOISE_SCHEDULE_KEYS = (
    *("num_train_timesteps", "beta_start", "beta_end", "beta_schedule", "trained_betas"),
    *("prediction_type", "rescale_betas_zero_snr"),
)
CONNECTION_COUNT = 13  # ControlNet residuals in SD 1.5: twelve skips and the middle block


def create_schedule(
    config: Any, is_fast: bool, step_count: int, max_strength: float
) -> tuple[Any, Tensor]:
    """Return a scheduler for one run, and its timesteps with trailing spacing.

    The first timestep is at the fraction `max_strength` of the training schedule. There are fewer
    than `step_count` only if fewer timesteps exist at or below it.
    """
    noise_schedule = {key: config[key] for key in _NOISE_SCHEDULE_KEYS if key in config}
    if is_fast:
        scheduler = LCMScheduler(**noise_schedule)
        distilled_count = scheduler.config.original_inference_steps
        if step_count <= (available_count := round(max_strength * distilled_count)):
            # The scheduler truncates `strength * distilled_count`; 0.5 absorbs the rounding error.
            scheduler.set_timesteps(step_count, strength=(available_count + 0.5) / distilled_count)
            return scheduler, scheduler.timesteps
    else:
        # First-order DPM-Solver++ is DDIM. DDIMScheduler itself always steps back by
        # 1000 // step_count, which misses the next timestep unless that division is exact.
        scheduler = DPMSolverMultistepScheduler(
            **noise_schedule, solver_order=1, final_sigmas_type="sigma_min"
        )
    available_count = max(1, round(max_strength * scheduler.config.num_train_timesteps))
    levels = np.linspace(available_count, 0, min(step_count, available_count), endpoint=False)
    scheduler.set_timesteps(timesteps=levels.round() - 1)
    return scheduler, scheduler.timesteps


def create_noise_predictor(
    unet: Any,
    controlnet: Any,
    text_embeddings: Tensor,
    condition: Tensor | None,
    guidance_scale: float,
    connection_count: int,
) -> NoisePredictor:
    """If `guidance_scale` > 1, `text_embeddings` has two rows: the negative prompt, the prompt.

    `controlnet` may be None. Its residuals after the first `connection_count` are zeroed.
    """

    def predict_noise(latents: Tensor, timestep: Tensor) -> Tensor:
        batch, residuals = latents.expand(len(text_embeddings), -1, -1, -1), {}
        if controlnet is not None:
            # `condition` broadcasts over the batch, so its full-size convolutions run once.
            skips, middle = controlnet(
                batch, timestep, text_embeddings, condition, return_dict=False
            )
            skips = [skip * (index < connection_count) for index, skip in enumerate(skips)]
            residuals = {
                "down_block_additional_residuals": skips,
                "mid_block_additional_residual": middle * (connection_count == CONNECTION_COUNT),
            }
        noise = unet(batch, timestep, text_embeddings, **residuals).sample
        if guidance_scale <= 1:
            return noise
        return noise[:1] + guidance_scale * (noise[1:] - noise[:1])

    return predict_noise


def denoise_latents(
    predict_noise: NoisePredictor,
    schedule: tuple[Any, Tensor],
    image_latents: Tensor,
    strengths: Tensor,
    generator: torch.Generator | list[torch.Generator],
) -> Tensor:
    """Reset each cell to the noised `image_latents` until the noise level falls to its strength.

    A list has one generator per row of `image_latents`. Only `predict_noise` runs in the dtype of
    `image_latents`; the scheduler runs in float32.
    """
    scheduler, timesteps = schedule
    clean_latents, max_strength = image_latents.float(), strengths.max()
    noise = randn_tensor(image_latents.shape, generator, image_latents.device, torch.float32)

    def add_noise(timestep: Tensor) -> Tensor:
        # The scheduler's own method copies its table to the GPU, which blocks the host.
        alpha_cumprod = scheduler.alphas_cumprod[timestep]
        return alpha_cumprod.sqrt() * clean_latents + (1 - alpha_cumprod).sqrt() * noise

    latents = noise if max_strength == 1 else add_noise(timesteps[0])
    for index, timestep in enumerate(timesteps):
        report_progress(f"Denoising, step {index + 1} of {len(timesteps)}")
        prediction = predict_noise(latents.to(image_latents), timestep).float()
        step = scheduler.step(prediction, timestep, latents, generator=generator)
        is_last_step = index + 1 == len(timesteps)
        known_latents = clean_latents if is_last_step else add_noise(timesteps[index + 1])
        is_denoised = strengths > max_strength * (1 - (index + 0.5) / len(timesteps))
        latents = torch.where(is_denoised, step.prev_sample, known_latents)
    return latents.to(image_latents)
