"""The settings of each training run. The model cards give those of the shipped weights."""

from typing import Any, Literal, NamedTuple

from phd_demo.engines.settings import SD15_REPOSITORY
from phd_demo.runtime.settings_group import (
    SettingsGroup,
    define_boolean_field,
    define_choice_field,
    define_field,
    define_model_source_field,
    define_number_field,
)
from phd_demo.subject.settings import SegmenterSettings

_MAX_STEP_COUNT = 10**8


def _define_steps_field(default: int) -> Any:
    return define_number_field(default, "Steps", "Optimizer steps.", 1, _MAX_STEP_COUNT)


def _define_batch_size_field(default: int) -> Any:
    return define_number_field(
        default, "Batch size", "Samples per step, over all processes.", 1, 4096
    )


def _define_learning_rate_field(default: float) -> Any:
    return define_number_field(default, "Learning rate", "The peak learning rate.", 0, 1)


def _define_side_field(default: int) -> Any:
    return define_number_field(
        default, "Side", "The side of the network's square input, in pixels.", 64, 512
    )


def _define_start_from_field() -> Any:
    return define_field(
        "", "Start from", "Weights to fine-tune. Default: none.", "a file", metavar="FILE"
    )


class TrainingConfig(SettingsGroup):
    """The settings that all trainers share."""

    steps: int = _define_steps_field(1000)
    batch_size: int = _define_batch_size_field(32)
    learning_rate: float = _define_learning_rate_field(1e-3)
    accumulate: int = define_number_field(
        1,
        "Accumulation",
        "Micro-batches per step (gradient accumulation), to save memory.",
        1,
        4096,
    )
    precision: Literal["no", "bf16", "fp16"] = define_choice_field(
        "no", "Precision", "Mixed precision."
    )
    checkpoint_every: int = define_number_field(
        500, "Steps", "Steps between checkpoints.", 1, _MAX_STEP_COUNT
    )
    workers: int = define_number_field(0, "Workers", "Data loader processes.", 0, 256)
    seed: int = define_number_field(
        0, "Seed", "Seeds the weights, the samples and the noise.", 0, 2**31 - 1
    )


class CompactConfig(TrainingConfig):
    """The `compact` engine."""

    steps: int = _define_steps_field(6000)
    side: int = _define_side_field(160)
    start_from: str = _define_start_from_field()


class SaliencyConfig(TrainingConfig):
    """The saliency network, which locates a photo's main subject."""

    learning_rate: float = _define_learning_rate_field(5e-4)
    side: int = _define_side_field(336)
    start_from: str = _define_start_from_field()


class MattingConfig(TrainingConfig):
    """The matting network."""

    steps: int = _define_steps_field(14_000)
    batch_size: int = _define_batch_size_field(6)
    learning_rate: float = _define_learning_rate_field(3e-3)
    start_from: str = _define_start_from_field()


class SeamRepairConfig(TrainingConfig):
    """The seam repair GAN, which inpaints the line mask."""

    steps: int = _define_steps_field(7000)
    batch_size: int = _define_batch_size_field(16)
    learning_rate: float = _define_learning_rate_field(3e-3)


class ControlNetConfig(SegmenterSettings, TrainingConfig):
    """PhD's inpainting and harmonizing module: a ControlNet on a frozen Stable Diffusion."""

    steps: int = _define_steps_field(50_000)
    batch_size: int = _define_batch_size_field(8)
    learning_rate: float = _define_learning_rate_field(1e-4)
    model: str = define_model_source_field(SD15_REPOSITORY, "The Stable Diffusion backbone.")
    captioner: str = define_model_source_field(
        "Salesforce/blip2-opt-2.7b", "BLIP-2, for photos without a caption; or none."
    )
    augment: bool = define_boolean_field(
        True, "Augment", "Augment the subject and the editing area."
    )
    tune_unet: bool = define_boolean_field(
        False, "Tune", "Fine-tune the U-Net itself, and train no module."
    )
    gradient_checkpointing: bool = define_boolean_field(
        False, "Checkpointing", "Recompute activations, to save memory."
    )


class TinySdConfig(TrainingConfig):
    """PhD at 64 px: a small backbone trained from scratch, its module, and a comparison."""

    steps: int = _define_steps_field(1500)
    batch_size: int = _define_batch_size_field(16)
    learning_rate: float = _define_learning_rate_field(2e-3)


class TrainerSpec(NamedTuple):
    config_class: type[TrainingConfig]
    entry_point: str  # "module:function", imported when the command runs


_PACKAGE = "phd_demo.research.training"
TRAINERS = {
    "compact": TrainerSpec(CompactConfig, f"{_PACKAGE}.train_compact:train_compact"),
    "finder": TrainerSpec(SaliencyConfig, f"{_PACKAGE}.train_saliency:train_saliency"),
    "matte": TrainerSpec(MattingConfig, f"{_PACKAGE}.train_matting:train_matting"),
    "seam": TrainerSpec(SeamRepairConfig, f"{_PACKAGE}.train_seam_repair:train_seam_repair"),
    "module": TrainerSpec(ControlNetConfig, f"{_PACKAGE}.train_controlnet:train_controlnet"),
    "miniature": TrainerSpec(TinySdConfig, f"{_PACKAGE}.train_tiny_sd:train_tiny_sd"),
}
