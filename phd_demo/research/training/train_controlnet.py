"""`phd-demo train module`: train PhD's module, a ControlNet, on a frozen Stable Diffusion."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from diffusers import ControlNetModel, DDPMScheduler
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision.utils import save_image

from phd_demo.engines.sd15.conditioning import MODULE_CHANNEL_COUNT
from phd_demo.engines.sd15.denoising import (
    CONNECTION_COUNT,
    create_noise_predictor,
    create_schedule,
    denoise_latents,
)
from phd_demo.engines.sd15.inference import decode_latents, encode_images
from phd_demo.engines.sd15.model_loading import get_native_resolution, load_backbone
from phd_demo.research.training.checkpoints import prepare_run
from phd_demo.research.training.config import ControlNetConfig
from phd_demo.research.training.data.controlnet_dataset import ControlNetDataset
from phd_demo.research.training.data.image_dataset import split_train_validation
from phd_demo.research.training.data.preprocessing import prepare_dataset
from phd_demo.research.training.training_loop import (
    TrainingTask,
    run_on_main_process_first,
    run_training,
)

_VALIDATION_SAMPLE_COUNT = 4
_VALIDATION_DENOISING_STEPS = 12
_CONDITION_EMBEDDING_CHANNELS = 16, 32, 96, 256  # per scale, from the image's to the latents'


@dataclass(frozen=True)
class _BackboneReference:
    """Keeps the backbone out of the objective's parameters, deep copies and checkpoints."""

    backbone: Any

    def __deepcopy__(self, memo: object) -> "_BackboneReference":
        return self


def create_controlnet(backbone: Any) -> Any:
    """Return a copy of the U-Net's encoder with zero convolutions, so its residuals start at 0."""
    scale_count = backbone.vae_scale_factor.bit_length()
    return ControlNetModel.from_unet(
        backbone.unet,
        conditioning_channels=MODULE_CHANNEL_COUNT,
        conditioning_embedding_out_channels=_CONDITION_EMBEDDING_CHANNELS[:scale_count],
    )


class ControlNetObjective(nn.Module):
    """The paper's equation 4: predict the noise that was added to the original image's latents."""

    def __init__(self, backbone: Any, tune_unet: bool) -> None:
        super().__init__()
        self._reference, self._tune_unet = _BackboneReference(backbone), tune_unet
        self._noise_scheduler = DDPMScheduler.from_config(backbone.scheduler.config)
        network = backbone.unet if tune_unet else create_controlnet(backbone)
        self.learner = network.requires_grad_().train()  # the trainable network

    def _create_noise_predictor(self, conditions: Tensor, token_ids: Tensor) -> Any:
        backbone = self._reference.backbone
        unet = self.learner if self._tune_unet else backbone.unet
        controlnet = None if self._tune_unet else self.learner
        embeddings = backbone.text_encoder(token_ids)[0]
        return create_noise_predictor(unet, controlnet, embeddings, conditions, 1, CONNECTION_COUNT)

    def forward(self, images: Tensor, conditions: Tensor, token_ids: Tensor) -> Tensor:
        latents = encode_images(self._reference.backbone.vae, images).float()
        noise = torch.randn_like(latents)
        timesteps = torch.randint(
            self._noise_scheduler.config.num_train_timesteps, (len(noise),), device=noise.device
        )
        noisy_latents = self._noise_scheduler.add_noise(latents, noise, timesteps)
        predict_noise = self._create_noise_predictor(conditions, token_ids)
        return F.mse_loss(predict_noise(noisy_latents, timesteps).float(), noise)

    def inpaint_images(self, images: Tensor, conditions: Tensor, token_ids: Tensor) -> Tensor:
        """Regenerate each image's editing area, which is the last channel of `conditions`."""
        backbone = self._reference.backbone
        latents = encode_images(backbone.vae, images)
        latent_mask = F.adaptive_max_pool2d(conditions[:, 3:], latents.shape[-2:])
        schedule = create_schedule(backbone.scheduler.config, False, _VALIDATION_DENOISING_STEPS, 1)
        generator = torch.Generator().manual_seed(0)
        predict_noise = self._create_noise_predictor(conditions, token_ids)
        denoised = denoise_latents(predict_noise, schedule, latents, latent_mask, generator)
        return decode_latents(backbone.vae, denoised)


def train_controlnet(
    data_directory: Path,
    output_directory: Path,
    config: ControlNetConfig,
    cache_directory: Path | None = None,
) -> Path | None:
    """Return the directory for `--module`, or with `tune_unet` the one for `--model`."""
    config = prepare_run(config, output_directory, ["model", "module", "samples"])
    cache_directory = cache_directory or output_directory / "prepared"
    accelerator = Accelerator(mixed_precision=config.precision)
    with run_on_main_process_first():
        train_images, validation_images = split_train_validation(
            prepare_dataset(data_directory, cache_directory, config)
        )
        backbone = load_backbone(config.model)
    for network in (backbone.unet, backbone.vae, backbone.text_encoder):
        network.to(accelerator.device)
    torch.manual_seed(config.seed)
    objective = ControlNetObjective(backbone, config.tune_unet)
    if config.gradient_checkpointing:
        objective.learner.enable_gradient_checkpointing()
        backbone.unet.enable_gradient_checkpointing()
    side, tokenizer = get_native_resolution(backbone), backbone.tokenizer
    validation_dataset = ControlNetDataset(
        validation_images, side, tokenizer, _VALIDATION_SAMPLE_COUNT, 0, config.augment
    )

    @torch.no_grad()
    def run_validation(ema: ControlNetObjective, step: int) -> dict[str, float]:
        """Return the loss, and save a grid whose rows are conditions, outputs and targets."""
        batch = next(iter(DataLoader(validation_dataset, _VALIDATION_SAMPLE_COUNT)))
        images, conditions, token_ids = (tensor.to(accelerator.device) for tensor in batch)
        grid_path = output_directory / "samples" / f"{step:06}.png"
        grid_path.parent.mkdir(exist_ok=True)
        rows = [conditions[:, :3], ema.inpaint_images(images, conditions, token_ids), images]
        save_image(torch.cat(rows), grid_path, nrow=_VALIDATION_SAMPLE_COUNT)
        torch.manual_seed(0)
        return {"held_out_loss": round(ema(images, conditions, token_ids).item(), 4)}

    def export_weights(ema: ControlNetObjective) -> Path:
        if not config.tune_unet:
            ema.learner.save_pretrained(output_directory / "module")
            return output_directory / "module"
        backbone.unet = ema.learner
        backbone.save_pretrained(output_directory / "model")
        return output_directory / "model"

    groups = [{"params": objective.parameters(), "lr": config.learning_rate, "weight_decay": 0.01}]
    train_dataset = ControlNetDataset(
        train_images, side, tokenizer, config.steps * config.batch_size, config.seed, config.augment
    )
    task = TrainingTask(objective, groups, train_dataset, run_validation, export_weights)
    return run_training(task, config, output_directory)
