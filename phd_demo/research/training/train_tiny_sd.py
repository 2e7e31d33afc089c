"""`phd-demo train miniature`: the whole method at 64 px, with the full-size trainer and engine.

An autoencoder and a U-Net are trained from scratch and frozen. Then the ControlNet is trained,
and is compared with the backbone's own inpainting on the validation images.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from phd_demo.composition import HarmonizeSettings
from phd_demo.engines.protocol import HarmonizationInput
from phd_demo.engines.sd15.inference import decode_latents, encode_images
from phd_demo.engines.sd15.model_loading import get_native_resolution
from phd_demo.engines.table import PROMPT_ENGINE
from phd_demo.imaging.arrays import RGB
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.encoding import write_image
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer, flatten_layers
from phd_demo.pipeline import Pipeline
from phd_demo.research.evaluation.metrics import compute_psnr
from phd_demo.research.training.checkpoints import prepare_run
from phd_demo.research.training.config import ControlNetConfig, TinySdConfig
from phd_demo.research.training.data.controlnet_dataset import ControlNetDataset, ControlNetSample
from phd_demo.research.training.data.image_dataset import split_train_validation
from phd_demo.research.training.data.preprocessing import prepare_dataset
from phd_demo.research.training.random_init_models import TINY_SD_DIMENSIONS, create_random_backbone
from phd_demo.research.training.train_controlnet import train_controlnet
from phd_demo.research.training.training_loop import (
    TrainingTask,
    run_on_main_process_first,
    run_training,
)

_MAX_VALIDATION_SAMPLE_COUNT = 100
_MAX_GRID_COLUMN_COUNT = 12
_LATENT_NOISE_SIGMA = 0.1  # keeps the decoder smooth, as a VAE's sampling does


class _AutoencoderObjective(nn.Module):
    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae = vae

    def forward(self, images: Tensor, *_: Tensor) -> Tensor:
        latents = encode_images(self.vae, images).float()
        noise = _LATENT_NOISE_SIGMA * self.training * torch.randn_like(latents)
        reconstruction = decode_latents(self.vae, latents + noise)
        # Diffusion expects latents of zero mean and unit variance.
        std, mean = torch.std_mean(latents, (0, 2, 3))
        return F.l1_loss(reconstruction, images) + 0.05 * (mean**2 + (std - 1) ** 2).mean()


def _train_autoencoder(
    backbone: Any,
    train_dataset: ControlNetDataset,
    validation_dataset: ControlNetDataset,
    config: TinySdConfig,
    output_directory: Path,
) -> Path | None:
    def compute_validation_loss(ema: _AutoencoderObjective, step: int) -> dict[str, float]:
        images = next(iter(DataLoader(validation_dataset, 32)))[0].to(ema.vae.device)
        return {"held_out_loss": round(ema(images).item(), 4)}

    def export_backbone(ema: _AutoencoderObjective) -> Path:
        backbone.vae = ema.vae
        backbone.save_pretrained(output_directory / "model")
        return output_directory / "model"

    backbone.vae.register_to_config(scaling_factor=1.0)
    objective = _AutoencoderObjective(backbone.vae)
    groups = [{"params": objective.parameters(), "lr": config.learning_rate}]
    task = TrainingTask(objective, groups, train_dataset, compute_validation_loss, export_backbone)
    return run_training(task, config, output_directory)


def _inpaint_sample(pipeline: Pipeline, sample: ControlNetSample, method: str) -> RGB:
    """Return the model's raw output: with `detail` 0, the subject's detail is not restored."""
    scene = DecodedImage(sample.target * ~sample.editing_mask[..., None])
    subject_box = Box.from_mask(sample.alpha > 0)
    subject = Layer(scene.bounds, sample.composite, sample.alpha).crop_to(subject_box)
    area = Layer.from_region(scene.bounds, sample.editing_mask)
    inputs = HarmonizationInput(scene, subject, area=area)
    settings = HarmonizeSettings.parse({"method": method, "detail": 0})
    layers = pipeline.engine.harmonize(inputs, settings).variations[0]
    return flatten_layers(DecodedImage(sample.target), layers).pixels


def _write_comparison(pipeline: Pipeline, dataset: ControlNetDataset, directory: Path) -> Path:
    psnrs, columns = [], []
    for index in range(len(dataset)):
        sample = dataset.create_sample(index)
        outputs = [_inpaint_sample(pipeline, sample, method) for method in ("inpaint", "phd")]
        psnrs.append([compute_psnr(image, sample.target, sample.subject_mask) for image in outputs])
        if index < _MAX_GRID_COLUMN_COUNT:
            condition = sample.composite * (~sample.editing_mask | (sample.alpha > 0.5))[..., None]
            columns.append(np.vstack([condition, *outputs, sample.target]))
    inpainting_psnrs, controlnet_psnrs = np.transpose(psnrs)
    metrics = {
        "photos": len(psnrs),
        "subject_psnr_of_inpainting": round(inpainting_psnrs.mean(), 2),
        "subject_psnr_of_module": round(controlnet_psnrs.mean(), 2),
        "module_wins": int((controlnet_psnrs > inpainting_psnrs).sum()),
    }
    print(json.dumps(metrics))
    (directory / "comparison.json").write_text(json.dumps(metrics))
    return write_image(Image.fromarray(np.hstack(columns)), directory / "comparison.png")


def train_tiny_sd(data_directory: Path, output_directory: Path, config: TinySdConfig) -> Path:
    """Return the path of a grid with four rows: conditions, inpainting, ControlNet, targets."""
    output_names = ["autoencoder/model", "comparison.json", "comparison.png"]
    config = prepare_run(
        config, output_directory, output_names, checkpoint_subdirectory="autoencoder"
    )
    stage_config = ControlNetConfig(**config.model_dump(), captioner="none")
    cache_directory = output_directory / "prepared"
    with run_on_main_process_first():
        train_images, validation_images = split_train_validation(
            prepare_dataset(data_directory, cache_directory, stage_config)
        )
    torch.manual_seed(config.seed)
    backbone = create_random_backbone(TINY_SD_DIMENSIONS)
    side, tokenizer = get_native_resolution(backbone), backbone.tokenizer
    train_dataset = ControlNetDataset(
        train_images, side, tokenizer, config.steps * config.batch_size, config.seed, augment=False
    )
    validation_count = min(len(validation_images), _MAX_VALIDATION_SAMPLE_COUNT)
    validation_dataset = ControlNetDataset(
        validation_images, side, tokenizer, validation_count, 0, augment=True
    )

    model_path = _train_autoencoder(
        backbone, train_dataset, validation_dataset, config, output_directory / "autoencoder"
    )
    unet_config = stage_config.model_copy(update={"model": str(model_path), "tune_unet": True})
    model_path = train_controlnet(
        data_directory, output_directory / "backbone", unet_config, cache_directory
    )
    controlnet_config = stage_config.model_copy(update={"model": str(model_path)})
    controlnet_path = train_controlnet(
        data_directory, output_directory / "module", controlnet_config, cache_directory
    )
    pipeline = Pipeline(engine=PROMPT_ENGINE.name, model=model_path, module=controlnet_path)
    return _write_comparison(pipeline, validation_dataset, output_directory)
