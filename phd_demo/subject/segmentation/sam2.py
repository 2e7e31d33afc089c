"""SAM 2.1, through transformers, at a lower input resolution than it was trained on."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from transformers import Sam2Config, Sam2Model

from phd_demo.imaging.arrays import RGB
from phd_demo.runtime.hub_models import SAM2, silence_transformers_logging
from phd_demo.subject.segmentation.preprocessing import preprocess_image
from phd_demo.subject.segmentation.protocol import SaliencyModel, SegmentationPrompt
from phd_demo.subject.segmentation.sam_embedding_cache import (
    MaskCandidate,
    MaskDecoder,
    SamEmbeddingCache,
    convert_prompt_points,
)
from phd_demo.subject.segmentation.sam_mask_selection import SamMaskSelector

_INPUT_SIDE_PIXELS = 672  # the encoder's attention windows tile this without padding
_SINGLE_MASK_IOU_BONUS = 0.1  # added to the predicted IoU of the single-mask output


class Sam2Segmenter:
    def __init__(self, get_saliency_model: Callable[[], SaliencyModel]) -> None:
        silence_transformers_logging()
        source = SAM2.resolve_revision()
        config = source.load_with(Sam2Config.from_pretrained)
        config.prompt_encoder_config.image_size = _INPUT_SIDE_PIXELS
        feature_sizes = [[_INPUT_SIDE_PIXELS // stride] * 2 for stride in (4, 8, 16)]
        config.vision_config.backbone_feature_sizes = feature_sizes
        self._model = source.load_pretrained(Sam2Model, config=config)
        self._weights, self._get_saliency_model = source.identifier, get_saliency_model

    def encode_image(self, image: RGB) -> SamMaskSelector:
        embeddings = SamEmbeddingCache(image, self._create_decoder)
        return SamMaskSelector(embeddings, self._weights, self._get_saliency_model)

    @torch.inference_mode()
    def _create_decoder(self, image: RGB) -> MaskDecoder:
        embeddings = self._model.get_image_embeddings(preprocess_image(image, _INPUT_SIDE_PIXELS))
        return partial(self._decode_masks, embeddings)

    @torch.inference_mode()
    def _decode_masks(
        self, embeddings: list[Tensor], prompt: SegmentationPrompt
    ) -> list[MaskCandidate]:
        inputs = {}
        points, labels = convert_prompt_points(prompt, (_INPUT_SIDE_PIXELS, _INPUT_SIDE_PIXELS))
        if len(points):
            inputs["input_points"] = torch.from_numpy(points)[None, None]
            inputs["input_labels"] = torch.from_numpy(labels)[None, None]
        if prompt.box:
            inputs["input_boxes"] = torch.tensor([[prompt.box]]) * _INPUT_SIDE_PIXELS
        candidates: list[MaskCandidate] = []
        # A box is seldom ambiguous, and SAM has a single-mask output for such prompts.
        for is_multimask in (False, True) if prompt.box else (True,):
            output = self._model(
                **inputs, image_embeddings=embeddings, multimask_output=is_multimask
            )
            scores = output.iou_scores[0, 0] + (0 if is_multimask else _SINGLE_MASK_IOU_BONUS)
            candidates += map(MaskCandidate, output.pred_masks[0, 0].numpy(), scores.tolist())
        return candidates
