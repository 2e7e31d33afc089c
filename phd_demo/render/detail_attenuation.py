"""Attenuation of the subject's high frequencies."""

from dataclasses import replace

import cv2

from phd_demo.imaging.layers import Layer

_LOW_PASS_SIGMA_FRACTION = 1 / 200  # of the subject's longer side


def attenuate_detail(subject: Layer, detail: float) -> Layer:
    """`detail` is the gain of the high frequencies, in [0, 1]."""
    if detail == 1:
        return subject
    sigma = max(1.0, _LOW_PASS_SIGMA_FRACTION * max(subject.box.size))
    blurred = cv2.GaussianBlur(subject.colors, (0, 0), sigma)
    return replace(subject, colors=cv2.addWeighted(subject.colors, detail, blurred, 1 - detail, 0))
