"""The original SAM (ViT-B), through segment-anything."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.torch import load_file
from segment_anything import SamPredictor, sam_model_registry

from phd_demo.imaging.arrays import RGB
from phd_demo.runtime.hub_models import SAM
from phd_demo.subject.segmentation.protocol import SaliencyModel, SegmentationPrompt
from phd_demo.subject.segmentation.sam_embedding_cache import (
    MaskCandidate,
    MaskDecoder,
    SamEmbeddingCache,
    convert_prompt_points,
)
from phd_demo.subject.segmentation.sam_mask_selection import SamMaskSelector

# Meta's weights are on the Hub as safetensors, under transformers' keys. Applied in order.
_STATE_DICT_KEY_REPLACEMENTS = {
    r"^vision_encoder\.layers": "image_encoder.blocks",
    r"^vision_encoder": "image_encoder",
    r"patch_embed\.projection": "patch_embed.proj",
    r"\.point_embed\.": ".point_embeddings.",
    r"^shared_image_embedding.*": "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
    r"(mlps\.\d|iou_prediction_head)\.layers\.0": r"\1.layers.1",
    r"proj_in": "layers.0",
    r"proj_out": "layers.2",
    r"mask_embed\.conv3": "mask_downscaling.6",
    r"mask_embed\.conv2": "mask_downscaling.3",
    r"mask_embed\.conv1": "mask_downscaling.0",
    r"mask_embed\.layer_norm1": "mask_downscaling.1",
    r"mask_embed\.layer_norm2": "mask_downscaling.4",
    r"upscale_conv1": "output_upscaling.0",
    r"upscale_layer_norm": "output_upscaling.1",
    r"upscale_conv2": "output_upscaling.3",
    r"neck\.conv1": "neck.0",
    r"neck\.layer_norm1": "neck.1",
    r"neck\.conv2": "neck.2",
    r"neck\.layer_norm2": "neck.3",
    r"layer_norm": "norm",
}


def _load_sam_model(directory: Path) -> Any:
    state_dict = {}
    for key, tensor in load_file(directory / "model.safetensors").items():
        for pattern, replacement in _STATE_DICT_KEY_REPLACEMENTS.items():
            key = re.sub(pattern, replacement, key)
        state_dict[key] = tensor
    model = sam_model_registry["vit_b"]()
    model.load_state_dict(state_dict)
    return model


class SamSegmenter:
    def __init__(self, get_saliency_model: Callable[[], SaliencyModel]) -> None:
        source = SAM.resolve_revision()
        self._model, self._weights = source.load_with(_load_sam_model), source.identifier
        self._get_saliency_model = get_saliency_model

    def encode_image(self, image: RGB) -> SamMaskSelector:
        # The encoder is too slow to run again on a zoomed window.
        embeddings = SamEmbeddingCache(image, self._create_decoder, allows_zoom=False)
        return SamMaskSelector(embeddings, self._weights, self._get_saliency_model)

    def _create_decoder(self, image: RGB) -> MaskDecoder:
        predictor = SamPredictor(self._model)  # stores the embedding, so it cannot be shared
        predictor.set_image(image)
        return partial(_decode_masks, predictor)


def _decode_masks(predictor: Any, prompt: SegmentationPrompt) -> list[MaskCandidate]:
    size = predictor.original_size[::-1]
    # This SAM pads the image to a square, so it fills only the top left of the logit grid.
    row_count, column_count = (max(1, round(side / 4)) for side in predictor.input_size)
    has_points = bool(prompt.include + prompt.exclude)
    points, labels = convert_prompt_points(prompt, size) if has_points else (None, None)
    box = np.multiply(prompt.box, size * 2) if prompt.box else None
    _, predicted_ious, logits = predictor.predict(points, labels, box)
    return list(map(MaskCandidate, logits[:, :row_count, :column_count], predicted_ious))
