"""`phd-demo train finder`: train a head and adapters on DINOv2 to segment the main subject."""

from collections.abc import Callable
from pathlib import Path

import torch
from accelerate import PartialState
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from phd_demo.errors import InputError
from phd_demo.research.training.checkpoints import prepare_run
from phd_demo.research.training.config import SaliencyConfig
from phd_demo.research.training.data import color_augmentation
from phd_demo.research.training.data.image_dataset import (
    load_training_images,
    split_train_validation,
)
from phd_demo.research.training.data.random_crops import RegionCropSampler, sample_uniform
from phd_demo.research.training.training_loop import (
    TrainingTask,
    create_parameter_groups,
    load_initial_weights,
    run_training,
)
from phd_demo.runtime.weights_io import save_weights
from phd_demo.subject.segmentation.saliency import PATCH_SIZE, DinoFeatureExtractor, SaliencyHead

_WEIGHTS_NAME = "finder.safetensors"
_ADAPTER_LEARNING_RATE_MULTIPLIER = 1.5
_FULL_IMAGE_BOX = torch.tensor([[0.0, 0, 1, 1]])


def _compute_soft_iou(probability_map: Tensor, mask: Tensor) -> Tensor:
    intersection = (probability_map * mask).sum((1, 2, 3))
    return intersection / ((probability_map + mask).sum((1, 2, 3)) - intersection + 1)


class SaliencyObjective(nn.Module):
    def __init__(
        self, extract_features: Callable[[SaliencyHead, Tensor], Tensor], side: int
    ) -> None:
        super().__init__()
        self.head, self._extract_features = SaliencyHead(side), extract_features

    def predict_logits(self, image: Tensor) -> Tensor:
        logits = self.head(self._extract_features(self.head, image)).float()
        return F.interpolate(logits, image.shape[2:], mode="bilinear")

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        logits = self.predict_logits(image)
        iou_loss = 1 - _compute_soft_iou(logits.sigmoid(), mask).mean()
        return F.binary_cross_entropy_with_logits(logits, mask) + iou_loss


def _sample_batch(sampler: RegionCropSampler, count: int, side: int) -> tuple[Tensor, Tensor]:
    """Return augmented Bx3xSxS images and their Bx1xSxS masks."""
    # Small subjects are oversampled, because they are both hard and rare.
    indices = torch.multinomial(sampler.area_fractions**-0.7, count, True)
    boxes = sampler.boxes[indices]
    zoom = sample_uniform(boxes, -0.35, 0.5, 1) + sample_uniform(boxes, -0.3, 0.3, 4)
    windows = _FULL_IMAGE_BOX.to(boxes).lerp(boxes, zoom)
    image, mask = sampler.crop_regions(indices, windows, side, max_rotation_radians=0.15)
    identity_lut = color_augmentation.create_identity_lut(image)
    lut = color_augmentation.jitter_camera_response(identity_lut, 1.0)
    return color_augmentation.apply_lut(lut, image), mask


def train_saliency(
    data_directory: Path, output_directory: Path, config: SaliencyConfig
) -> Path | None:
    """Train on the images under `data_directory` that have masks, and return the weights file."""
    config = prepare_run(config, output_directory, [_WEIGHTS_NAME])
    images = [
        image.keep_main_region()
        for image in load_training_images(data_directory)
        if image.has_main_subject_mask
    ]
    if not images:
        raise InputError(f"{data_directory} has no main subject masks; put masks/ beside images/.")
    device, side = PartialState().device, config.side // PATCH_SIZE * PATCH_SIZE
    train_sampler, validation_sampler = (
        RegionCropSampler(split, device) for split in split_train_validation(images)
    )
    extractor = DinoFeatureExtractor().to(device)

    def extract_features(head: SaliencyHead, image: Tensor) -> Tensor:
        return functional_call(extractor, head.merge_adapter_weights(extractor), image)

    @torch.no_grad()
    def compute_validation_metrics(ema: SaliencyObjective, step: int) -> dict[str, float]:
        batch_ious, areas = [], validation_sampler.area_fractions
        for indices in torch.arange(len(areas), device=device).split(16):
            windows = _FULL_IMAGE_BOX.to(device).expand(len(indices), 4)
            image, mask = validation_sampler.crop_regions(indices, windows, side)
            batch_ious.append(_compute_soft_iou((ema.predict_logits(image) > 0).float(), mask))
        ious, is_small = torch.cat(batch_ious), areas <= areas.quantile(1 / 3)
        return {"iou": ious.mean().item(), "smallest_third": ious[is_small].mean().item()}

    torch.manual_seed(config.seed)
    objective = SaliencyObjective(extract_features, side)
    if config.start_from:
        load_initial_weights(config.start_from, objective.head)
    multipliers = {"": 1, "adapters.": _ADAPTER_LEARNING_RATE_MULTIPLIER}
    weights_path = output_directory / _WEIGHTS_NAME
    task = TrainingTask(
        objective,
        create_parameter_groups(objective.head, config, multipliers),
        dataset=range(config.steps * config.batch_size),
        validate=compute_validation_metrics,
        export=lambda ema: save_weights(ema.head, weights_path, config.model_dump_json()),
        prepare_batch=lambda indices: _sample_batch(train_sampler, len(indices), side),
    )
    return run_training(task, config, output_directory)
