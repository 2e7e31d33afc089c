"""`phd-demo train seam`: train the seam GAN to inpaint the line mask around a coarse cutout."""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from phd_demo.imaging.arrays import convert_to_float32
from phd_demo.research.training.checkpoints import prepare_run
from phd_demo.research.training.config import TrainingConfig
from phd_demo.research.training.data.image_dataset import (
    TrainingImage,
    load_training_images,
    split_train_validation,
)
from phd_demo.research.training.data.synthetic_mattes import sample_texture, synthesize_matte_sample
from phd_demo.research.training.training_loop import TrainingTask, run_training
from phd_demo.runtime.weights_io import save_weights
from phd_demo.subject.matting.inference import MattingPredictor
from phd_demo.subject.seam_repair.line_mask import compute_line_mask
from phd_demo.subject.seam_repair.network import MattePrediction, SeamInput, SeamNetwork
from phd_demo.subject.seam_repair.preprocessing import build_seam_input

_WEIGHTS_NAME = "seam.safetensors"
_CROP_SIDE_PIXELS = 48
_VALIDATION_SAMPLE_COUNT = 192
_ADVERSARIAL_LOSS_WEIGHT = 0.002  # high enough to keep hair sharp, too low to hallucinate any


class SeamInputMode(Enum):
    """What the network is given inside the line mask."""

    HARD = auto()  # the image and the binary mask
    MATTED = auto()  # the image and the matting network's alpha
    BLIND = auto()  # no image pixels


_MODE_PROBABILITIES = {
    SeamInputMode.HARD: 0.45,
    SeamInputMode.MATTED: 0.40,
    SeamInputMode.BLIND: 0.15,
}


class SeamDataset(Dataset[tuple[Tensor, ...]]):
    """Float32 CxHxW items: network input, target alpha, background, target composite, hard paste.

    Without `mode`, each item has a random one.
    """

    def __init__(
        self,
        images: Sequence[TrainingImage],
        length: int,
        seed: int,
        mode: SeamInputMode | None = None,
    ) -> None:
        self._images, self._length, self._seed, self._mode = images, length, seed, mode
        self._matting = MattingPredictor()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        rng = np.random.default_rng([self._seed, index])
        sample = synthesize_matte_sample(self._images, _CROP_SIDE_PIXELS, rng, 2.2 * rng.random())
        max_scan_length = int(rng.integers(5, 15))
        background = sample_texture(self._images, _CROP_SIDE_PIXELS, rng)
        modes, probabilities = zip(*_MODE_PROBABILITIES.items(), strict=True)
        mode = self._mode or modes[rng.choice(len(modes), p=probabilities)]
        mask, is_blind = sample.mask, mode is SeamInputMode.BLIND
        initial_alpha = mask.astype(np.float32)
        if mode is SeamInputMode.MATTED:
            initial_alpha = self._matting.predict_matte(sample.image, mask, np.ones_like(mask))[1]
        line_mask = compute_line_mask(sample.image, mask, max_scan_length)
        inputs = build_seam_input(sample.image, mask, initial_alpha, line_mask, is_blind)
        image, alpha = convert_to_float32(sample.image), sample.alpha[..., None]
        composite = background + alpha * (sample.foreground - background)
        target = image if is_blind else composite  # the image is itself a seamless composite
        hard_paste = np.where(mask[..., None], image, background)
        arrays = (
            inputs,
            *(hwc.transpose(2, 0, 1) for hwc in (alpha, background, target, hard_paste)),
        )
        return tuple(torch.from_numpy(np.ascontiguousarray(array, np.float32)) for array in arrays)


def _create_discriminator() -> nn.Module:
    """Return a PatchGAN whose four input channels are the composite and the line mask."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in ((4, 16), (16, 32), (32, 48)):
        layers += [nn.Conv2d(in_channels, out_channels, 4, 2, 1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(48, 1, 1))


def _compute_masked_mse(output: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return each sample's squared error inside `mask`, averaged over all of its pixels."""
    return ((output - target) ** 2 * mask).mean((1, 2, 3))


def _composite_predictions(
    inputs: SeamInput, predictions: Sequence[MattePrediction], background: Tensor
) -> list[Tensor]:
    # In blind mode the image is the composite itself, so its background is an estimate too.
    background = torch.lerp(background, inputs.background, inputs.is_blind)
    return [prediction.composite_over(background) for prediction in predictions]


class SeamGanObjective(nn.Module):
    """The generator's loss plus the discriminator's.

    Each is detached from the other network, so one optimizer trains both.
    """

    def __init__(self) -> None:
        super().__init__()
        self.network = SeamNetwork()  # the generator
        self.critic = _create_discriminator()

    def forward(
        self, input_tensor: Tensor, alpha: Tensor, background: Tensor, target: Tensor, _: Tensor
    ) -> Tensor:
        inputs = SeamInput.from_tensor(input_tensor)
        predictions, line_mask = self.network(inputs), inputs.line_mask
        composites = _composite_predictions(inputs, predictions, background)

        def compute_reconstruction_loss(prediction: MattePrediction, composite: Tensor) -> Tensor:
            mse = _compute_masked_mse(composite, target, line_mask)
            mse = mse + 0.06 * _compute_masked_mse(prediction.alpha, alpha, line_mask)
            rms_error = (mse + 1e-4).sqrt().mean()
            return rms_error + 0.1 * ((prediction.alpha - alpha).abs() * line_mask).mean()

        coarse_loss, refined_loss = map(compute_reconstruction_loss, predictions, composites)
        fake, real = (
            torch.cat([image - 0.5, line_mask], 1)
            for image in (torch.lerp(target, composites[1], line_mask), target)
        )
        detached = {name: value.detach() for name, value in self.critic.named_parameters()}
        generator_loss = F.softplus(-functional_call(self.critic, detached, fake)).mean()
        discriminator_loss = (
            F.softplus(self.critic(fake.detach())).mean() + F.softplus(-self.critic(real)).mean()
        )
        adversarial_loss = generator_loss + discriminator_loss
        return refined_loss + 0.3 * coarse_loss + _ADVERSARIAL_LOSS_WEIGHT * adversarial_loss


@torch.no_grad()
def _compute_psnr_gain(network: SeamNetwork, dataset: SeamDataset) -> float:
    """Return the output's PSNR minus the hard paste's, inside the line mask, in dB."""
    errors, device = torch.zeros(2), network.finish.weight.device
    for batch in DataLoader(dataset, 32):
        input_tensor, _, background, target, hard_paste = (tensor.to(device) for tensor in batch)
        inputs = SeamInput.from_tensor(input_tensor)
        images = hard_paste, _composite_predictions(inputs, network(inputs), background)[1]
        sums = [_compute_masked_mse(image, target, inputs.line_mask).sum() for image in images]
        errors += torch.stack(sums).cpu()
    return round(10 * (errors[0] / errors[1]).log10().item(), 2)


def train_seam_repair(
    data_directory: Path, output_directory: Path, config: TrainingConfig
) -> Path | None:
    """Train on mattes made from the images under `data_directory`, and return the weights file."""
    config = prepare_run(config, output_directory, [_WEIGHTS_NAME])
    train_images, validation_images = split_train_validation(load_training_images(data_directory))
    metric_modes = {"hard_gain_db": SeamInputMode.HARD, "matted_gain_db": SeamInputMode.MATTED}
    validation_datasets = {
        metric: SeamDataset(validation_images, _VALIDATION_SAMPLE_COUNT, 0, mode)
        for metric, mode in metric_modes.items()
    }
    torch.manual_seed(config.seed)
    objective = SeamGanObjective()
    weights_path = output_directory / _WEIGHTS_NAME
    task = TrainingTask(
        objective,
        [{"params": objective.parameters(), "lr": config.learning_rate, "weight_decay": 0.01}],
        dataset=SeamDataset(train_images, config.steps * config.batch_size, config.seed),
        validate=lambda ema, _: {
            metric: _compute_psnr_gain(ema.network, dataset)
            for metric, dataset in validation_datasets.items()
        },
        export=lambda ema: save_weights(ema.network, weights_path, config.model_dump_json()),
    )
    return run_training(task, config, output_directory)
