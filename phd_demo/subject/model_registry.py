"""The segmentation, matting and seam models of one pipeline."""

import math
from typing import TYPE_CHECKING

from phd_demo.runtime.cache import ThreadSafeCache
from phd_demo.subject.segmentation.protocol import Segmenter
from phd_demo.subject.settings import SegmenterName

if TYPE_CHECKING:
    from phd_demo.subject.matting.inference import MattingPredictor
    from phd_demo.subject.seam_repair.inference import SeamRepairer
    from phd_demo.subject.segmentation.saliency import SaliencyPredictor


class SubjectModelRegistry:
    """Imports and loads each model once, on first use."""

    def __init__(self, segmenter_name: SegmenterName) -> None:
        self._segmenter_name = segmenter_name
        self._models = ThreadSafeCache(math.inf, ttl_seconds=math.inf)

    def get_segmenter(self) -> Segmenter:
        return self._models.get_or_create(Segmenter, self._create_segmenter)

    def get_matting_predictor(self) -> "MattingPredictor":
        from phd_demo.subject.matting.inference import MattingPredictor

        return self._models.get_or_create(MattingPredictor, MattingPredictor)

    def get_saliency_predictor(self) -> "SaliencyPredictor":
        from phd_demo.subject.segmentation.saliency import SaliencyPredictor

        return self._models.get_or_create(SaliencyPredictor, SaliencyPredictor)

    def get_seam_repairer(self) -> "SeamRepairer":
        from phd_demo.subject.seam_repair.inference import SeamRepairer

        return self._models.get_or_create(SeamRepairer, SeamRepairer)

    def preload_models(self) -> None:
        """Load the models that a cutout with default settings uses."""
        self.get_segmenter()
        if self._segmenter_name != "u2net":  # U²-Net predicts saliency itself
            self.get_saliency_predictor()
        self.get_matting_predictor()

    def _create_segmenter(self) -> Segmenter:
        match self._segmenter_name:
            case "u2net":
                from phd_demo.subject.segmentation.u2net import U2NetSegmenter

                return U2NetSegmenter()
            case "sam":
                from phd_demo.subject.segmentation.sam import SamSegmenter

                return SamSegmenter(self.get_saliency_predictor)
            case "sam2":
                from phd_demo.subject.segmentation.sam2 import Sam2Segmenter

                return Sam2Segmenter(self.get_saliency_predictor)
