"""Reading and writing the safetensors files of this project's networks."""

import hashlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from phd_demo.errors import ModelError
from phd_demo.output_files import FileType, write_file_atomically

WEIGHTS_FORMAT_VERSION = "2"


def get_shipped_weights_path(name: str) -> Path:
    return Path(__file__).parents[1] / "weights" / f"{name}.safetensors"


def convert_to_channels_last(network: nn.Module) -> None:
    """Convert in place to NHWC, the fastest memory format for convolutions."""
    network.to(memory_format=torch.channels_last)


def _is_weights_file(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return {"version", "plan"} <= (file.metadata() or {}).keys()
    except SafetensorError:
        return False


_WEIGHTS_FILE = FileType("a phd-demo weights file", _is_weights_file)


def save_weights(network: nn.Module, path: Path, config_json: str) -> Path:
    """Write float16 weights. The training config is stored under the metadata key "plan"."""
    tensors = {
        name: (value.half() if value.is_floating_point() else value).contiguous()
        for name, value in network.state_dict().items()
    }
    with write_file_atomically(path, _WEIGHTS_FILE) as partial_path:
        partial_path.write_bytes(
            save(tensors, {"version": WEIGHTS_FORMAT_VERSION, "plan": config_json})
        )
    return path


def load_weights(network: nn.Module, path: Path) -> str:
    """Load and freeze `network`, and return the identifier "FILENAME@SHA256_PREFIX"."""
    try:
        with safe_open(path, "pt") as file:
            version = (file.metadata() or {}).get("version")
            if version not in ("1", WEIGHTS_FORMAT_VERSION):
                raise ValueError(f"Unsupported weights format version {version!r}")
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            # Parameters added in version 2 keep their initial values, which reproduce version 1.
            network.load_state_dict(network.state_dict() | tensors if version == "1" else tensors)
    except (OSError, SafetensorError, ValueError, RuntimeError) as error:
        raise ModelError(f"{path.name} is missing or damaged; reinstall phd-demo.") from error
    network.eval().requires_grad_(False)
    return f"{path.name}@{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"
