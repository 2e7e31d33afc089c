"""Unmodified library implementations, as baselines for quality and speed."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import Sam2ImageProcessor, Sam2Model, Sam2Processor

from phd_demo.imaging.arrays import (
    RGB,
    Mask,
    compute_edge_band,
    convert_to_float32,
    convert_to_uint8,
)
from phd_demo.imaging.geometry import Box
from phd_demo.runtime.hub_models import SAM2


class BaselineSam:
    """SAM 2.1, called as in the documentation of transformers."""

    def __init__(self) -> None:
        self._model = SAM2.load_pretrained(Sam2Model)
        self._processor = Sam2Processor(Sam2ImageProcessor())

    @torch.inference_mode()
    def encode_image(self, image: Image.Image) -> list[Tensor]:
        inputs = self._processor(image, return_tensors="pt")
        return self._model.get_image_embeddings(inputs.pixel_values)

    @torch.inference_mode()
    def predict_mask(self, image: Image.Image, box: Box) -> Mask:
        inputs = self._processor(image, input_boxes=[[list(box)]], return_tensors="pt")
        outputs = self._model(**inputs)
        masks = self._processor.post_process_masks(outputs.pred_masks, inputs.original_sizes)
        return masks[0][0, outputs.iou_scores.argmax()].numpy()


def alpha_composite(image: RGB, alpha: NDArray[np.floating], scene: RGB) -> RGB:
    """Estimate the foreground colors of `image`, and composite them over `scene`."""
    from pymatting import estimate_foreground_ml  # its first import compiles for a minute

    foreground = estimate_foreground_ml(image / 255, alpha.astype(np.float64))
    return convert_to_uint8(
        alpha[..., None] * foreground + (1 - alpha[..., None]) * convert_to_float32(scene)
    )


def composite_with_pymatting(image: RGB, mask: Mask, scene: RGB, band_radius: int) -> RGB:
    """Run closed-form matting within `band_radius` pixels of the mask's edge, then composite."""
    from pymatting import estimate_alpha_cf

    trimap = np.where(compute_edge_band(mask, band_radius), 0.5, mask)
    return alpha_composite(image, estimate_alpha_cf(image / 255, trimap), scene)
