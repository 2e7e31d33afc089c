"""Layers for the baseline blends, which recompute the composite's pixels around the subject."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from phd_demo.imaging.arrays import RGB, Mask
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.layers import Layer, flatten_layers
from phd_demo.render.blend_methods import BLEND_FUNCTIONS, BLEND_MARGIN_PIXELS


def create_blend_layer(
    method: str,
    scene: DecodedImage,
    lower_layers: Sequence[Layer],
    subject: Layer,
    source_layer: Layer,
) -> Layer:
    """Apply `BLEND_FUNCTIONS[method]`. `source_layer` is the subject's source image, posed."""
    window = subject.box.pad(BLEND_MARGIN_PIXELS) & scene.bounds
    background = flatten_layers(scene, lower_layers, window).pixels
    opaque_subject = replace(subject, alpha=(subject.alpha > 0).astype(np.float32))
    source = flatten_layers(scene, [*lower_layers, source_layer, opaque_subject], window).pixels
    mask = subject.crop_alpha(window) > 0.5
    blended = BLEND_FUNCTIONS[method](background, source, mask) if mask.any() else background
    return Layer(window, blended, (mask | (blended != background).any(2)).astype(np.float32))


def create_seam_inpainting_layer(
    inpaint_seam: Callable[[RGB, Mask, Mask], RGB],
    scene: DecodedImage,
    layers: Sequence[Layer],
    line_mask_layer: Layer,
) -> Layer:
    """Inpaint the line mask without reading its pixels. The last of `layers` is the subject."""
    window = line_mask_layer.box.pad(BLEND_MARGIN_PIXELS) & scene.bounds
    line_mask = line_mask_layer.crop_alpha(window) > 0.5
    subject_mask = layers[-1].crop_alpha(window) > 0.5
    inpainted = inpaint_seam(flatten_layers(scene, layers, window).pixels, subject_mask, line_mask)
    return Layer(window, inpainted, line_mask.astype(np.float32))
