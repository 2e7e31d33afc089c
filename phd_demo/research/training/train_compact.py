"""`phd-demo train compact`: train the field denoiser to correct a subject's lighting."""

from pathlib import Path

import torch
from accelerate import PartialState
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from phd_demo.engines.compact.color_transform_field import apply_field, fit_field
from phd_demo.engines.compact.network import FieldDenoiser
from phd_demo.engines.compact.noise_schedule import create_scheduler
from phd_demo.research.training.checkpoints import prepare_run
from phd_demo.research.training.config import CompactConfig
from phd_demo.research.training.data.harmonization_pairs import sample_harmonization_pairs
from phd_demo.research.training.data.image_dataset import (
    load_training_images,
    split_train_validation,
)
from phd_demo.research.training.data.random_crops import RegionCropSampler
from phd_demo.research.training.training_loop import (
    TrainingTask,
    create_parameter_groups,
    load_initial_weights,
    run_training,
)
from phd_demo.runtime.hub_models import RESNET
from phd_demo.runtime.weights_io import convert_to_channels_last, save_weights

_WEIGHTS_NAME = "compact.safetensors"
_CHARBONNIER_EPSILON = 0.005  # in MSE: the loss is linear in smaller errors, a root of larger ones
_BACKBONE_LEARNING_RATE_MULTIPLIER = 0.5
_VALIDATION_SAMPLES_PER_REGION = 6
_VALIDATION_BATCH_SIZE = 64


def _compute_foreground_mse(image: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return each sample's mean squared error inside `mask`, with shape B."""
    return ((image - target) ** 2 * mask).mean((1, 2, 3)) / mask.mean((1, 2, 3)).clamp_min(1e-4)


class CompactObjective(nn.Module):
    """Encodes each composite once, then denoises from pure noise and from a random timestep."""

    signals: Tensor  # sqrt(alphas_cumprod), per timestep

    def __init__(self, network: FieldDenoiser) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("signals", create_scheduler().alphas_cumprod.sqrt(), persistent=False)

    def forward(self, composite: Tensor, mask: Tensor, target: Tensor) -> Tensor:
        features = self.network.encode_composite(
            composite.contiguous(memory_format=torch.channels_last), mask
        )
        composite, mask, target = (F.avg_pool2d(tensor, 2) for tensor in (composite, mask, target))
        with torch.autocast(composite.device.type, enabled=False):
            clean_field = fit_field(composite, target, mask, features.subject_mask.shape[-1])
        timesteps = torch.randint(len(self.signals), (len(mask),), device=mask.device)
        signal_scale = self.signals[timesteps]
        scale = signal_scale[:, None, None, None]
        noisy_field = scale * clean_field + (1 - scale**2).sqrt() * torch.randn_like(clean_field)
        denoised_field = self.network.denoise_field(features, noisy_field, signal_scale)

        def compute_image_loss(field: Tensor) -> Tensor:
            mse = _compute_foreground_mse(apply_field(field, composite), target, mask)
            # The square root keeps rare large errors from dominating the common small ones.
            return (mse + _CHARBONNIER_EPSILON).sqrt().mean()

        return (
            compute_image_loss(self.network.predict_mean_field(features))
            + 0.2 * compute_image_loss(denoised_field)
            + 0.02 * F.mse_loss(denoised_field, clean_field)
        )


@torch.no_grad()
def _compute_validation_metrics(
    network: FieldDenoiser, sampler: RegionCropSampler
) -> dict[str, float]:
    """Return the fMSE (0-255 scale) of the composite, of its output, and of the target's output."""
    torch.manual_seed(0)
    errors = []
    sample_count = _VALIDATION_SAMPLES_PER_REGION * len(sampler.area_fractions)
    for _ in range(0, sample_count, _VALIDATION_BATCH_SIZE):
        composite, mask, target = sample_harmonization_pairs(
            sampler, _VALIDATION_BATCH_SIZE, int(network.side), identity_probabilities=(0, 0)
        )
        images = [composite]
        for image in (composite, target):
            field = network.predict_mean_field(network.encode_composite(image, mask))
            images.append(apply_field(field, image).clamp(0, 1))
        batch_errors = [_compute_foreground_mse(image, target, mask) for image in images]
        errors.append(torch.stack(batch_errors))
    means = (torch.cat(errors, 1).mean(1) * 255**2).round().tolist()
    return dict(zip(("paste_fmse", "fmse", "added_to_real_fmse"), means, strict=True))


def train_compact(
    data_directory: Path, output_directory: Path, config: CompactConfig
) -> Path | None:
    """Train on the annotated images under `data_directory`, and return the weights file."""
    config = prepare_run(config, output_directory, [_WEIGHTS_NAME])
    train_sampler, validation_sampler = (
        RegionCropSampler(images, PartialState().device)
        for images in split_train_validation(load_training_images(data_directory))
    )

    torch.manual_seed(config.seed)
    network = FieldDenoiser(config.side)
    side = int(network.side)
    if config.start_from:
        load_initial_weights(config.start_from, network)
    else:
        pretrained = RESNET.load_with(lambda directory: load_file(directory / "model.safetensors"))
        network.backbone.load_state_dict(pretrained, strict=False)
    convert_to_channels_last(network.backbone)
    multipliers = {"backbone.": _BACKBONE_LEARNING_RATE_MULTIPLIER, "": 1, "comparer.": 1}
    weights_path = output_directory / _WEIGHTS_NAME
    task = TrainingTask(
        CompactObjective(network),
        create_parameter_groups(network, config, multipliers),
        dataset=range(config.steps * config.batch_size),
        validate=lambda ema, _: _compute_validation_metrics(ema.network, validation_sampler),
        export=lambda ema: save_weights(ema.network, weights_path, config.model_dump_json()),
        prepare_batch=lambda indices: sample_harmonization_pairs(train_sampler, len(indices), side),
    )
    return run_training(task, config, output_directory)
