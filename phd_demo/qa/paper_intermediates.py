"""The intermediate images of the two papers' methods, computed on a result's inputs."""

import numpy as np

from phd_demo.composition import SelectionSettings
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box
from phd_demo.pipeline import Pipeline
from phd_demo.qa.crops import LabeledImage, compute_edit_window, overlay_mask, render_crop
from phd_demo.qa.inspection import (
    LINE_MASK_COLOR,
    render_cutout_on_gray,
    render_highlighted_subject,
)
from phd_demo.result import CompositeResult
from phd_demo.subject.seam_repair.line_mask import (
    compute_line_radius,
    compute_max_scan_length,
    find_uncertain_pixels,
    smooth_line_mask,
)


def render_phd_steps(result: CompositeResult) -> list[LabeledImage]:
    assert result.cutout is not None
    window = compute_edit_window(result)
    pasted_crop = render_crop(result, window, [result.pasted_layer])
    subject_mask = result.pasted_layer.crop_alpha(window) > 0.5
    area_box = Box(*result.request.settings["box"] or result.pasted_layer.box) & window
    area_mask = np.zeros_like(subject_mask)
    area_box.relative_to(window).crop(area_mask)[:] = 1
    control_image = overlay_mask(pasted_crop, area_mask & ~subject_mask, (0, 0, 0))
    subject_image = result.request.images["subject"]
    return [
        LabeledImage("1. Cut out", render_highlighted_subject(subject_image, result.cutout)),
        LabeledImage("2. The subject", render_cutout_on_gray(result.cutout)),
        LabeledImage("3. Paste", control_image, "the module's hint"),
        LabeledImage("4. Inpaint and harmonize", render_crop(result, window), result.engine),
    ]


def render_line_mask_steps(
    pipeline: Pipeline, result: CompositeResult, threshold: int
) -> list[LabeledImage]:
    """`threshold` is the color difference, in 8-bit levels, that counts as an edge."""
    image, mask_image = result.request.images["subject"], result.request.images.get("subject_mask")
    selection = {name: result.request.settings[name] for name in SelectionSettings.model_fields}
    cutout = pipeline.cutout(image, subject_mask=mask_image, matting=False, **selection)
    scan_length = compute_max_scan_length(image.size[1])
    window = cutout.box.pad(3 * scan_length) & image.bounds
    pixels, foreground = window.crop(image.pixels), np.zeros(window.size[::-1], bool)
    cutout.box.relative_to(window).crop(foreground)[:] = cutout.opacity > 127
    uncertain_mask = find_uncertain_pixels(pixels, foreground, scan_length, threshold)
    line_mask = smooth_line_mask(uncertain_mask, compute_line_radius(scan_length))
    preview = DecodedImage(pixels, None, image.profile).render_srgb_preview(max(window.size))
    uncertain_overlay = overlay_mask(preview, uncertain_mask, LINE_MASK_COLOR)
    line_overlay = overlay_mask(preview, line_mask, LINE_MASK_COLOR)
    return [
        LabeledImage("1. A hard cut", overlay_mask(preview, ~foreground, (200, 200, 200))),
        LabeledImage("2. Doubtful pixels", uncertain_overlay, f"{uncertain_mask.sum():,}"),
        LabeledImage("3. The line mask", line_overlay, f"{line_mask.sum():,} px"),
    ]
