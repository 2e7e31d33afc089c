"""The networks of `sd15`, each loaded from safetensors when first needed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderTiny, ControlNetModel, StableDiffusionPipeline
from diffusers.utils import logging as diffusers_logging

from phd_demo.engines.settings import DiffusionModelSettings
from phd_demo.errors import InputError, JobCancelledError, ModelError
from phd_demo.runtime.hub_models import (
    MODEL_LOAD_LOCK,
    format_identifier,
    resolve_source_revision,
    silence_transformers_logging,
)
from phd_demo.runtime.progress import report_progress

LORA_FILENAME = "pytorch_lora_weights.safetensors"
_LATENT_CHANNEL_COUNT = 4
_BACKBONE_TITLE, _BACKBONE_INDEX_FILENAME = "Stable Diffusion", "model_index.json"


@contextmanager
def _translate_load_errors(title: str, source: str) -> Iterator[None]:
    try:
        yield
    except JobCancelledError:
        raise
    except Exception as error:  # HTTP, disk and format errors share no narrower base
        raise ModelError(
            f"{title} could not be loaded from {source} ({type(error).__name__}); check the name, "
            "the connection and that it has safetensors weights, or use the compact engine."
        ) from error


def load_model(title: str, source: str, loader: Callable[..., Any], **options: Any) -> Any:
    """`loader` is a method like `from_pretrained`. A download shows progress in the terminal.

    With a `variant` that the source or the offline cache lacks, the default files are loaded.
    """
    silence_transformers_logging()
    diffusers_logging.set_verbosity_error()
    diffusers_logging.disable_progress_bar()
    report_progress(
        f"Loading {title}" if Path(source).is_dir() else f"Downloading or loading {title}"
    )
    with _translate_load_errors(title, source), MODEL_LOAD_LOCK:
        if variant := options.pop("variant", None):
            # For a missing variant, pipelines raise ValueError and models raise OSError.
            with suppress(OSError, ValueError):
                return loader(source, use_safetensors=True, variant=variant, **options)
        return loader(source, use_safetensors=True, **options)


def _resolve_revision(title: str, source: str, filename: str) -> str | None:
    with _translate_load_errors(title, source):
        return resolve_source_revision(title, source, filename)


def _get_precision_options(dtype: torch.dtype) -> dict[str, Any]:
    return {"dtype": dtype, "variant": "fp16" if dtype == torch.float16 else None}


def load_backbone(
    source: str, dtype: torch.dtype = torch.float32, revision: str | None = None
) -> Any:
    backbone = load_model(
        _BACKBONE_TITLE,
        source,
        StableDiffusionPipeline.from_pretrained,
        revision=revision or _resolve_revision(_BACKBONE_TITLE, source, _BACKBONE_INDEX_FILENAME),
        **_get_precision_options(dtype),
    )
    unet_config = backbone.unet.config
    if unet_config.in_channels != _LATENT_CHANNEL_COUNT or unet_config.addition_embed_type:
        raise InputError(f"model={source} is an inpainting or XL model; use a plain SD 1.5 one.")
    for network in (backbone.unet, backbone.vae, backbone.text_encoder):
        network.requires_grad_(False)
    return backbone


def get_native_resolution(backbone: Any) -> int:
    return int(backbone.unet.config.sample_size * backbone.vae_scale_factor)


class Sd15Models:
    """Not thread-safe: the engine's lock guards it."""

    def __init__(self, sources: DiffusionModelSettings, device: str) -> None:
        self._sources, self.device = sources, device
        self.dtype = torch.float32 if device == "cpu" else torch.float16
        self._has_lora = False
        self._revisions: dict[str, str | None] = {}  # by source

    def get_identifier(self, source: str) -> str:
        """Return a loaded `source` with its commit, for `CompositeResult.weights`."""
        return format_identifier(source, self._revisions[source])

    def _record_revision(self, title: str, source: str, filename: str) -> str | None:
        self._revisions[source] = _resolve_revision(title, source, filename)
        return self._revisions[source]

    def _load_source(
        self, title: str, source: str, filename: str, loader: Callable[..., Any], **options: Any
    ) -> Any:
        revision = self._record_revision(title, source, filename)
        return load_model(title, source, loader, revision=revision, **options)

    @cached_property
    def backbone(self) -> Any:
        source = self._sources.model
        revision = self._record_revision(_BACKBONE_TITLE, source, _BACKBONE_INDEX_FILENAME)
        return load_backbone(source, self.dtype, revision).to(self.device)

    @cached_property
    def module(self) -> Any:
        """The ControlNet: PhD's harmonizing module, or a public inpainting one."""
        source, unet_config = self._sources.module, self.backbone.unet.config
        controlnet = self._load_source(
            "The module",
            source,
            "config.json",
            ControlNetModel.from_pretrained,
            **_get_precision_options(self.dtype),
        )
        for key in ("block_out_channels", "layers_per_block", "cross_attention_dim"):
            actual, expected = controlnet.config[key], unet_config[key]
            if str(actual).strip("[]()") != str(expected).strip("[]()"):
                raise InputError(
                    f"module={source} has {key}={actual}, but model={self._sources.model} has "
                    f"{expected}; use a ControlNet that was made for it."
                )
        return controlnet.to(self.device)

    @cached_property
    def fast_vae(self) -> Any:
        """The first access also loads the LCM-LoRA, which `set_lora_enabled` toggles."""
        sources = self._sources
        vae = self._load_source(
            "The tiny autoencoder",
            sources.fast_vae,
            "config.json",
            AutoencoderTiny.from_pretrained,
            dtype=self.dtype,
        )
        self._load_source(
            "The LCM-LoRA",
            sources.fast_lora,
            LORA_FILENAME,
            self.backbone.load_lora_weights,
            weight_name=LORA_FILENAME,
        )
        self._has_lora = True
        return vae.to(self.device)

    def set_lora_enabled(self, is_enabled: bool) -> None:
        """The LoRA is never fused, because unfusing leaves rounding errors in the weights."""
        if self._has_lora:
            (self.backbone.enable_lora if is_enabled else self.backbone.disable_lora)()
