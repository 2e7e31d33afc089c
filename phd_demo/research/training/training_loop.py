"""The training loop: AdamW, cosine annealing, EMA weights, checkpoints and resuming."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, PartialState
from diffusers.optimization import get_cosine_schedule_with_warmup
from torch import Tensor, distributed, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, Subset
from tqdm import tqdm

from phd_demo.errors import InputError, ModelError
from phd_demo.research.training.checkpoints import (
    CHECKPOINT_NAME,
    restore_checkpoint,
    save_checkpoint,
)
from phd_demo.research.training.config import TrainingConfig
from phd_demo.runtime.weights_io import load_weights

_SETUP_TIMEOUT = timedelta(days=30)


@dataclass(frozen=True)
class TrainingTask:
    objective: nn.Module  # called with a batch's tensors, returns the loss
    parameter_groups: list[dict[str, Any]]
    dataset: Any  # one item for each sample of the whole run
    validate: Callable[[Any, int], dict[str, float]]  # given the EMA objective and the step
    export: Callable[[Any], Path]  # given the EMA objective, writes the weights for inference
    # Maps a batch of `dataset` to the objective's arguments, on the device, with torch's RNG.
    prepare_batch: Callable[[Any], Sequence[Tensor]] = tuple


def create_parameter_groups(
    network: nn.Module, config: TrainingConfig, learning_rate_multipliers: dict[str, float]
) -> list[dict[str, Any]]:
    """Return one optimizer group per name prefix. A parameter joins its longest matching prefix."""
    groups: dict[str, list[nn.Parameter]] = {prefix: [] for prefix in learning_rate_multipliers}
    for name, parameter in network.named_parameters():
        groups[max(filter(name.startswith, learning_rate_multipliers), key=len)].append(parameter)
    return [
        {"params": groups[prefix], "lr": config.learning_rate * multiplier}
        for prefix, multiplier in learning_rate_multipliers.items()
    ]


def load_initial_weights(weights_path: str, network: nn.Module) -> None:
    """Load weights for fine-tuning. The network keeps its configured `side` buffer, if any."""
    side_buffer = {name: value.clone() for name, value in network.named_buffers() if name == "side"}
    if not Path(weights_path).is_file():
        raise InputError(
            f"The start_from file {weights_path} does not exist; check the path.",
            parameters=["start_from"],
        )
    try:
        load_weights(network, Path(weights_path))
    except ModelError as error:
        raise InputError(
            f"The start_from file {weights_path} is damaged, or is for another network or a newer "
            "phd-demo; give a .safetensors file that this command wrote.",
            parameters=["start_from"],
        ) from error
    network.train().requires_grad_(True).load_state_dict(side_buffer, strict=False)


@contextmanager
def run_on_main_process_first() -> Iterator[None]:
    """Like accelerate's `main_process_first`, for work that outlasts NCCL's 10-minute timeout.

    The processes wait in a Gloo group of their own, and leave the block together.
    """
    state = PartialState()
    if state.num_processes == 1:
        yield
        return
    group: Any = distributed.new_group(backend="gloo", timeout=_SETUP_TIMEOUT)
    if not state.is_main_process:
        distributed.barrier(group)
    yield
    if state.is_main_process:
        distributed.barrier(group)
    distributed.barrier(group)


def run_training(task: TrainingTask, config: TrainingConfig, output_directory: Path) -> Path | None:
    """Train, resuming from the checkpoint in `output_directory` if there is one.

    Return the exported path on the main process, and None on the others.
    """
    accelerator = Accelerator(
        mixed_precision=config.precision, gradient_accumulation_steps=config.accumulate
    )
    micro_batch_count = config.accumulate * accelerator.num_processes
    if config.batch_size % micro_batch_count:
        raise InputError(
            f"batch_size={config.batch_size} must be a multiple of "
            f"accumulate * num_processes = {micro_batch_count}.",
            parameters=["batch_size", "accumulate"],
        )
    task.objective.to(accelerator.device)
    optimizer = torch.optim.AdamW(task.parameter_groups, weight_decay=0.05, fused=True)
    scheduler = get_cosine_schedule_with_warmup(optimizer, config.steps // 30, config.steps)
    ema_decay = 1 - min(1, 10 / config.steps)
    ema = AveragedModel(
        task.objective, multi_avg_fn=get_ema_multi_avg_fn(ema_decay), use_buffers=True
    )
    components = {
        "model": task.objective,
        "optimizer": optimizer,
        "schedule": scheduler,
        "ema": ema,
    }
    if accelerator.scaler:
        components["scaler"] = accelerator.scaler
    checkpoint_path = output_directory / CHECKPOINT_NAME
    completed_steps = restore_checkpoint(checkpoint_path, config, components)

    sample_indices = range(completed_steps * config.batch_size, config.steps * config.batch_size)
    remaining_samples = Subset(task.dataset, sample_indices)
    loader = DataLoader(
        remaining_samples, config.batch_size // micro_batch_count, num_workers=config.workers
    )
    objective, prepared_optimizer, loader = accelerator.prepare(task.objective, optimizer, loader)
    batches, is_main = iter(loader), accelerator.is_main_process
    steps = range(completed_steps + 1, config.steps + 1)
    for step in tqdm(steps, initial=completed_steps, total=config.steps, disable=not is_main):
        for accumulation_index in range(config.accumulate):
            batch = next(batches)
            # Seeded per step and micro-batch, so that a resumed run draws the same noise.
            micro_batch_index = (
                accumulation_index * accelerator.num_processes + accelerator.process_index
            )
            torch.manual_seed(
                (config.seed * config.steps + step) * micro_batch_count + micro_batch_index
            )
            with accelerator.accumulate(objective):
                accelerator.backward(objective(*task.prepare_batch(batch)))
        accelerator.clip_grad_norm_(objective.parameters(), 1.0)
        prepared_optimizer.step()
        prepared_optimizer.zero_grad()
        scheduler.step()
        ema.update_parameters(task.objective)
        if is_main and (step % config.checkpoint_every == 0 or step == config.steps):
            save_checkpoint(checkpoint_path, config, step, components)
            tqdm.write(json.dumps({"step": step, **task.validate(ema.module.eval(), step)}))
    if accelerator.num_processes > 1:
        checksum = sum(value.double().abs().sum().item() for value in task.objective.parameters())
        print(f"Process {accelerator.process_index} ends with weights that sum to {checksum!r}.")
    exported_path = task.export(ema.module.eval()) if is_main else None
    accelerator.wait_for_everyone()
    return exported_path
