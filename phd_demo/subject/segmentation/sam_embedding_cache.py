"""SAM's embeddings of one image. Its input is small, so a window around the subject is encoded."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from phd_demo.imaging.arrays import RGB, get_array_size
from phd_demo.imaging.geometry import Box
from phd_demo.runtime.cache import ThreadSafeCache
from phd_demo.runtime.progress import report_progress
from phd_demo.subject.segmentation.protocol import NormalizedPoint, SegmentationPrompt

type Logits = NDArray[np.float32]  # HxW, positive on the foreground

GRID_SIZE = 512, 512  # spans the whole image; masks, logits and windows use its coordinates
FULL_GRID_BOX = Box.from_size(GRID_SIZE)
BACKGROUND_LOGIT = -20
_WINDOW_MARGIN_FRACTION = 0.1  # of the subject's mean side
_WINDOW_ALIGNMENT_CELLS = 16  # so that similar prompts share an embedding
_MAX_ZOOM_AREA_FRACTION = 0.7  # of the image; a larger window is replaced by the whole grid
_MAX_CACHED_EMBEDDINGS = 3
_EMBEDDING_BYTES = 8 << 20


class MaskCandidate(NamedTuple):
    logits: Logits
    predicted_iou: float


# Bound to one embedding. Returns whole objects and parts, as logits that span the encoded window.
MaskDecoder = Callable[[SegmentationPrompt], list[MaskCandidate]]


class SamEmbeddingCache:
    """A window depends only on the current prompt, so results are independent of earlier ones."""

    def __init__(
        self, image: RGB, create_decoder: Callable[[RGB], MaskDecoder], allows_zoom: bool = True
    ) -> None:
        self.image, self._create_decoder, self._allows_zoom = image, create_decoder, allows_zoom
        self._decoders = ThreadSafeCache(_MAX_CACHED_EMBEDDINGS)
        self._predictions = ThreadSafeCache(4 * _MAX_CACHED_EMBEDDINGS)
        self.nbytes = image.nbytes + _MAX_CACHED_EMBEDDINGS * _EMBEDDING_BYTES

    def compute_zoom_window(self, subject_box: Box) -> Box:
        margin = _WINDOW_MARGIN_FRACTION * (subject_box.width + subject_box.height) / 2 + 4
        step = _WINDOW_ALIGNMENT_CELLS
        window = subject_box.pad(margin).scale(1 / step, 1 / step).scale(step, step) & FULL_GRID_BOX
        max_area = _MAX_ZOOM_AREA_FRACTION * GRID_SIZE[0] * GRID_SIZE[1]
        is_small = window.width * window.height < max_area
        return window if self._allows_zoom and is_small else FULL_GRID_BOX

    def predict_masks(self, prompt: SegmentationPrompt, window: Box) -> list[MaskCandidate]:
        """Return logits of GRID_SIZE. The window's embedding is cached for further prompts."""

        def decode_prompt() -> list[MaskCandidate]:
            decoder = self._decoders.get_or_create(window, lambda: self._encode_window(window))
            return decoder(_transform_prompt_to_window(prompt, window))

        candidates = []
        for window_logits, iou in self._predictions.get_or_create((prompt, window), decode_prompt):
            logits = np.full(GRID_SIZE, BACKGROUND_LOGIT, np.float32)
            resized = cv2.resize(window_logits, window.size, interpolation=cv2.INTER_CUBIC)
            window.crop(logits)[:] = resized
            candidates.append(MaskCandidate(logits, iou))
        return candidates

    def _encode_window(self, window: Box) -> MaskDecoder:
        report_progress("Looking at the subject's photo")
        width, height = get_array_size(self.image)
        pixel_window = window.scale(width / GRID_SIZE[0], height / GRID_SIZE[1])
        return self._create_decoder(pixel_window.crop(self.image))


def _transform_prompt_to_window(prompt: SegmentationPrompt, window: Box) -> SegmentationPrompt:
    """Normalize the coordinates to `window`, and drop the points outside it."""
    left, top, right, bottom = window.to_normalized(GRID_SIZE)

    def transform_point(x: float, y: float) -> NormalizedPoint:
        return (x - left) / (right - left), (y - top) / (bottom - top)

    def transform_points(points: tuple[NormalizedPoint, ...]) -> tuple[NormalizedPoint, ...]:
        return tuple(
            transform_point(x, y) for x, y in points if left <= x < right and top <= y < bottom
        )

    include, exclude = transform_points(prompt.include), transform_points(prompt.exclude)
    box = prompt.box and (*transform_point(*prompt.box[:2]), *transform_point(*prompt.box[2:]))
    return SegmentationPrompt(include, exclude, box)


def convert_prompt_points(
    prompt: SegmentationPrompt, input_size: tuple[float, float]
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Return Nx2 (x, y) pixels of SAM's input, and N labels: 1 includes and 0 excludes."""
    points = np.array(prompt.include + prompt.exclude, np.float32).reshape(-1, 2) * input_size
    labels = np.array([1] * len(prompt.include) + [0] * len(prompt.exclude))
    return points.astype(np.float32), labels
