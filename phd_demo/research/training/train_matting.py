"""`phd-demo train matte`: train the matting network to predict alpha from a coarse mask."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from phd_demo.research.training.checkpoints import prepare_run
from phd_demo.research.training.config import MattingConfig
from phd_demo.research.training.data import color_augmentation
from phd_demo.research.training.data.image_dataset import (
    TrainingImage,
    load_training_images,
    split_train_validation,
)
from phd_demo.research.training.data.synthetic_mattes import (
    crop_annotated_edge,
    synthesize_matte_sample,
)
from phd_demo.research.training.training_loop import (
    TrainingTask,
    create_parameter_groups,
    load_initial_weights,
    run_training,
)
from phd_demo.runtime.weights_io import convert_to_channels_last, save_weights
from phd_demo.subject.matting.network import MattingNetwork

_WEIGHTS_NAME = "matte.safetensors"
_CROP_SIDE_PIXELS = 80
_MAX_WARP_PIXELS = 4.5  # of the coarse mask
_BAND_RADIUS_PIXELS = 12
_ANNOTATED_SAMPLE_PROBABILITY = 0.15  # such samples have no ground-truth foreground colors
_AUGMENTATIONS_PER_SAMPLE = 4  # synthesizing a sample costs more than training on it
_VALIDATION_SAMPLE_COUNT = 256


class _MattingDataset(Dataset[Tensor]):
    """Float16 9xHxW items: image (3), foreground (3), alpha, coarse mask, and 1 if synthetic."""

    def __init__(self, images: Sequence[TrainingImage], length: int, seed: int) -> None:
        self._images, self._length, self._seed = images, length, seed
        self._masked_images = [image for image in images if image.has_main_subject_mask] or images

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Tensor:
        rng = np.random.default_rng([self._seed, index])
        warp_pixels = _MAX_WARP_PIXELS * rng.random() ** 1.5
        is_synthetic = rng.random() > _ANNOTATED_SAMPLE_PROBABILITY
        if is_synthetic:
            sample = synthesize_matte_sample(self._images, _CROP_SIDE_PIXELS, rng, warp_pixels)
        else:
            sample = crop_annotated_edge(self._masked_images, _CROP_SIDE_PIXELS, rng, warp_pixels)
        image = sample.image / np.float32(255)
        channels = np.dstack([image, *sample[1:], np.full_like(sample.mask, is_synthetic)])
        return torch.from_numpy(channels.astype(np.float16)).permute(2, 0, 1)


def _augment_batch(batch: Tensor) -> list[Tensor]:
    """Repeat each sample in four 90-degree rotations, each with a random 3x3 color transform."""
    batch = torch.cat([batch.float().rot90(k, (2, 3)) for k in range(_AUGMENTATIONS_PER_SAMPLE)])
    identity = torch.eye(3, device=batch.device).expand(len(batch), 3, 3)
    color_matrix = color_augmentation.jitter_albedo(identity)
    color_matrix = color_matrix * (0.5 + 0.5 * torch.rand_like(color_matrix[:, :1, :1]) ** 0.5)
    image, foreground = (
        torch.einsum("bij,bjhw->bihw", color_matrix, rgb) for rgb in batch[:, :6].split(3, 1)
    )
    return [image, foreground, *batch[:, 6:].split(1, 1)]


def _compute_edge_band(mask: Tensor) -> Tensor:
    """Return the morphological gradient of a Bx1xHxW mask, computed at a quarter resolution."""
    dilated, negated_eroded = (
        F.max_pool2d(F.max_pool2d(signed_mask, 4), _BAND_RADIUS_PIXELS // 2 + 1, 1, 3)
        for signed_mask in (mask, -mask)
    )
    return F.interpolate(dilated + negated_eroded, scale_factor=4)


class MattingObjective(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = MattingNetwork()
        convert_to_channels_last(self.network)

    def forward(
        self, image: Tensor, foreground: Tensor, alpha: Tensor, mask: Tensor, is_synthetic: Tensor
    ) -> Tensor:
        prediction = self.network(image, mask)
        band, background = _compute_edge_band(mask), image.roll(1, 0)
        # Annotations are binary even on soft edges, so the loss excludes pixels near their edge.
        is_off_edge = F.avg_pool2d((alpha - 0.5).abs(), 5, 1, 2, count_include_pad=False) > 0.49
        band = band * torch.maximum(is_synthetic, is_off_edge)
        target = background.lerp(foreground, alpha)
        squared_error = (prediction.composite_over(background) - target) ** 2 * is_synthetic
        squared_error = squared_error + 0.06 * (prediction.alpha - alpha) ** 2
        rms_error = ((squared_error * band).mean((1, 2, 3)) + 1e-4).sqrt().mean()
        return rms_error + 0.1 * ((prediction.alpha - alpha).abs() * band).mean()


@torch.no_grad()
def _compute_validation_metrics(
    network: MattingNetwork, dataset: _MattingDataset
) -> dict[str, float]:
    """Return PSNR gains over the coarse mask, in dB, on synthetic and annotated samples."""
    batch = next(iter(DataLoader(dataset, len(dataset)))).to(next(network.parameters()))
    image, foreground, alpha, mask, is_synthetic = batch.split((3, 3, 1, 1, 1), 1)
    prediction, band, background = network(image, mask), _compute_edge_band(mask), image.roll(1, 0)

    def compute_gain_db(baseline: Tensor, output: Tensor, target: Tensor, weight: Tensor) -> float:
        errors = [((value - target) ** 2 * weight * band).sum() for value in (baseline, output)]
        return round(10 * (errors[0] / errors[1]).log10().item(), 2)

    hard_paste, target = background.lerp(image, mask), background.lerp(foreground, alpha)
    composite = prediction.composite_over(background)
    return {
        "drawn_gain_db": compute_gain_db(hard_paste, composite, target, is_synthetic),
        "annotated_gain_db": compute_gain_db(mask, prediction.alpha, alpha, 1 - is_synthetic),
    }


def train_matting(
    data_directory: Path, output_directory: Path, config: MattingConfig
) -> Path | None:
    """Train on mattes made from the images under `data_directory`, and return the weights file."""
    config = prepare_run(config, output_directory, [_WEIGHTS_NAME])
    train_images, validation_images = split_train_validation(load_training_images(data_directory))
    validation_dataset = _MattingDataset(validation_images, _VALIDATION_SAMPLE_COUNT, 0)
    torch.manual_seed(config.seed)
    objective = MattingObjective()
    if config.start_from:
        load_initial_weights(config.start_from, objective.network)
    weights_path = output_directory / _WEIGHTS_NAME
    task = TrainingTask(
        objective,
        create_parameter_groups(objective, config, {"": 1}),
        dataset=_MattingDataset(train_images, config.steps * config.batch_size, config.seed),
        validate=lambda ema, _: _compute_validation_metrics(ema.network, validation_dataset),
        export=lambda ema: save_weights(ema.network, weights_path, config.model_dump_json()),
        prepare_batch=_augment_batch,
    )
    return run_training(task, config, output_directory)
