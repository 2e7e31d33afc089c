"""The seam GAN's generator: a coarse and a refinement network of gated convolutions.

Both predict a foreground color and an alpha on the line mask. Composited over the scene, they
give the paper's inpainted pixel. Kept separate, they can be relit and moved without another pass.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

RECEPTIVE_RADIUS_PIXELS = 16
_COARSE_STRIDE = 2
INPUT_SIZE_MULTIPLE = _COARSE_STRIDE  # of the input's height and width
_INPUT_FEATURE_CHANNELS = 16


class MattePrediction(NamedTuple):
    colors: Tensor  # Bx3xHxW, the foreground, not premultiplied
    alpha: Tensor  # Bx1xHxW in [0, 1]

    def composite_over(self, background: Tensor) -> Tensor:
        return background + self.alpha * (self.colors - background)


class SeamInput(NamedTuple):
    """The channels of `build_seam_input`, in [0, 1]: three of Bx3xHxW, then four of Bx1xHxW."""

    image: Tensor
    foreground: Tensor
    background: Tensor
    alpha: Tensor
    mask: Tensor
    line_mask: Tensor
    is_blind: Tensor

    @classmethod
    def from_tensor(cls, batch: Tensor) -> "SeamInput":
        return cls(*batch.split([3, 3, 3, 1, 1, 1, 1], 1))


class _GatedConv(nn.Module):
    """Gated convolution (Yu et al., 2019): a learned validity gate scales each feature."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        padding = dilation * (kernel_size - stride) // 2
        self.conv = nn.Conv2d(in_channels, 2 * out_channels, kernel_size, stride, padding, dilation)
        nn.init.kaiming_normal_(self.conv.weight)

    def forward(self, features: Tensor) -> Tensor:
        return F.glu(self.conv(features), 1)


def _compute_input_features(inputs: SeamInput) -> Tensor:
    """Express colors relative to the background-foreground axis, to be independent of hue."""
    color_axis = inputs.foreground - inputs.background
    offset = (inputs.image - inputs.background) * (1 - inputs.is_blind * inputs.line_mask)
    squared_distance = (color_axis * color_axis).sum(1, keepdim=True)
    projection = (offset * color_axis).sum(1, keepdim=True) / (squared_distance + 2e-3)
    projection = projection.clamp(-0.5, 1.5)
    scale = (squared_distance + 0.02).rsqrt()
    residual = (offset - projection * color_axis) * scale
    features = [2 * inputs.image - 1, 2 * residual, color_axis * scale, 2 * squared_distance.sqrt()]
    features += [inputs.line_mask, inputs.is_blind, 2 * residual.norm(dim=1, keepdim=True)]
    features += [2 * estimate - 1 for estimate in (projection, inputs.alpha, inputs.mask)]
    return torch.cat(features, 1).contiguous(memory_format=torch.channels_last)


def _decode_matte(inputs: SeamInput, delta: Tensor) -> MattePrediction:
    """Add `delta` (Bx4xHxW: alpha, then RGB) to the input alpha and to blur-fusion's colors."""
    raw_alpha = inputs.alpha + delta[:, :1].float()
    # The second term is zero, with a gradient of 0.1 that also flows outside [0, 1].
    alpha = raw_alpha.clamp(0, 1) + 0.1 * (raw_alpha - raw_alpha.detach())
    reconstruction = MattePrediction(inputs.foreground, alpha).composite_over(inputs.background)
    residual = (inputs.image - reconstruction) * (1 - inputs.is_blind)
    colors = inputs.foreground + alpha * residual + 0.25 * delta[:, 1:].float()
    return MattePrediction(colors, alpha)


class SeamNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stride = _COARSE_STRIDE
        # The coarse network: downsampling, residual layers and upsampling.
        self.shrink = _GatedConv(_INPUT_FEATURE_CHANNELS, 32, kernel_size=4, stride=stride)
        self.coarse = nn.ModuleList(_GatedConv(32, 32, dilation=rate) for rate in (1, 2, 1, 1))
        self.enlarge = nn.Sequential(nn.Conv2d(32, 16 * stride**2, 1), nn.PixelShuffle(stride))
        # The refinement network: fusion with the input, residual layers and the output head.
        self.join = _GatedConv(_INPUT_FEATURE_CHANNELS + 16, 16, kernel_size=1)
        self.refine = nn.ModuleList(_GatedConv(16, 16) for _ in range(3))
        self.finish = nn.Conv2d(16, 4, 1)
        for parameter in (*self.enlarge.parameters(), *self.finish.parameters()):
            parameter.data *= 0.05

    def forward(self, inputs: SeamInput) -> tuple[MattePrediction, MattePrediction]:
        """Return the coarse and the refined matte, which are valid on `inputs.line_mask`."""
        features = _compute_input_features(inputs)
        hidden = self.shrink(features)
        for layer in self.coarse:
            hidden = hidden + layer(hidden)
        coarse = self.enlarge(hidden)
        hidden = self.join(torch.cat([features.to(coarse.dtype), coarse], 1))
        for layer in self.refine:
            hidden = hidden + layer(hidden)
        coarse_matte = _decode_matte(inputs, coarse[:, :4])
        return coarse_matte, _decode_matte(inputs, coarse[:, :4] + self.finish(hidden))
