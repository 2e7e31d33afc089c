"""Downsampling the edited region to the model's resolution, and upsampling the model's output."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.engines.protocol import HarmonizationInput
from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    Size,
    convert_to_float32,
    convert_to_uint8,
    dilate_mask,
    resize_array,
)
from phd_demo.imaging.color_management import IccProfile, convert_array_profile
from phd_demo.imaging.geometry import Box
from phd_demo.imaging.layers import Layer, compute_layer_bounds, flatten_layers

_WINDOW_SIDE_RATIO = 1.35  # to the side of the edited region
_MAX_SIDE_RATIO = 1.5  # to the native resolution; beyond it, SD duplicates objects
_SEAM_RADIUS_FRACTION = 1 / 85  # of the model input's side
_DETAIL_SIGMA_FRACTION = 1 / 100  # of that side; the subject keeps its higher frequencies
_SUBJECT_STRENGTH, _SEAM_STRENGTH = 0.3, 0.7
_MIN_DRIFT_SAMPLE_PIXELS = 64


@dataclass(frozen=True, eq=False)
class CropWindow:
    box: Box  # in pixels of the scene
    full_size_image: RGB  # the composite inside `box`
    full_size_subject_alpha: Alpha
    profile: IccProfile  # of `full_size_image`
    # The remaining fields are at the model's resolution.
    image: RGB  # in sRGB
    subject_alpha: Alpha
    shadow_alpha: Alpha
    area_mask: Mask  # the editing area

    @classmethod
    def from_input(
        cls,
        inputs: HarmonizationInput,
        layers: tuple[Layer, ...],
        native_side: int,
        size_multiple: int,
    ) -> "CropWindow":
        edit_box = compute_layer_bounds([inputs.subject, *filter(None, [inputs.area])])
        if inputs.shadow:  # clipped, so that a long shadow does not lower the subject's resolution
            edit_box |= inputs.shadow.box & edit_box.pad(max(edit_box.size) / 4)
        box = edit_box.expand_to_square(_WINDOW_SIDE_RATIO, inputs.scene.bounds)
        size = _compute_model_input_size(box.size, native_side, size_multiple)

        def resize_alpha(layer: Layer | None) -> Alpha:
            if not layer:
                return np.zeros(size[::-1], np.float32)
            return resize_array(layer.crop_alpha(box), size)

        composite, profile = flatten_layers(inputs.scene, layers, box).pixels, inputs.scene.profile
        subject_alpha = resize_alpha(inputs.subject)
        area_mask = resize_alpha(inputs.area) > 0.5
        # The area is larger than the subject, so that the model can adjust its contour.
        area_mask |= dilate_mask(subject_alpha > 0, 2 * _SEAM_RADIUS_FRACTION * native_side)
        return cls(
            box,
            full_size_image=composite,
            full_size_subject_alpha=inputs.subject.crop_alpha(box),
            profile=profile,
            image=convert_array_profile(resize_array(composite, size), profile, None),
            subject_alpha=subject_alpha,
            shadow_alpha=resize_alpha(inputs.shadow),
            area_mask=area_mask,
        )

    @property
    def mean_side(self) -> float:
        """The geometric mean of the width and height of `image`, in pixels."""
        return float(np.sqrt(self.subject_alpha.size))

    def compute_zero_shot_strengths(self, repaints_area: bool) -> Alpha:
        """Return HxW denoising strengths: low on the subject, higher on its seam and shadow."""
        radius = _SEAM_RADIUS_FRACTION * self.mean_side
        interior = ~dilate_mask(self.subject_alpha < 0.5, radius / 2)
        if repaints_area:
            surround, surround_strength = self.area_mask, 1.0
        else:
            surround = dilate_mask(self.subject_alpha > 0, radius) | (self.shadow_alpha > 0.15)
            surround_strength = _SEAM_STRENGTH
        strengths = np.where(interior, _SUBJECT_STRENGTH, surround * surround_strength)
        return cv2.blur(strengths.astype(np.float32), (int(radius) | 1,) * 2).round(3)

    def upsample_to_layer(self, generated: RGB, edit_mask: Mask, detail: float) -> Layer:
        """Return a full-size layer whose alpha is 0 outside `edit_mask`, and ramps up inside it.

        `generated` and `edit_mask` have the size of `image`. `detail`, in [0, 1], is the fraction
        of the subject's high frequencies to keep.
        """
        before = convert_to_float32(convert_array_profile(self.image, None, self.profile))
        after = convert_to_float32(convert_array_profile(generated, None, self.profile))
        unedited_mask = ~dilate_mask(edit_mask, 2 * _SEAM_RADIUS_FRACTION * self.mean_side)
        after = _correct_color_drift(after, before, unedited_mask)
        change, size = after - before, self.box.size

        # On the background, restore the high frequencies wherever the model kept the content.
        similarity = np.exp(-cv2.GaussianBlur((change**2).sum(2), (0, 0), 1) / 0.02)
        high_pass = convert_to_float32(self.full_size_image) - resize_array(before, size)
        high_pass_weight = resize_array(similarity, size)
        high_pass_weight = high_pass_weight * (1 - (1 - detail) * self.full_size_subject_alpha)
        colors = resize_array(after, size) + high_pass * high_pass_weight[..., None]
        # On the subject, apply only the low frequencies of the change.
        sigma = max(1.0, _DETAIL_SIGMA_FRACTION * self.mean_side)
        weight = self.subject_alpha[..., None] ** 2 + 1e-4
        low_pass_change = cv2.GaussianBlur(change * weight, (0, 0), sigma)
        low_pass_change /= cv2.GaussianBlur(weight, (0, 0), sigma)[..., None]
        relit = convert_to_float32(self.full_size_image) + resize_array(low_pass_change, size)
        colors += (relit - colors) * (detail * self.full_size_subject_alpha)[..., None]

        feather_width = max(1.0, _SEAM_RADIUS_FRACTION * self.mean_side)
        edge_distance = cv2.distanceTransform(edit_mask.view(np.uint8), cv2.DIST_L2, 3)
        alpha = resize_array(np.minimum(edge_distance / feather_width, 1), size)
        return Layer(self.box, convert_to_uint8(colors), alpha)


def _compute_model_input_size(window_size: Size, native_side: int, size_multiple: int) -> Size:
    """Keep the aspect ratio, at an area of about `native_side` squared."""
    area_scale = native_side / np.sqrt(window_size[0] * window_size[1])
    scale = min(area_scale, _MAX_SIDE_RATIO * native_side / max(window_size))
    width, height = (
        max(1, round(side * scale / size_multiple)) * size_multiple for side in window_size
    )
    return width, height


def _correct_color_drift(
    after: NDArray[np.float32], before: NDArray[np.float32], unedited_mask: Mask
) -> NDArray[np.float32]:
    """Undo the VAE's color shift, by matching mean and standard deviation on `unedited_mask`."""
    if unedited_mask.sum() < _MIN_DRIFT_SAMPLE_PIXELS:
        return after
    # Blurred, so that lost detail is not measured as lost contrast.
    actual, expected = (
        cv2.GaussianBlur(image, (0, 0), 2)[unedited_mask] for image in (after, before)
    )
    gain = ((expected.std(0) + 1e-3) / (actual.std(0) + 1e-3)).clip(0.8, 1.25)
    return (after - actual.mean(0)) * gain + expected.mean(0)
