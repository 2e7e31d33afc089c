"""An edit is a stack of cropped layers, so its cost is independent of the scene's size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    Opacity,
    alpha_blend,
    convert_to_float32,
    convert_to_uint8,
    limit_size,
    resize_array,
)
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box


@dataclass(frozen=True, eq=False)
class Layer:
    """Straight (not premultiplied) colors and alpha of the size of `box`, a box in the scene."""

    box: Box
    colors: RGB
    alpha: Alpha
    # If set, `alpha` interpolates the scene's color and opacity toward the layer's, in place of
    # "over" compositing.
    opacity: Opacity | None = None

    @classmethod
    def from_region(cls, box: Box, mask: Mask | None = None) -> "Layer":
        """Return a black layer whose alpha is `mask`, or 1 throughout `box`."""
        shape = box.height, box.width
        alpha = np.broadcast_to(np.float32(1), shape) if mask is None else mask.astype(np.float32)
        return cls(box, np.broadcast_to(np.uint8(0), (*shape, 3)), alpha)

    def crop_to(self, window: Box) -> "Layer":
        """Return the intersection with `window`, which must overlap this layer."""
        box = self.box & window
        local_box = box.relative_to(self.box)
        opacity = None if self.opacity is None else local_box.crop(self.opacity)
        return Layer(box, local_box.crop(self.colors), local_box.crop(self.alpha), opacity)

    def crop_alpha(self, window: Box) -> Alpha:
        """Return the alpha in `window`, zero-padded outside this layer."""
        alpha = np.zeros((window.height, window.width), np.float32)
        if not (self.box & window).is_empty:
            cropped = self.crop_to(window)
            cropped.box.relative_to(window).crop(alpha)[:] = cropped.alpha
        return alpha

    def subtract_occluder(self, occluder: "Layer") -> "Layer":
        if (self.box & occluder.box).is_empty:
            return self
        return replace(self, alpha=self.alpha * (1 - occluder.crop_alpha(self.box)))


def compute_layer_bounds(layers: Sequence[Layer]) -> Box:
    return reduce(Box.__or__, (layer.box for layer in layers))


def flatten_layers(
    scene: DecodedImage, layers: Sequence[Layer], window: Box | None = None
) -> DecodedImage:
    """Composite `layers`, bottom first, over `scene`, and return the crop at `window`."""
    window = window or scene.bounds
    pixels = window.crop(scene.pixels).copy()
    opacity = None if scene.opacity is None else window.crop(scene.opacity).copy()
    for layer in (layer.crop_to(window) for layer in layers if not (layer.box & window).is_empty):
        box, alpha = layer.box.relative_to(window), layer.alpha
        if opacity is not None and layer.opacity is not None:
            box.crop(opacity)[:] = alpha_blend(layer.opacity, box.crop(opacity), alpha)
        elif opacity is not None:
            combined_alpha = alpha + convert_to_float32(box.crop(opacity)) * (1 - alpha)
            box.crop(opacity)[:] = convert_to_uint8(combined_alpha)
            alpha = np.divide(alpha, np.maximum(combined_alpha, 1e-6), dtype=np.float32)
        box.crop(pixels)[:] = alpha_blend(layer.colors, box.crop(pixels), alpha)
    return DecodedImage(pixels, opacity, scene.profile)


def render_preview(scene: DecodedImage, layers: Sequence[Layer], max_side: int) -> RGB:
    """Return the downscaled sRGB composite. Only the layers' bounds are flattened at full size."""
    factor = min(math.ceil(max(scene.size) / max_side), *scene.size)
    downsampled = scene.downsample(factor)
    preview = downsampled.render_srgb_preview(max(downsampled.size)).copy()
    window = compute_layer_bounds(layers).scale(1 / factor, 1 / factor) if layers else None
    if window and not (window := downsampled.bounds & window).is_empty:
        composite = flatten_layers(scene, layers, window.scale(factor, factor)).downsample(factor)
        window.crop(preview)[:] = composite.render_srgb_preview(max(window.size))
    return resize_array(preview, limit_size(downsampled.size, max_side))


def render_square_crop(
    scene: DecodedImage, layer: Layer, window: Box, side: int
) -> tuple[RGB, Alpha]:
    """Return the composite and the layer's alpha in `window`, resized to `side` x `side`."""
    composite, size = flatten_layers(scene, [layer], window).pixels, (side, side)
    return resize_array(composite, size), resize_array(layer.crop_alpha(window), size)
