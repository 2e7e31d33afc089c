"""The metrics that need a model: DINOv2 likeness, CLIP_I, CLIP_T and FID."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics.image.fid import FrechetInceptionDistance
from transformers import CLIPModel, CLIPProcessor, Dinov2Model

from phd_demo.errors import ModelError
from phd_demo.imaging.arrays import RGB
from phd_demo.runtime.hub_models import (
    DINOV2,
    resolve_source_revision,
    silence_transformers_logging,
)
from phd_demo.subject.segmentation.preprocessing import preprocess_image

MIN_FID_SAMPLE_COUNT = 2000  # with fewer, the covariances are mostly noise


class MetricUnavailableError(Exception):
    """The message is the reason, which is stored in evaluation.json."""


def compute_cosine_score(first: Tensor, second: Tensor) -> float:
    """Return 100 times the cosine similarity of two 1-D vectors, as the papers report it."""
    return 100 * float(F.cosine_similarity(first, second, dim=0))


class FeatureExtractors:
    """Loads each model once, on first use. If that fails, calls raise MetricUnavailableError."""

    def __init__(self, clip_source: str) -> None:
        self._clip_source = clip_source

    @cached_property
    def _get_dino(self) -> Callable[[], Any]:
        return _try_load_model(lambda: DINOV2.load_pretrained(Dinov2Model), DINOV2.repository)

    @cached_property
    def _get_clip(self) -> Callable[[], Any]:
        silence_transformers_logging()
        source = self._clip_source

        def load_clip() -> tuple[Any, Any]:
            revision = resolve_source_revision("CLIP", source, "config.json")
            return (
                CLIPModel.from_pretrained(source, revision=revision),
                CLIPProcessor.from_pretrained(source, revision=revision),
            )

        return _try_load_model(load_clip, source)

    @torch.inference_mode()
    def extract_dino_features(self, image: RGB) -> Tensor:
        return self._get_dino()(preprocess_image(image, 224)).pooler_output[0]

    @torch.inference_mode()
    def extract_clip_image_features(self, image: RGB) -> Tensor:
        model, processor = self._get_clip()
        inputs = processor(images=Image.fromarray(image), return_tensors="pt")
        return model.get_image_features(**inputs).pooler_output[0]

    @torch.inference_mode()
    def extract_clip_text_features(self, text: str) -> Tensor:
        model, processor = self._get_clip()
        inputs = processor(text=text, truncation=True, return_tensors="pt")
        return model.get_text_features(**inputs).pooler_output[0]


def _try_load_model(load_model: Callable[[], Any], source: str) -> Callable[[], Any]:
    """Call `load_model` now. Return a getter that raises MetricUnavailableError if that failed."""
    try:
        model = load_model()
    except (OSError, ValueError, ModelError):
        model = None

    def get_model() -> Any:
        if model is None:
            raise MetricUnavailableError(f"{source} could not be loaded")
        return model

    return get_model


def compute_fid(generated_features: Sequence[Tensor], real_features: Sequence[Tensor]) -> float:
    """Return the Fréchet distance between two sets of 1-D feature vectors."""
    sample_count = min(len(generated_features), len(real_features))
    if sample_count < MIN_FID_SAMPLE_COUNT:
        raise MetricUnavailableError(
            f"{sample_count} pictures are too few; it needs {MIN_FID_SAMPLE_COUNT}"
        )
    identity_extractor: Any = nn.Identity()
    identity_extractor.num_features = len(generated_features[0])
    metric = FrechetInceptionDistance(identity_extractor)
    for features, is_real in ((generated_features, False), (real_features, True)):
        metric.update(torch.stack(list(features)), real=is_real)
    return float(metric.compute())
