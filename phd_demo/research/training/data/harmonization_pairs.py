"""Self-supervised pairs: a target image, and a composite in which one region is relit."""

import torch
from torch import Tensor
from torch.nn import functional as F

from phd_demo.engines.compact.context_crop import CONTEXT_FRACTION
from phd_demo.research.training.data import color_augmentation
from phd_demo.research.training.data.color_augmentation import select_randomly
from phd_demo.research.training.data.random_crops import RegionCropSampler, sample_uniform

_CLEAN_EDGE_PROBABILITY = 0.5  # a cutout's edge, without mixed pixels; else the image's own edge
_IDENTITY_PROBABILITIES = 0.2, 0.55  # that composite == target, with and without a clean edge
_EDGE_REMOVAL_PIXELS = 2.5  # on each side of the mask's edge
_TARGET_JITTER_STRENGTH = 0.35  # keeps the network from memorizing each image's colors
_ALBEDO_JITTER_PROBABILITY = 0.3
_MAX_ROTATION_RADIANS = 0.15
_SUPERSAMPLING_FACTOR = 1.25  # composites are downsampled to the network's input, as at inference
_LOW_RESOLUTION_PROBABILITY = 0.25  # that a sample is upsampled from below the input size
_PALETTE_SIZE = 256
_REFERENCE_CANDIDATE_COUNT = 3


def sample_harmonization_pairs(
    sampler: RegionCropSampler,
    count: int,
    side: int,
    clean_edge_probability: float = _CLEAN_EDGE_PROBABILITY,
    identity_probabilities: tuple[float, float] = _IDENTITY_PROBABILITIES,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return Bx3xSxS composites, Bx1xSxS masks and Bx3xSxS targets in [0, 1], from torch's RNG."""
    image, mask = _sample_context_crops(sampler, count, int(_SUPERSAMPLING_FACTOR * side))
    mask = (mask > sample_uniform(mask, 0.1, 0.9, 1, 1, 1)).float()
    has_clean_edge = sample_uniform(mask, 0, 1, 1, 1, 1) < clean_edge_probability
    image = _remove_edge_pixels(image, mask, _EDGE_REMOVAL_PIXELS * has_clean_edge)
    luts = torch.cat(_sample_lighting_luts(image, mask), 1)
    target, foreground = color_augmentation.apply_lut(luts, image).split(3, 1)
    # The scene and the subject's source can each have spatially varying light.
    target_gains, foreground_gains = (
        select_randomly(0.15, color_augmentation.sample_falloff_gains(image), image.new_ones(()))
        for _ in range(2)
    )
    backlight_gains = color_augmentation.sample_backlight_gains(mask)
    target = (target * select_randomly(0.08, backlight_gains, target_gains)).clamp(0, 1)
    foreground = (foreground * foreground_gains).clamp(0, 1)
    identity_probability = torch.where(has_clean_edge, *identity_probabilities)
    composite = select_randomly(identity_probability, target, target.lerp(foreground, mask))
    stacked = torch.cat([composite, mask, target], 1)
    low_resolution_side = int(side * (0.4 + 0.5 * torch.rand(())))
    upsampled = _resize_batch(_resize_batch(stacked, low_resolution_side), side)
    stacked = select_randomly(_LOW_RESOLUTION_PROBABILITY, upsampled, _resize_batch(stacked, side))
    composite, mask, target = stacked.split((3, 1, 3), 1)
    # Both get the same grain, so that the noise level does not reveal the region's gain.
    grain = torch.randn_like(target) * sample_uniform(target, 0, 0.1, 1, 1, 1) ** 2
    return (composite + grain).clamp(0, 1), mask, (target + grain).clamp(0, 1)


def _resize_batch(batch: Tensor, side: int) -> Tensor:
    return F.interpolate(batch, side, mode="bilinear", antialias=True)


def _sample_context_crops(
    sampler: RegionCropSampler, count: int, side: int
) -> tuple[Tensor, Tensor]:
    # An image's sampling probability grows sublinearly with its region count.
    region_counts = sampler.image_indices.bincount()[sampler.image_indices]
    indices = torch.multinomial(region_counts**-0.35, count, True)
    boxes, image_sizes = sampler.boxes[indices], sampler.image_sizes[indices]
    mean_box_side = ((boxes[:, 2:] - boxes[:, :2]) * image_sizes).mean(1, keepdim=True)
    margin = CONTEXT_FRACTION * sample_uniform(boxes, 0.5, 2, 1) * mean_box_side / image_sizes
    corners = (boxes[:, :2] - margin).clamp_min(0), (boxes[:, 2:] + margin).clamp_max(1)
    center = (boxes[:, :2] + boxes[:, 2:]) / 2
    inset_corners = [corner.lerp(center, sample_uniform(boxes, 0, 0.3, 2)) for corner in corners]
    return sampler.crop_regions(indices, torch.cat(inset_corners, 1), side, _MAX_ROTATION_RADIANS)


def _remove_edge_pixels(image: Tensor, mask: Tensor, depth_pixels: Tensor) -> Tensor:
    """Warp both sides up to the mask's edge, whose mixed pixels would reveal the color change."""
    blurred, side = F.pad(mask, (5,) * 4, mode="replicate"), mask.shape[-1]
    for kernel_size in 2 * [(5, 1), (1, 5)]:
        blurred = F.avg_pool2d(blurred, kernel_size, 1)
    gradient_x = blurred[..., 1:-1, 2:] - blurred[..., 1:-1, :-2]
    gradient_y = blurred[..., 2:, 1:-1] - blurred[..., :-2, 1:-1]
    shift = torch.cat([gradient_x, gradient_y], 1) * (2 * mask - 1) * depth_pixels * 5 / side
    coordinates = (torch.arange(side, device=mask.device) + 0.5) * 2 / side - 1
    grid = torch.stack(torch.meshgrid(coordinates, coordinates, indexing="xy")) + shift
    return F.grid_sample(image, grid.permute(0, 2, 3, 1), "bilinear", "border", False)


def _sample_lighting_luts(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return Bx3xN LUTs for the target and for the composite's mismatched foreground."""
    pixel_indices = torch.multinomial(mask[..., ::4, ::4].flatten(1) + 1e-6, _PALETTE_SIZE, True)
    palette = image[..., ::4, ::4].flatten(2).gather(2, pixel_indices[:, None].expand(-1, 3, -1))
    # The subject's palette is transformed along with the LUT, for the color transfer.
    colors = torch.cat([palette, color_augmentation.create_identity_lut(image)], 2)
    recolored = color_augmentation.jitter_albedo(colors)
    colors = select_randomly(_ALBEDO_JITTER_PROBABILITY, recolored, colors)
    daylight = color_augmentation.jitter_camera_response(colors, _TARGET_JITTER_STRENGTH)
    target = select_randomly(0.1, color_augmentation.simulate_time_of_day(daylight), daylight)
    target_palette = target[..., :_PALETTE_SIZE]
    reference_palette = _select_reference_palettes(target_palette, palette)
    foreground = select_randomly(
        0.5,
        color_augmentation.jitter_camera_response(target, sample_uniform(target, 0.5, 1.6, 1, 1)),
        color_augmentation.transfer_colors(target, target_palette, reference_palette),
    )
    other_daylight = color_augmentation.jitter_camera_response(colors, 0.5)
    evening = color_augmentation.simulate_time_of_day(daylight)
    time_of_day_pair = select_randomly(
        0.8, torch.cat([evening, other_daylight], 1), torch.cat([daylight, evening], 1)
    )
    pair = select_randomly(0.22, time_of_day_pair, torch.cat([target, foreground], 1))
    target_lut, foreground_lut = pair[..., _PALETTE_SIZE:].split(3, 1)
    return target_lut, foreground_lut


def _select_reference_palettes(source: Tensor, palettes: Tensor) -> Tensor:
    """Pick other items' palettes of similar hue, so that a transfer alters light, not albedo."""
    shifts = range(1, _REFERENCE_CANDIDATE_COUNT + 1)
    candidates = torch.stack([palettes.roll(shift, 0) for shift in shifts])
    nearest_indices = (candidates.mean(3) - source.mean(2)).std(2).argmin(0)
    return candidates[nearest_indices, torch.arange(len(source), device=source.device)]
