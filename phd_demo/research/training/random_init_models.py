"""Randomly initialized Stable Diffusion models: small for training, full-size for benchmarks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    AutoencoderTiny,
    ControlNetModel,
    PNDMScheduler,
    StableDiffusionPipeline,
    UNet2DConditionModel,
)
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    CLIPConfig,
    CLIPImageProcessor,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
)

from phd_demo.engines.sd15.model_loading import LORA_FILENAME

# The layers that the published LCM-LoRA adapts.
_LORA_TARGET_SUFFIXES = (
    *("to_q", "to_k", "to_v", "to_out.0", "proj_in", "proj_out", "ff.net.0.proj", "ff.net.2"),
    *("conv1", "conv2", "conv_shortcut", "samplers.0.conv", "time_emb_proj"),
)


@dataclass(frozen=True)
class ModelDimensions:
    latent_side: int
    unet_channels: tuple[int, ...]  # per block, highest resolution first
    vae_channels: tuple[int, ...]
    layers_per_block: int
    norm_group_count: int
    has_attention: tuple[bool, ...]  # per U-Net block
    text_encoder_size: tuple[int, int]  # hidden size, layer count
    safety_checker_size: tuple[int, int] | None  # hidden size, layer count
    lora_rank: int = 4


# Stable Diffusion 1.5 and its LCM-LoRA.
SD15_DIMENSIONS = ModelDimensions(
    latent_side=64,
    unet_channels=(320, 640, 1280, 1280),
    vae_channels=(128, 256, 512, 512),
    layers_per_block=2,
    norm_group_count=32,
    has_attention=(True, True, True, False),
    text_encoder_size=(768, 12),
    safety_checker_size=(1024, 24),
    lora_rank=64,
)
TINY_SD_DIMENSIONS = ModelDimensions(
    16, (32, 64, 64), (8, 16, 32), 1, 4, (False, False, False), (16, 1), None
)


def _build_transformer_config(hidden_size: int, layer_count: int) -> dict[str, int]:
    return {
        "hidden_size": hidden_size,
        "intermediate_size": 4 * hidden_size,
        "num_hidden_layers": layer_count,
        "num_attention_heads": max(1, hidden_size // 64),
    }


def create_random_backbone(dimensions: ModelDimensions) -> Any:
    """Return a StableDiffusionPipeline whose tokenizer has one token per byte and no merges."""
    alphabet = sorted(ByteLevel.alphabet())
    word_end_tokens = [f"{character}</w>" for character in alphabet]
    tokens = ["<|startoftext|>", "<|endoftext|>", *alphabet, *word_end_tokens]
    text_options = _build_transformer_config(*dimensions.text_encoder_size)
    text_config = CLIPTextConfig(
        vocab_size=len(tokens), bos_token_id=0, eos_token_id=1, **text_options
    )
    safety_checker = None
    if checker_size := dimensions.safety_checker_size:
        vision_config = {"patch_size": 14, **_build_transformer_config(*checker_size)}
        safety_checker = StableDiffusionSafetyChecker(
            CLIPConfig(vision_config=vision_config, projection_dim=768)
        )
    block_options = {
        "layers_per_block": dimensions.layers_per_block,
        "norm_num_groups": dimensions.norm_group_count,
    }
    block_prefixes = ["CrossAttn" * has_attention for has_attention in dimensions.has_attention]
    return StableDiffusionPipeline(
        unet=UNet2DConditionModel(
            sample_size=dimensions.latent_side,
            block_out_channels=dimensions.unet_channels,
            down_block_types=[f"{prefix}DownBlock2D" for prefix in block_prefixes],
            up_block_types=[f"{prefix}UpBlock2D" for prefix in block_prefixes[::-1]],
            cross_attention_dim=dimensions.text_encoder_size[0],
            **block_options,
        ),
        vae=AutoencoderKL(
            block_out_channels=dimensions.vae_channels,
            down_block_types=["DownEncoderBlock2D"] * len(dimensions.vae_channels),
            up_block_types=["UpDecoderBlock2D"] * len(dimensions.vae_channels),
            mid_block_add_attention=any(dimensions.has_attention),
            **block_options,
        ),
        text_encoder=CLIPTextModel(text_config),
        tokenizer=CLIPTokenizer(
            {token: token_id for token_id, token in enumerate(tokens)}, [], model_max_length=77
        ),
        scheduler=PNDMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            skip_prk_steps=True,
            steps_offset=1,
        ),
        safety_checker=safety_checker,
        feature_extractor=safety_checker and CLIPImageProcessor(),
        requires_safety_checker=False,
    )


def save_random_models(dimensions: ModelDimensions, directory: Path) -> dict[str, str]:
    """Write the `sd15` engine's four models, and return their paths as keywords for `Pipeline`."""
    torch.manual_seed(0)
    paths = {name: str(directory / name) for name in ("model", "module", "fast_lora", "fast_vae")}
    backbone, scale_count = create_random_backbone(dimensions), len(dimensions.vae_channels)
    controlnet = ControlNetModel.from_unet(
        backbone.unet, conditioning_embedding_out_channels=(16, 32, 96, 256)[:scale_count]
    )
    for zero_convolution in (
        *controlnet.controlnet_down_blocks,
        controlnet.controlnet_mid_block,
        controlnet.controlnet_cond_embedding.conv_out,
    ):
        zero_convolution.reset_parameters()  # so that its residuals are nonzero, as after training
    controlnet.save_pretrained(paths["module"])
    backbone.save_pretrained(paths["model"])
    AutoencoderTiny(
        encoder_block_out_channels=(64,) * scale_count,
        decoder_block_out_channels=(64,) * scale_count,
        num_encoder_blocks=(1, 3, 3, 3)[:scale_count],
        num_decoder_blocks=(3, 3, 3, 1)[-scale_count:],
    ).save_pretrained(paths["fast_vae"])
    Path(paths["fast_lora"]).mkdir()
    lora_weights = _create_random_lora(backbone.unet, dimensions.lora_rank)
    save_file(lora_weights, Path(paths["fast_lora"], LORA_FILENAME))
    return paths


def _create_random_lora(unet: Any, rank: int) -> dict[str, torch.Tensor]:
    """Return a state dict with the kohya key names that the published LCM-LoRA uses."""
    weights = {}
    for name, layer in unet.named_modules():
        if name.endswith(_LORA_TARGET_SUFFIXES):
            out_channels, in_channels, *kernel_size = layer.weight.shape
            down_shape = rank, in_channels, *kernel_size
            up_shape = out_channels, rank, *[1] * len(kernel_size)
            prefix = f"lora_unet_{name.replace('.', '_')}"
            weights[f"{prefix}.lora_down.weight"] = 0.02 * torch.randn(down_shape)
            weights[f"{prefix}.lora_up.weight"] = 0.02 * torch.randn(up_shape)
            weights[f"{prefix}.alpha"] = torch.tensor(8.0)
    return weights
