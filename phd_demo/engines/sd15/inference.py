"""The part of `sd15` that runs on the GPU. It is stateless, with picklable inputs and outputs."""

import gc
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from phd_demo.composition import HarmonizeSettings
from phd_demo.engines.sd15.denoising import (
    NoisePredictor,
    create_noise_predictor,
    create_schedule,
    denoise_latents,
)
from phd_demo.engines.sd15.model_loading import Sd15Models
from phd_demo.errors import is_out_of_memory_error
from phd_demo.imaging.arrays import RGB, Alpha, convert_to_float32, convert_to_uint8
from phd_demo.runtime.progress import report_progress

# Image latents and prompt embeddings, in the models' dtype, by `DiffusionJob.encoding_keys`.
type Encodings = dict[Hashable, NDArray[np.floating]]


@dataclass(frozen=True, eq=False)
class DiffusionJob:
    image: RGB
    strengths: Alpha  # denoising strength: 0 keeps a pixel, and 1 generates it from noise
    condition: NDArray[np.float32] | None  # the ControlNet's CxHxW input; None runs without it
    settings: HarmonizeSettings
    # Cached from earlier jobs, and passed in because a GPU worker may exit after each job.
    encodings: Encodings = field(default_factory=dict)

    @property
    def image_key(self) -> Hashable:
        digest = hashlib.sha256(self.image.tobytes()).digest()
        return self.settings.preset, self.image.shape, digest

    @property
    def encoding_keys(self) -> list[Hashable]:
        return [self.image_key, *((self.settings.preset, prompt) for prompt in self.prompts)]

    @property
    def prompts(self) -> list[str]:
        return [self.settings.negative_prompt] * self.is_guided + [self.settings.prompt]

    @property
    def is_guided(self) -> bool:
        """False for equal prompts, where classifier-free guidance has no effect."""
        settings = self.settings
        return settings.guidance_scale > 1 and settings.prompt != settings.negative_prompt

    @property
    def unet_evaluation_count(self) -> int:
        return self.settings.step_count * self.settings.variations * (1 + self.is_guided)


class DiffusionOutput(NamedTuple):
    images: list[RGB]
    encodings: Encodings


class DiffusionFailure(Enum):
    """Returned, not raised: a GPU worker does not pass on an exception's message."""

    OUT_OF_MEMORY = "The device ran out of memory; close other programs, or use the compact engine."
    NON_FINITE_OUTPUT = (
        "The model's output overflowed; try another seed, less guidance or another model."
    )
    FLAGGED_BY_SAFETY_CHECKER = (
        "The safety checker blocked this image; try another seed, prompt or photo."
    )

    @property
    def message(self) -> str:
        return self.value


def encode_images(vae: Any, images: Tensor) -> Tensor:
    """Encode Bx3xHxW in [0, 1] as the posterior's mode, so that latents depend on no seed."""
    encoded = vae.encode(2 * images - 1)
    latents = encoded.latents if "latents" in encoded else encoded.latent_dist.mode()
    return latents * vae.config.scaling_factor


def decode_latents(vae: Any, latents: Tensor) -> Tensor:
    """Return float32 Bx3xHxW, nominally in [0, 1] and not clipped."""
    return vae.decode(latents / vae.config.scaling_factor).sample.float() / 2 + 0.5


def run_diffusion(models: Sd15Models, job: DiffusionJob) -> DiffusionOutput | DiffusionFailure:
    try:
        return _generate_images(models, job)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory_error(error):
            raise
    # Outside the except block, the traceback no longer references the failed run's tensors.
    gc.collect()
    if models.device != "cpu":
        torch.get_device_module(models.device).empty_cache()
    return DiffusionFailure.OUT_OF_MEMORY


def _get_vae(models: Sd15Models, job: DiffusionJob) -> Any:
    return models.fast_vae if job.settings.preset == "fast" else models.backbone.vae


def _create_batch_predictor(
    models: Sd15Models, job: DiffusionJob, text_embeddings: Tensor, condition: Tensor | None
) -> NoisePredictor:
    """The predictor runs each batch row separately, so no variation depends on the others."""
    settings, controlnet = job.settings, None if condition is None else models.module
    guidance = settings.guidance_scale if job.is_guided else 1
    predict_noise = create_noise_predictor(
        models.backbone.unet, controlnet, text_embeddings, condition, guidance, settings.connections
    )

    def predict_batch_noise(batch: Tensor, timestep: Tensor) -> Tensor:
        return torch.cat([predict_noise(row, timestep) for row in batch.split(1)])

    return predict_batch_noise


@torch.no_grad()
def sample_latents(models: Sd15Models, job: DiffusionJob) -> tuple[Tensor, Encodings]:
    """Return the denoised latents, with one row per variation, and the job's encodings."""
    settings, backbone = job.settings, models.backbone
    is_fast, vae = settings.preset == "fast", _get_vae(models, job)
    models.set_lora_enabled(is_fast)

    def convert_to_batch(array: NDArray[np.floating]) -> Tensor:
        return torch.from_numpy(array)[None].to(models.device, models.dtype)

    def get_or_encode(key: Hashable, encode: Callable[[], Tensor]) -> Tensor:
        if key not in encodings:
            encodings[key] = encode()[0].contiguous().cpu().numpy()
        return convert_to_batch(encodings[key])

    def embed_prompt(prompt: str) -> Tensor:
        return get_or_encode(
            (settings.preset, prompt),
            lambda: backbone.encode_prompt(prompt, models.device, 1, False)[0],
        )

    def encode_job_image() -> Tensor:
        pixels = convert_to_float32(job.image).transpose(2, 0, 1)
        return encode_images(vae, convert_to_batch(pixels))

    report_progress("Encoding the picture")
    encodings = dict(job.encodings)
    text_embeddings = torch.cat([embed_prompt(prompt) for prompt in job.prompts])
    condition = None if job.condition is None else convert_to_batch(job.condition)
    latents = get_or_encode(job.image_key, encode_job_image)
    # Max pooling preserves a seam that is narrower than one latent cell.
    strengths = F.adaptive_max_pool2d(torch.from_numpy(job.strengths)[None], latents.shape[-2:])
    latents = latents.expand(settings.variations, -1, -1, -1)
    generators = [
        torch.Generator().manual_seed((settings.seed + index) % 2**32)
        for index in range(settings.variations)
    ]
    schedule = create_schedule(
        backbone.scheduler.config, is_fast, settings.step_count, strengths.max().item()
    )
    predict_noise = _create_batch_predictor(models, job, text_embeddings, condition)
    strengths = strengths.to(models.device)
    return denoise_latents(predict_noise, schedule, latents, strengths, generators), encodings


@torch.no_grad()
def _generate_images(models: Sd15Models, job: DiffusionJob) -> DiffusionOutput | DiffusionFailure:
    backbone, vae = models.backbone, _get_vae(models, job)
    batch, encodings = sample_latents(models, job)
    images = []
    for latents in batch.split(1):
        report_progress("Decoding the picture")
        pixels = decode_latents(vae, latents)[0].permute(1, 2, 0).contiguous().cpu().numpy()
        if not np.isfinite(pixels).all():
            return DiffusionFailure.NON_FINITE_OUTPUT
        _, flags = backbone.run_safety_checker(pixels[None].clip(0, 1), models.device, models.dtype)
        if flags and flags[0]:
            return DiffusionFailure.FLAGGED_BY_SAFETY_CHECKER
        images.append(convert_to_uint8(pixels))
    return DiffusionOutput(images, encodings)
