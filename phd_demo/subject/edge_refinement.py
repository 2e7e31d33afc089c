"""Building a cutout from an image and a coarse mask: matting, then seam repair."""

import numpy as np

from phd_demo.composition import EdgeSettings
from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Opacity,
    alpha_blend,
    convert_to_float32,
    convert_to_uint8,
    resize_array,
)
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.geometry import Box
from phd_demo.runtime.progress import Stage, track_stage
from phd_demo.subject.cutout import Cutout
from phd_demo.subject.matting.alpha_estimation import (
    MattePredictor,
    SeamRepairFunction,
    estimate_matte,
    repair_line_mask,
)
from phd_demo.subject.seam_repair.line_mask import compute_line_mask, compute_max_scan_length

_BAND_RADIUS_FRACTION = 1 / 80  # of the image's longer side: three cells of SAM's grid


def has_transparent_background(image: DecodedImage) -> bool:
    """Require over 1% of non-opaque pixels, which rules out rounded corners and stray pixels."""
    return image.opacity is not None and bool((image.opacity < 255).mean() > 0.01)


def has_soft_edges(image: DecodedImage) -> bool:
    return image.opacity is not None and bool(((image.opacity > 0) & (image.opacity < 255)).any())


def create_cutout_from_alpha(image: DecodedImage) -> Cutout:
    assert image.opacity is not None
    return _create_cutout(image, image.bounds, image.pixels, image.opacity)


def _create_cutout(
    image: DecodedImage, box: Box, colors: RGB, opacity: Opacity, line_cutout: Cutout | None = None
) -> Cutout:
    notes = image.describe_losses("subject")
    cutout = Cutout(
        box, colors, opacity, image.size, image.profile, line_cutout, dpi=image.dpi, notes=notes
    )
    return cutout.crop_to_content()


def binarize_mask(probability_map: Alpha, image: DecodedImage) -> Alpha:
    """Resize `probability_map` to `image.size` and threshold at 0.5. Return HxW in {0, 1}.

    An intermediate probability is the segmenter's uncertainty, and must not become transparency.
    """
    return (resize_array(probability_map, image.size) > 0.5).astype(np.float32)


def create_cutout_from_mask(
    image: DecodedImage,
    coarse_alpha: Alpha,
    settings: EdgeSettings,
    predict_matte: MattePredictor,
    repair_seam: SeamRepairFunction,
    keeps_line_mask: bool,
) -> Cutout:
    """The result has a `line_mask_cutout` if `settings.line_mask` or `keeps_line_mask` is set."""
    band_radius = _BAND_RADIUS_FRACTION * max(image.size)
    scan_length = compute_max_scan_length(image.size[1])
    margin = 2 * max(band_radius, scan_length) + 8
    window = Box.from_mask(coarse_alpha > 0).pad(margin) & image.bounds
    pixels = window.crop(image.pixels)
    colors, alpha = pixels, window.crop(coarse_alpha)
    if settings.matting:
        with track_stage(Stage.MATTE, "Refining the edges"):
            colors, alpha = estimate_matte(pixels, alpha, band_radius, predict_matte)
    line_cutout = None
    if settings.line_mask or keeps_line_mask:
        with track_stage(Stage.LINE_MASK, "Drawing the line mask"):
            line_mask = compute_line_mask(pixels, alpha > 0.5, scan_length)
        line_cutout = Cutout(window, pixels, line_mask * np.uint8(255), image.size, image.profile)
        if settings.line_mask and line_mask.any():
            with track_stage(Stage.SEAM_REPAIR, "Repairing the seam"):
                repaired_colors, repaired_alpha = repair_line_mask(
                    pixels, alpha, line_mask, band_radius, repair_seam
                )
            # After matting there are two estimates, and their mean is more robust than either.
            repair_weight = line_mask * np.float32(0.5 if settings.matting else 1)
            alpha = alpha + repair_weight * (repaired_alpha - alpha)
            color_weight = repair_weight * repaired_alpha / np.maximum(alpha, 1e-6)
            colors = alpha_blend(repaired_colors, colors, color_weight)
    if image.opacity is not None:
        alpha = np.minimum(alpha, convert_to_float32(window.crop(image.opacity)))
    return _create_cutout(image, window, colors, convert_to_uint8(alpha), line_cutout)
