"""Checkpoint files, and the checks on a run's directory before training starts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import torch

from phd_demo.errors import InputError
from phd_demo.output_files import (
    FileType,
    check_not_an_input,
    check_output_directory,
    write_file_atomically,
)
from phd_demo.research.training.config import CompactConfig, SaliencyConfig, TrainingConfig

CHECKPOINT_NAME = "checkpoint.pt"
CHECKPOINT_VERSION = 2
_FIELDS_CHANGEABLE_ON_RESUME = {"checkpoint_every", "workers", "gradient_checkpointing"}
# A version 1 checkpoint does not store `side`.
_VERSION_1_SIDE_PIXELS: dict[type[TrainingConfig], int] = {CompactConfig: 128, SaliencyConfig: 252}
_CHECKPOINT_FILE = FileType("a checkpoint", lambda path: True)  # `prepare_run` has validated it


def prepare_run[C: TrainingConfig](
    config: C,
    output_directory: Path,
    output_names: Sequence[str],
    checkpoint_subdirectory: str = "",
) -> C:
    """Check that the run replaces only its own outputs, and return the config to train with.

    `output_names` are the files and directories that it writes. Fields that `config` leaves unset
    come from the checkpoint, if there is one, so that a changed default cannot prevent resuming.
    `checkpoint_subdirectory` holds the first checkpoint of a run with several stages.
    """
    check_output_directory(output_directory)
    output_paths = [output_directory / name for name in output_names]
    sources = (getattr(config, name, "") for name in ("start_from", "model"))
    check_not_an_input(output_paths, [Path(source) for source in sources if source])
    checkpoint_path = output_directory / checkpoint_subdirectory / CHECKPOINT_NAME
    if not checkpoint_path.exists():
        if existing_path := next(filter(Path.exists, output_paths), None):
            raise InputError(
                f"{existing_path} exists, with no checkpoint of a run that wrote it; "
                "move it, or choose another output directory."
            )
        return config
    state = _read_checkpoint(checkpoint_path, verify_checksums=True)
    stored_config = state["plan"]
    if state["version"] == 1 and type(config) in _VERSION_1_SIDE_PIXELS:
        stored_config = stored_config | {"side": _VERSION_1_SIDE_PIXELS[type(config)]}
    field_names = type(config).model_fields
    stored_values = {name: value for name, value in stored_config.items() if name in field_names}
    config = config.parse(stored_values | config.model_dump(exclude_unset=True))
    _check_config_matches(checkpoint_path, state["plan"], config)
    return config


def save_checkpoint(
    path: Path, config: TrainingConfig, step: int, components: Mapping[str, Any]
) -> None:
    """Write each component's `state_dict` under its name, and `config` under the key "plan"."""
    state = {name: component.state_dict() for name, component in components.items()}
    state |= {
        "version": CHECKPOINT_VERSION,
        "plan": config.model_dump(exclude=_FIELDS_CHANGEABLE_ON_RESUME),
        "step": step,
    }
    with (
        write_file_atomically(path, _CHECKPOINT_FILE) as partial_path,
        partial_path.open("wb") as file,
    ):
        torch.save(state, file)


def restore_checkpoint(path: Path, config: TrainingConfig, components: Mapping[str, Any]) -> int:
    """Load the checkpoint into `components`, if there is one, and return its step count."""
    if not path.exists():
        return 0
    state = _read_checkpoint(path)
    _check_config_matches(path, state["plan"], config)
    try:
        if state["version"] == 1:
            _migrate_from_version_1(state, components)
        for name, component in components.items():
            component.load_state_dict(state[name])
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is the checkpoint of another network; choose another output directory."
        ) from error
    return int(state["step"])


def _read_checkpoint(path: Path, verify_checksums: bool = False) -> dict[str, Any]:
    try:
        if verify_checksums:  # torch.load does not
            with ZipFile(path) as archive:
                if member_name := archive.testzip():
                    raise ValueError(f"CRC mismatch in {member_name}")
        # Memory-mapped when only the config is needed.
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=verify_checksums)
        is_newer = state["version"] > CHECKPOINT_VERSION
        state["plan"], state["step"] = dict(state["plan"]), int(state["step"])
    except MemoryError:
        raise
    except Exception as error:  # zip, pickle and torch errors share no narrower base
        raise InputError(
            f"{path} is damaged, or is not a phd-demo checkpoint; "
            "restore it, or choose another output directory."
        ) from error
    if is_newer:
        raise InputError(f"{path} is from a newer phd-demo; upgrade to resume it.")
    return state


def _check_config_matches(
    path: Path, stored_config: Mapping[str, Any], config: TrainingConfig
) -> None:
    mismatches = [
        f"{name} {value}"
        for name, value in stored_config.items()
        if getattr(config, name, value) != value
    ]
    if mismatches:
        raise InputError(
            f"{path.parent} holds a run with other settings ({', '.join(mismatches)}); "
            "repeat those to resume it, or choose another output directory."
        )


def _migrate_from_version_1(state: dict[str, Any], components: Mapping[str, Any]) -> None:
    """Version 2 added layers that start as the identity, in parameter groups after the others."""
    for name in ("model", "ema"):
        state[name] = components[name].state_dict() | state[name]
    per_group_keys = {"optimizer": ["param_groups"], "schedule": ["base_lrs", "lr_lambdas"]}
    for name, keys in per_group_keys.items():
        for key in keys:
            state[name][key] += components[name].state_dict()[key][len(state[name][key]) :]
