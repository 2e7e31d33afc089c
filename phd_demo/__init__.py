"""Put a subject from one photo into another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phd_demo.errors import InputError, ModelError

if TYPE_CHECKING:
    from phd_demo.pipeline import Pipeline

__version__ = "0.3.0"
__all__ = ["InputError", "ModelError", "Pipeline"]


def __getattr__(name: str) -> Any:
    # On first use, so that `phd-demo --help` does not wait for NumPy and OpenCV.
    if name == "Pipeline":
        return import_module("phd_demo.pipeline").Pipeline
    raise AttributeError(f"module 'phd_demo' has no attribute {name!r}")
