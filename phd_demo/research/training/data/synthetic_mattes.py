"""Edges with a ground-truth matte: a texture in a random hairy shape, composited over another."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    compute_edge_band,
    convert_to_float32,
    convert_to_uint8,
    get_array_size,
    resize_array,
)
from phd_demo.research.mask_perturbation import generate_smooth_noise, perturb_mask
from phd_demo.research.training.data.image_dataset import TrainingImage

_SUPERSAMPLING_FACTOR = 3  # shapes are rasterized at this scale, then averaged down


class MatteSample(NamedTuple):
    image: RGB
    foreground: NDArray[np.floating]  # HxWx3 in about [0, 1], not premultiplied
    alpha: Alpha
    mask: Mask  # `alpha` with simulated segmentation errors


def _apply_blur[T: np.generic](array: NDArray[T], sigma: float) -> NDArray[T]:
    return cv2.GaussianBlur(array, (0, 0), sigma)


def sample_texture(
    images: Sequence[TrainingImage], side: int, rng: Generator, prefer_subject: bool = False
) -> NDArray[np.float32]:
    """Return a square crop of a random image at a random scale, SxSx3 in [0, 1].

    With `prefer_subject`, it is the one of six crops that most overlaps the image's first region.
    """
    image = images[int(rng.integers(len(images)))]
    width, height = get_array_size(image.pixels)
    crop_side = int(min(side * rng.uniform(0.35, 1.3), width, height))
    corner_limits = width - crop_side + 1, height - crop_side + 1
    corners = rng.integers(corner_limits, size=(6 if prefer_subject else 1, 2))
    windows = [np.s_[y : y + crop_side, x : x + crop_side] for x, y in corners]
    best_window = max(windows, key=lambda window: image.regions[0][window].sum())
    return convert_to_float32(resize_array(image.pixels[best_window], (side, side)))


def _generate_silhouette(side: int, rng: Generator) -> NDArray[np.uint8]:
    """Threshold a linear ramp plus two scales of noise. Return SxS in {0, 1}."""
    rows, columns = np.indices((side, side), np.float32) / side - 0.5
    angle = rng.uniform(0, 2 * np.pi)
    field = (rows * np.sin(angle) + columns * np.cos(angle)) * rng.uniform(0, 6)
    field = field + generate_smooth_noise(side, int(rng.integers(3, 6)), rng)
    field += generate_smooth_noise(side, int(rng.integers(8, 28)), rng) * 0.25 * rng.random() ** 2
    return (field > np.quantile(field[::8, ::8], rng.uniform(0.35, 0.65))).astype(np.uint8)


def _draw_hair_strands(
    rgba: NDArray[np.uint8], silhouette: NDArray[np.uint8], rng: Generator
) -> None:
    """Draw fur, long hair or plant stems from the edge into `rgba`, in their roots' colors."""
    edge_points = np.argwhere(cv2.morphologyEx(silhouette, cv2.MORPH_GRADIENT, np.ones((3, 3))))
    is_stems = rng.random() < 0.12
    count = int(rng.uniform(1, 5) if is_stems else np.exp(rng.uniform(2.5, 6.3)))
    roots = edge_points[rng.integers(len(edge_points), size=count)]
    blurred = cv2.blur(silhouette.astype(np.float32), (25, 25))
    normal_angles = np.arctan2(*(-gradient[*roots.T] for gradient in np.gradient(blurred)))
    root_angles = normal_angles + rng.normal(0, 0.8) + rng.normal(0, rng.uniform(0.05, 0.6), count)
    angles = root_angles[:, None] + np.cumsum(rng.normal(0, rng.uniform(0.02, 0.4), (count, 5)), 1)
    max_length = _SUPERSAMPLING_FACTOR * (40 if is_stems else np.exp(rng.uniform(1, 3.4)))
    lengths = max_length * rng.uniform(0.3, 1, (count, 1, 1))
    segments = np.stack([np.cos(angles), np.sin(angles)], -1) * lengths / 4
    polylines = (roots[:, None, ::-1] + segments.cumsum(1) - 1.5 * segments[:, :1]).astype(np.int32)
    gains = np.exp(rng.normal(rng.normal(0, 0.08), rng.uniform(0.02, 0.25), (count, 1)))
    colors = (rgba[*roots.T, :3] * gains).clip(0, 255).tolist()
    thickness = int(rng.integers(3, 16) if is_stems else rng.choice([1, 1, 1, 2, 2, 3]))
    for polyline, color in zip(polylines, colors, strict=True):
        cv2.polylines(rgba, [polyline], False, (*color, 255), thickness)


def _blend_with_solid_color(texture: NDArray[np.float32], rng: Generator) -> NDArray[np.float32]:
    return rng.uniform(0, 0.2) * texture + 0.9 * rng.beta(0.6, 0.6, 3).astype(np.float32)


def synthesize_matte_sample(
    images: Sequence[TrainingImage], side: int, rng: Generator, warp_pixels: float
) -> MatteSample:
    silhouette = _generate_silhouette(_SUPERSAMPLING_FACTOR * side, rng)
    texture = sample_texture(images, side, rng, prefer_subject=True)
    if rng.random() < 0.3:
        texture = _apply_blur(texture, rng.uniform(1, 5))
    if rng.random() < 0.08:  # a painted surface
        texture = _blend_with_solid_color(texture, rng)
    # A curved surface is darker or lighter near its silhouette.
    coverage = resize_array(silhouette.astype(np.float32), (side, side))
    edge_weight = (1 - _apply_blur(coverage, rng.uniform(1.5, 6))).clip(0, 0.5)
    texture = texture * np.exp(rng.normal(-0.1, 0.35) * 2 * edge_weight)[..., None]
    rgba = cv2.cvtColor(
        resize_array(convert_to_uint8(texture), get_array_size(silhouette)), cv2.COLOR_RGB2RGBA
    )
    rgba[..., 3] = silhouette * 255
    if rng.random() < 0.6:
        _draw_hair_strands(rgba, silhouette, rng)
    rgba = cv2.bitwise_and(rgba, rgba, mask=rgba[..., 3].copy())
    is_defocused = rng.random() < 0.25
    blur_sigma = np.exp(rng.uniform(0, 1.8)) if is_defocused else rng.uniform(0.3, 0.9)
    premultiplied = _apply_blur(convert_to_float32(resize_array(rgba, (side, side))), blur_sigma)
    alpha = premultiplied[..., 3].clip(0, 1)
    foreground = premultiplied[..., :3] / np.maximum(alpha, 1e-3)[..., None]

    background = sample_texture(images, side, rng)
    if rng.random() < 0.5:
        background = _apply_blur(background, rng.uniform(0.5, 4))
    if rng.random() < 0.12:  # a studio backdrop
        background = _blend_with_solid_color(background, rng)
    elif rng.random() < 0.25:  # low contrast with the foreground
        mean_difference = texture.mean((0, 1)) - background.mean((0, 1))
        background = background + mean_difference * rng.uniform(0.3, 0.9)
    grain = rng.standard_normal(background.shape, np.float32) * 0.012 * rng.random() ** 2
    image = convert_to_uint8(premultiplied[..., :3] + (1 - alpha[..., None]) * background + grain)
    if rng.random() < 0.3:
        jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 98))]
        image = cv2.imdecode(cv2.imencode(".jpg", image, jpeg_options)[1], cv2.IMREAD_COLOR)
    return MatteSample(image, foreground + grain, alpha, perturb_mask(alpha, warp_pixels, rng))


def crop_annotated_edge(
    images: Sequence[TrainingImage], side: int, rng: Generator, warp_pixels: float
) -> MatteSample:
    """Crop around a real mask's edge, which has no ground-truth foreground colors or soft alpha."""
    image = images[int(rng.integers(len(images)))]
    edge_points = np.argwhere(compute_edge_band(image.regions[0], 1))
    y, x = edge_points[rng.integers(len(edge_points))] + rng.uniform(-8, 8, 2)
    crop_size = (int(side * rng.uniform(0.5, 1.2)),) * 2
    pixels, alpha = (
        resize_array(cv2.getRectSubPix(array, crop_size, (x, y)), (side, side))
        for array in (image.pixels, image.regions[0].astype(np.float32))
    )
    mask = perturb_mask(alpha, 1 + warp_pixels, rng)
    return MatteSample(pixels, convert_to_float32(pixels), alpha, mask)
