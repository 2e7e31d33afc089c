"""The denoiser: it encodes a composite once, then predicts the clean field from a noisy one."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock, conv1x1

from phd_demo.engines.compact.color_transform_field import FIELD_CHANNEL_COUNT

_STAGE_CHANNELS = (64, 128, 256)
_REGION_COUNT = 3  # the subject, the background near it, and the whole background
_HISTOGRAM_CHANNELS = 5  # red, green, blue, brightness and chroma
_HISTOGRAM_BIN_COUNT = 24
_LOCAL_CHANNELS = 48
_GLOBAL_CHANNELS = 256
_TOKEN_CHANNELS = 192
_CELL_SIZE_PIXELS = 8  # input pixels along one cell of the field


class ConditioningFeatures(NamedTuple):
    """The encoder's output, for a field of hxw cells."""

    local_features: Tensor  # B x _LOCAL_CHANNELS x h x w
    global_features: Tensor  # B x _GLOBAL_CHANNELS
    subject_mask: Tensor  # Bx1xhxw


def _create_resnet_stage(in_channels: int, out_channels: int) -> nn.Sequential:
    stride = out_channels // in_channels
    first_block = BasicBlock(in_channels, out_channels, stride)
    if stride > 1:
        # Created after the block's own convolutions: the order fixes a seed's initial weights.
        first_block.downsample = nn.Sequential(
            conv1x1(in_channels, out_channels, stride), nn.BatchNorm2d(out_channels)
        )
    return nn.Sequential(first_block, BasicBlock(out_channels, out_channels))


class _ResNetBackbone(nn.Module):
    """The first three stages of ResNet-18, with a mask input. ImageNet weights load by name."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.mark = nn.Conv2d(1, 64, 3, padding=1, bias=False)  # mask embedding
        self.layer1, self.layer2, self.layer3 = (
            _create_resnet_stage(in_channels, out_channels)
            for in_channels, out_channels in zip((64, 64, 128), _STAGE_CHANNELS, strict=True)
        )
        nn.init.zeros_(self.mark.weight)

    def forward(self, image: Tensor, mask: Tensor, boundary_features: Tensor) -> list[Tensor]:
        """Return the features at strides 4, 8 and 16. `boundary_features` has stride 4."""
        stem = F.max_pool2d(F.relu(self.bn1(self.conv1((image - 0.45) / 0.225))), 3, 2, 1)
        first_stage = self.layer1(stem + self.mark(F.avg_pool2d(mask, 4)) + boundary_features)
        second_stage = self.layer2(first_stage)
        return [first_stage, second_stage, self.layer3(second_stage)]


def _pool_by_region(features: Tensor, regions: Tensor) -> Tensor:
    """Average `features` (BxCxhxw) under each mask of `regions` (BxRxHxW). Return Bx(R*C)."""
    weights = F.adaptive_avg_pool2d(regions, features.shape[-1]).flatten(2)
    weights = weights / (weights.sum(2, keepdim=True) + 1e-3)
    return (weights @ features.flatten(2).transpose(1, 2)).flatten(1)


def _compute_cumulative_histograms(image: Tensor, regions: Tensor) -> Tensor:
    """Per region and channel. They give exact black points, highlights and color casts."""
    image = image[..., 1::3, 1::3].clamp(0, 1)
    chroma = image.amax(1, keepdim=True) - image.amin(1, keepdim=True)
    channels = torch.cat([image, image.mean(1, keepdim=True), chroma], 1)
    bin_edges = torch.arange(_HISTOGRAM_BIN_COUNT, device=image.device)[:, None, None]
    # The gamma of 0.7 gives more bins to dark values, which dominate night scenes.
    bin_positions = channels.contiguous() ** 0.7 * _HISTOGRAM_BIN_COUNT
    fraction_above = (bin_positions[:, :, None] - bin_edges).clamp_(0, 1)
    return _pool_by_region(fraction_above.flatten(1, 2), regions)


class _ContextAttention(nn.Module):
    """Compares the subject with the scene: across its boundary, and globally by self-attention."""

    def __init__(self) -> None:
        super().__init__()
        self.rim = nn.Sequential(  # boundary features, which the backbone takes as input
            nn.Conv2d(7, 32, 4, 2, 1), nn.SiLU(), nn.Conv2d(32, 64, 4, 2, 1)
        )
        self.from_deep = nn.Conv2d(_STAGE_CHANNELS[2], _TOKEN_CHANNELS, 1)
        self.from_colours = nn.Sequential(
            nn.Conv2d(7, 32, 1), nn.SiLU(), nn.AvgPool2d(4), nn.Conv2d(32, _TOKEN_CHANNELS, 1)
        )
        self.attend = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    _TOKEN_CHANNELS, 6, 2 * _TOKEN_CHANNELS, 0, batch_first=True, norm_first=True
                )
                for _ in range(3)
            )
        )
        self.to_deep = nn.Conv2d(_TOKEN_CHANNELS, _STAGE_CHANNELS[2], 1)
        for parameter in (*self.rim[-1].parameters(), *self.to_deep.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, deep_features: Tensor, masked_colors: Tensor) -> Tensor:
        """`masked_colors` is Bx7xSxS: the foreground's RGB, the background's RGB and the mask."""
        grid = self.from_deep(deep_features) + self.from_colours(F.avg_pool2d(masked_colors, 4))
        attended = self.attend(grid.flatten(2).transpose(1, 2)).transpose(1, 2)
        return deep_features + self.to_deep(attended.reshape(grid.shape))


class FieldDenoiser(nn.Module):
    side: Tensor  # of the square input, in pixels

    def __init__(self, side: int = 128) -> None:
        super().__init__()
        self.register_buffer("side", torch.tensor(float(side - side % (2 * _CELL_SIZE_PIXELS))))
        self.backbone = _ResNetBackbone()
        self.from_features = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(_REGION_COUNT * sum(_STAGE_CHANNELS), _GLOBAL_CHANNELS)
        )
        self.from_tones = nn.Sequential(  # histogram embedding
            nn.Linear(_REGION_COUNT * _HISTOGRAM_CHANNELS * _HISTOGRAM_BIN_COUNT, _GLOBAL_CHANNELS),
            nn.SiLU(),
            nn.Linear(_GLOBAL_CHANNELS, _GLOBAL_CHANNELS),
        )
        self.from_middle = nn.Conv2d(_STAGE_CHANNELS[1], _LOCAL_CHANNELS, 1)
        self.from_deep = nn.Conv2d(_STAGE_CHANNELS[2], _LOCAL_CHANNELS, 1)
        self.from_noisy = nn.Conv2d(FIELD_CHANNEL_COUNT + 1, _LOCAL_CHANNELS, 1)
        self.from_noisy_mean = nn.Linear(FIELD_CHANNEL_COUNT + 2, _GLOBAL_CHANNELS)
        self.reason = nn.ModuleList(  # residual MLP blocks on the global features
            nn.Sequential(
                nn.LayerNorm(_GLOBAL_CHANNELS),
                nn.Linear(_GLOBAL_CHANNELS, _GLOBAL_CHANNELS),
                nn.SiLU(),
                nn.Linear(_GLOBAL_CHANNELS, _GLOBAL_CHANNELS),
            )
            for _ in range(2)
        )
        self.modulate = nn.Linear(_GLOBAL_CHANNELS, 2 * _LOCAL_CHANNELS)  # FiLM scale and shift
        self.refine = nn.Sequential(
            nn.SiLU(),
            nn.Conv2d(_LOCAL_CHANNELS, _LOCAL_CHANNELS, 3, padding=1, padding_mode="replicate"),
            nn.SiLU(),
        )
        self.to_whole = nn.Linear(_GLOBAL_CHANNELS, FIELD_CHANNEL_COUNT)  # the constant component
        self.to_local = nn.Conv2d(_LOCAL_CHANNELS, FIELD_CHANNEL_COUNT, 1)
        self.comparer = _ContextAttention()
        for layer in (self.to_whole, self.to_local, self.modulate):
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def encode_composite(self, image: Tensor, mask: Tensor) -> ConditioningFeatures:
        """`image` is Bx3xSxS and `mask` is Bx1xSxS, both in [0, 1]."""
        centered = 4 * image - 2
        masked_colors = torch.cat([centered * mask, centered * (1 - mask), 2 * mask - 1], 1)
        stages = self.backbone(image, mask, self.comparer.rim(masked_colors))
        stages[2] = self.comparer(stages[2], masked_colors)
        subject = F.avg_pool2d(mask, 2)
        dilated = F.interpolate(F.max_pool2d(F.avg_pool2d(mask, 8), 5, 1, 2), scale_factor=4)
        regions = torch.cat([subject, dilated * (1 - subject), 1 - subject], 1)
        pooled = torch.cat([_pool_by_region(stage, regions) for stage in stages], 1)
        global_features = self.from_features(pooled)
        histograms = _compute_cumulative_histograms(image, regions)
        global_features = global_features + self.from_tones(2 * histograms - 1)
        deep_features = F.interpolate(self.from_deep(stages[2]), scale_factor=2, mode="bilinear")
        local_features = self.from_middle(stages[1]) + deep_features
        cell_mask = F.avg_pool2d(mask, _CELL_SIZE_PIXELS)
        return ConditioningFeatures(local_features, global_features, cell_mask)

    def denoise_field(
        self, conditioning: ConditioningFeatures, noisy_field: Tensor, signal_scale: Tensor
    ) -> Tensor:
        """Predict the clean field. `signal_scale` (B) is the square root of `alphas_cumprod`."""
        local_features, global_features, mask = conditioning
        # Scaled so that pure noise, which has no information, has no effect.
        noisy_field = noisy_field * signal_scale[:, None, None, None]
        noise_level = torch.stack([signal_scale, (1 - signal_scale**2).sqrt()], 1)
        noisy_summary = torch.cat([_pool_by_region(noisy_field, mask), noise_level], 1)
        global_features = global_features + self.from_noisy_mean(noisy_summary)
        for block in self.reason:
            global_features = global_features + block(global_features)
        scale, shift = self.modulate(global_features)[..., None, None].chunk(2, 1)
        local_features = local_features + self.from_noisy(torch.cat([noisy_field, mask], 1))
        local_field = self.to_local(self.refine(local_features * (1 + scale) + shift))
        # Low-pass filtered: illumination varies slowly, and a local color change is an artifact.
        local_field = F.avg_pool2d(local_field.float(), 3, 1, 1, count_include_pad=False)
        return local_field + self.to_whole(global_features)[..., None, None]

    @staticmethod
    def get_field_shape(conditioning: ConditioningFeatures) -> tuple[int, ...]:
        batch_size, _, height, width = conditioning.local_features.shape
        return batch_size, FIELD_CHANNEL_COUNT, height, width

    def predict_mean_field(self, conditioning: ConditioningFeatures) -> Tensor:
        """Predict from pure noise, which estimates the mean of the plausible fields."""
        zero_field = conditioning.subject_mask.new_zeros(self.get_field_shape(conditioning))
        return self.denoise_field(conditioning, zero_field, zero_field.new_zeros(len(zero_field)))
