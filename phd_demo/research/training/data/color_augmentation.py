"""Random color and lighting changes, drawn per batch item. `colors` is Bx3xN RGB in [0, 1]."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from phd_demo.imaging.arrays import LUMA_WEIGHTS
from phd_demo.research.training.data.random_crops import sample_uniform

_DISPLAY_GAMMA = 2.2
# Columns are log RGB gains: one stop of exposure, blue to amber, and green to magenta.
_LOG_GAIN_AXES = torch.tensor([[math.log(2)] * 3, [1.0, 0.1, -1.2], [-0.5, 1.0, -0.5]]).T
_OPPONENT_COLOR_AXES = F.normalize(torch.tensor([[1.0, 1, 1], [1, 1, -2], [1, -1, 0]]), dim=1)
_HISTOGRAM_QUANTILES = torch.tensor([0.01, 0.15, 0.5, 0.85, 0.99])
_LUT_SIZE = 17  # grid points per axis


def _sample_normal(batch: Tensor, count: int) -> Tensor:
    """Return `count` standard normal draws per item of `batch`, with shape count x B x 1 x 1."""
    return torch.randn(count, len(batch), 1, 1, device=batch.device)


def _compute_rgb_gains(stops: Tensor, warmth: Tensor, tint: Tensor) -> Tensor:
    """Convert three Bx1xN parameters to Bx3xN gains for gamma-encoded RGB."""
    return (_LOG_GAIN_AXES.to(stops) @ torch.cat([stops, warmth, tint], 1) / _DISPLAY_GAMMA).exp()


def select_randomly(probability: Tensor | float, selected: Tensor, otherwise: Tensor) -> Tensor:
    """Take each batch item from `selected` with `probability`, else from `otherwise`."""
    draws = sample_uniform(selected, 0, 1, *[1] * (selected.ndim - 1))
    return torch.where(draws < probability, selected, otherwise)


def create_identity_lut(batch: Tensor) -> Tensor:
    """Return a 3D LUT per item, as Bx3xN colors: much faster to augment than every pixel."""
    levels = torch.linspace(0, 1, _LUT_SIZE, device=batch.device) ** 2  # denser in the shadows
    return torch.cartesian_prod(levels, levels, levels).T.flip(0).expand(len(batch), -1, -1)


def apply_lut(luts: Tensor, image: Tensor) -> Tensor:
    """Map a Bx3xHxW `image` through K LUTs stacked as Bx3KxN, and return Bx3KxHxW."""
    grid = (2 * image.sqrt() - 1).permute(0, 2, 3, 1)[:, None]
    return F.grid_sample(luts.unflatten(2, (_LUT_SIZE,) * 3), grid, align_corners=True)[:, :, 0]


def jitter_camera_response(colors: Tensor, strength: Tensor | float) -> Tensor:
    """Randomize exposure, white balance, tone curve, saturation and black level."""
    stops, warmth, tint, gamma, contrast, saturation, lift = strength * _sample_normal(colors, 7)
    colors = (colors * _compute_rgb_gains(0.75 * stops, 0.22 * warmth, 0.06 * tint)).clamp(0, 1)
    colors = colors ** (0.2 * gamma).exp()
    colors = colors + 0.6 * contrast * colors * (1 - colors) * (2 * colors - 1)
    gray = torch.from_numpy(LUMA_WEIGHTS).to(colors)[None] @ colors
    colors = gray + (colors - gray) * (0.22 * saturation).exp()
    return (colors + 0.03 * lift * (1 - colors)).clamp(0, 1)


def simulate_time_of_day(colors: Tensor) -> Tensor:
    """Simulate dusk, night, artificial light or haze."""
    stops, warmth, tint = _sample_normal(colors, 3)
    airlight = (0.8 * _compute_rgb_gains(0.4 * stops, 0.15 * warmth, 0.05 * tint)).clamp(0, 1)
    hazy = colors.lerp(airlight, sample_uniform(colors, 0.1, 0.45, 1, 1))
    dark_stops = sample_uniform(colors, -3.5, 0, 1, 1)
    dark = colors * _compute_rgb_gains(dark_stops, 0.08 + 0.45 * warmth, 0.09 * tint)
    dark = dark.clamp(0, 1) ** sample_uniform(colors, 0.9, 1.25, 1, 1)
    # Highlights may keep their brightness, as light sources do at night.
    highlights = select_randomly(0.4, colors.mean(1, keepdim=True) ** 12, torch.zeros_like(stops))
    return select_randomly(0.15, hazy, dark.lerp(colors, highlights))


def jitter_albedo(colors: Tensor) -> Tensor:
    """Rotate the hue of saturated colors. Near-gray ones, which show the illuminant, stay."""
    gray, angle = colors.mean(1, keepdim=True), sample_uniform(colors, -math.pi, math.pi, 1, 1)
    orthogonal_chroma = (colors.roll(1, 1) - colors.roll(-1, 1)) / math.sqrt(3)
    rotated = gray + (colors - gray) * angle.cos() + orthogonal_chroma * angle.sin()
    saturation = 1 - colors.amin(1, keepdim=True) / (colors.amax(1, keepdim=True) + 0.1)
    return colors.lerp(rotated, saturation**3).clamp(0, 1)


def sample_falloff_gains(image: Tensor) -> Tensor:
    """Return Bx3xHxW gains that vary smoothly in exposure and color across `image`."""
    stops, warmth, tint = torch.randn(3, len(image), 1, 9, device=image.device)
    gains = _compute_rgb_gains(0.7 * stops, 0.1 * warmth, 0.02 * tint).unflatten(2, (3, 3))
    gains = F.interpolate(gains, 16, mode="bicubic", align_corners=True)
    return F.interpolate(gains, image.shape[2:], mode="bilinear")


def sample_backlight_gains(mask: Tensor) -> Tensor:
    """Return Bx3xHxW gains that darken the subject and the ground, as a sunset behind them does."""
    rows = torch.linspace(0, 1, mask.shape[2], device=mask.device)[:, None]
    horizon_noise = sample_uniform(mask, -0.1, 0.1, 1, 1, 6)
    horizon_noise = F.interpolate(horizon_noise, (1, mask.shape[3]), mode="bilinear")
    horizon = sample_uniform(mask, 0.25, 0.7, 1, 1, 1) + horizon_noise
    far_weight = ((horizon - rows) * sample_uniform(mask, 4, 40, 1, 1, 1)).clamp(0, 1)
    warmth, tint = _sample_normal(mask, 2)
    near_stops = sample_uniform(mask, -4, -1.2, 1, 1)
    near_gains = _compute_rgb_gains(near_stops, 0.1 + 0.4 * warmth, 0.05 * tint)[..., None]
    far_stops = sample_uniform(mask, -0.8, 0.8, 1, 1)
    far_gains = _compute_rgb_gains(far_stops, 0.2 + 0.6 * warmth, 0.05 * tint)[..., None]
    return near_gains + (far_gains - near_gains) * far_weight * (1 - mask)


def transfer_colors(colors: Tensor, source: Tensor, reference: Tensor) -> Tensor:
    """Apply to `colors` 50-100% of a transform from the `source` palette to `reference`."""
    matched = select_randomly(
        0.5, _match_moments(colors, source, reference), _match_histograms(colors, source, reference)
    )
    return colors.lerp(matched, sample_uniform(colors, 0.5, 1, 1, 1)).clamp(0, 1)


def _match_moments(colors: Tensor, source: Tensor, reference: Tensor) -> Tensor:
    """Reinhard et al. (2001), along brightness and two opponent color axes."""
    axes = _OPPONENT_COLOR_AXES.to(colors)
    gains = (axes @ reference).std(2, keepdim=True) / ((axes @ source).std(2, keepdim=True) + 1e-3)
    centered = axes @ (colors - source.mean(2, keepdim=True))
    return axes.T @ (gains.clamp(0.5, 2) * centered) + reference.mean(2, keepdim=True)


def _match_histograms(colors: Tensor, source: Tensor, reference: Tensor) -> Tensor:
    ranks = (_HISTOGRAM_QUANTILES * source.shape[2]).long()
    source_knots, reference_knots = (
        F.pad(F.pad(palette.sort(2).values[..., ranks], (1, 0)), (0, 1), value=1)
        for palette in (source, reference)
    )
    # The curve is a sum of linear ramps, whose minimum width prevents posterization.
    centers = (source_knots[..., 1:] + source_knots[..., :-1]) / 2
    widths = source_knots.diff().clamp_min(0.06)
    ramps = ((colors[..., None] - centers[:, :, None]) / widths[:, :, None] + 0.5).clamp(0, 1)
    return (ramps * reference_knots.diff()[:, :, None]).sum(3)
