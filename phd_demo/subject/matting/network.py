"""The matting network: a small U-Net that runs on 2x2 pixel blocks for speed."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from phd_demo.subject.seam_repair.network import MattePrediction

INPUT_SIZE_MULTIPLE = 8  # of the input's height and width
_LEVEL_CHANNELS = 16, 48, 64  # at 1/2, 1/4 and 1/8 resolution
_INPUT_FEATURE_CHANNELS = 30


class _ResidualConv(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        return features + F.relu(self.conv(features), inplace=True)


def _upsample_2x(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2, mode="bilinear")


def _estimate_local_colors(image: Tensor, mask: Tensor) -> list[Tensor]:
    """Return the local mean foreground and background colors, favoring pixels off the edge."""
    image, mask = F.avg_pool2d(image, 2), F.avg_pool2d(mask, 2)
    blurred_mask = F.avg_pool2d(mask, 3, 1, 1, count_include_pad=False)
    regions = (mask, blurred_mask), (1 - mask, 1 - blurred_mask)
    weights = [region * (coverage**4 + 0.01) for region, coverage in regions]
    weighted = torch.cat([term for weight in weights for term in (image * weight, weight)], 1)
    narrow_sums = F.avg_pool2d(weighted, 3, 1, 1)
    wide_sums = _upsample_2x(F.avg_pool2d(F.avg_pool2d(narrow_sums, 2), 3, 1, 1))
    region_sums = (narrow_sums + 0.2 * wide_sums).split(4, 1)
    return [_upsample_2x(sums[:, :3] / (sums[:, 3:] + 1e-6)) for sums in region_sums]


class MattingNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = _LEVEL_CHANNELS
        self.read = nn.Sequential(  # stem
            nn.Conv2d(_INPUT_FEATURE_CHANNELS, fine, 1), _ResidualConv(fine)
        )
        self.middle = nn.Sequential(nn.Conv2d(fine, middle, 2, 2), _ResidualConv(middle))
        self.coarse = nn.Sequential(
            nn.Conv2d(middle, coarse, 2, 2),
            *(_ResidualConv(coarse, dilation) for dilation in (1, 2, 1)),
            nn.Conv2d(coarse, middle, 1),
        )
        self.rise = nn.Sequential(  # decoder
            _ResidualConv(middle), _ResidualConv(middle), nn.Conv2d(middle, fine, 1)
        )
        self.finish = nn.Sequential(  # output head
            _ResidualConv(fine), _ResidualConv(fine), nn.Conv2d(fine, 14, 1)
        )

    def forward(self, image: Tensor, mask: Tensor) -> MattePrediction:
        """`image` is Bx3xHxW in [0, 1]. The result is valid near the edge of `mask` (Bx1xHxW)."""
        blocks = F.pixel_unshuffle(image, 2).unflatten(1, (3, 4))
        block_mean, mask_blocks = blocks.mean(2), F.pixel_unshuffle(mask, 2)
        mask_mean = mask_blocks.mean(1, keepdim=True)
        foreground, background = _estimate_local_colors(block_mean, mask_mean)
        # Features are relative to the background-foreground axis, to be independent of hue.
        color_axis, detail = foreground - background, blocks - block_mean[:, :, None]
        squared_distance = (color_axis * color_axis).sum(1, keepdim=True)
        scale = (squared_distance + 0.02).rsqrt()
        offset = blocks - background[:, :, None]
        projection = (offset * color_axis[:, :, None]).sum(1) / (squared_distance + 2e-3)
        projection, detail = projection.clamp(-0.5, 1.5) - 0.5, 4 * scale[:, None] * detail
        features = [detail.flatten(1, 2), 2 * block_mean - 1, 2 * mask_blocks - 1]
        features += [2 * projection, 2 * squared_distance.sqrt()]
        features += [(color - block_mean) * scale for color in (foreground, background)]

        fine = self.read(torch.cat(features, 1).contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        middle = middle + _upsample_2x(self.coarse(middle))
        output = self.finish(fine + _upsample_2x(self.rise(middle))).float().contiguous()
        bias, gain, slopes, foreground_delta, background_delta = output.split((4, 1, 3, 3, 3), 1)

        # As in closed-form matting, alpha is locally a linear function of color.
        raw_alpha = 0.5 + bias + gain * projection + 0.25 * (slopes[:, :, None] * detail).sum(1)
        raw_alpha = F.pixel_shuffle(raw_alpha, 2)
        alpha = raw_alpha.clamp(0, 1)
        if self.training:  # adds zero, with a gradient of 0.1 that also flows outside [0, 1]
            alpha = alpha + 0.1 * (raw_alpha - raw_alpha.detach())
        foreground = _upsample_2x(foreground + 0.25 * foreground_delta)
        background = _upsample_2x(background + 0.25 * background_delta)
        residual = image - torch.lerp(background, foreground, alpha)
        return MattePrediction(torch.addcmul(foreground, alpha, residual), alpha)
