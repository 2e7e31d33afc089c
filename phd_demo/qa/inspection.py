"""The intermediate image of each stage of a result."""

from collections.abc import Iterator

import numpy as np

from phd_demo.imaging.arrays import (
    RGB,
    alpha_blend,
    get_array_size,
    limit_size,
    resize_array,
)
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer, render_preview
from phd_demo.qa.crops import (
    LabeledImage,
    compute_edit_window,
    overlay_mask,
    render_crop,
    render_difference_heatmap,
)
from phd_demo.result import CompositeResult
from phd_demo.runtime.progress import Stage
from phd_demo.subject.cutout import Cutout

_THUMBNAIL_SIZE_PIXELS = 420
LINE_MASK_COLOR = 255, 64, 160


def render_inspection_crops(result: CompositeResult, window: Box) -> list[LabeledImage]:
    before, after = render_crop(result, window, [result.pasted_layer]), render_crop(result, window)
    return [
        LabeledImage("Plain paste", before),
        LabeledImage("Result", after),
        LabeledImage("What changed", render_difference_heatmap(before, after), "yellow is most"),
    ]


def render_stage_previews(result: CompositeResult) -> list[LabeledImage]:
    """Return a thumbnail and a duration for each stage. A cached cutout keeps its durations."""
    return [
        LabeledImage(
            stage,
            resize_array(pixels, limit_size(get_array_size(pixels), _THUMBNAIL_SIZE_PIXELS)),
            _format_duration(result.seconds.get(stage)),
        )
        for stage, pixels in _render_stage_images(result)
    ]


def _format_duration(seconds: float | None) -> str:
    return "not needed" if seconds is None else f"{1000 * seconds:.0f} ms"


def _render_stage_images(result: CompositeResult) -> Iterator[tuple[Stage, RGB]]:
    window, cutout = compute_edit_window(result), result.cutout

    def render_layers(*layers: Layer | None) -> RGB:
        return render_crop(result, window, [*filter(None, [result.inpainting_layer, *layers])])

    yield Stage.READ, render_preview(result.scene, [], _THUMBNAIL_SIZE_PIXELS)
    if cutout:
        yield Stage.SEGMENT, render_highlighted_subject(result.request.images["subject"], cutout)
        yield Stage.MATTE, np.dstack([cutout.opacity] * 3)
    if result.line_mask_layer:
        line_mask = result.line_mask_layer.crop_alpha(window) > 0.3
        pasted_crop = render_layers(result.pasted_layer)
        yield Stage.LINE_MASK, overlay_mask(pasted_crop, line_mask, LINE_MASK_COLOR)
    if cutout and Stage.SEAM_REPAIR in result.seconds:
        yield Stage.SEAM_REPAIR, render_cutout_on_gray(cutout)
    if result.inpainting_layer:
        yield Stage.ERASE, render_layers()
    if cutout:
        yield Stage.PLACE, render_layers(result.pasted_layer)
    if Stage.SHADOW in result.seconds:
        yield Stage.SHADOW, render_layers(result.shadow_layer, result.pasted_layer)
    yield Stage.HARMONIZE, render_crop(result, window)


def render_cutout_on_gray(cutout: Cutout) -> RGB:
    return DecodedImage(cutout.colors, cutout.opacity, cutout.profile).render_srgb_preview()


def render_highlighted_subject(image: DecodedImage, cutout: Cutout) -> RGB:
    """Return a thumbnail of `image` with the background dimmed."""
    black = DecodedImage(np.broadcast_to(np.uint8(0), image.pixels.shape), None, image.profile)
    thumbnail = render_preview(image, [], _THUMBNAIL_SIZE_PIXELS)
    subject_on_black = render_preview(black, [cutout.to_layer()], _THUMBNAIL_SIZE_PIXELS)
    return alpha_blend(thumbnail, subject_on_black, np.full(thumbnail.shape[:2], 0.35, np.float32))
