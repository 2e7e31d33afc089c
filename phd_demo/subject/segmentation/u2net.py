"""U²-Net, through rembg. It takes no prompt, so points and boxes filter its components."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from rembg import new_session, remove

from phd_demo.errors import ModelError
from phd_demo.imaging.arrays import (
    RGB,
    Alpha,
    Mask,
    convert_to_float32,
    get_array_size,
    limit_size,
    resize_array,
)
from phd_demo.imaging.geometry import Box
from phd_demo.runtime.progress import report_progress
from phd_demo.subject.segmentation.protocol import (
    Segmentation,
    SegmentationPrompt,
    sample_grid,
    select_candidate,
)

_MAX_INPUT_SIDE_PIXELS = 1024


@dataclass(frozen=True, eq=False)
class _U2NetEncodedImage:
    probability_map: Alpha
    weights: str

    @property
    def nbytes(self) -> int:
        return self.probability_map.nbytes

    def estimate_coarse_mask(self) -> Alpha:
        return self.probability_map

    def list_candidate_masks(self, prompt: SegmentationPrompt) -> list[Mask]:
        return [self._select_components(prompt) > 0.5]

    def segment_subject(self, prompt: SegmentationPrompt) -> Segmentation:
        candidates = [self._select_components(prompt)]
        return Segmentation(select_candidate(candidates, prompt), self.weights)

    def _select_components(self, prompt: SegmentationPrompt) -> Alpha:
        """Zero the map outside the box, and outside the components that the points select."""
        selected = np.zeros_like(self.probability_map)
        box = Box.from_normalized(prompt.box or (0, 0, 1, 1), get_array_size(selected))
        box.crop(selected)[:] = box.crop(self.probability_map)
        _, labels = cv2.connectedComponents((selected > 0.5).view(np.uint8))
        if prompt.include:
            selected *= np.isin(labels, [sample_grid(labels, point) for point in prompt.include])
        excluded_labels = [0, *(sample_grid(labels, point) for point in prompt.exclude)]
        return selected * ~np.isin(labels, excluded_labels)


class U2NetSegmenter:
    def __init__(self) -> None:
        report_progress("Loading U²-Net")
        try:
            # Named explicitly, because rembg's default model is not free for commercial use.
            self._session = new_session("u2net")
            path = Path(self._session.download_models())  # the file that the session has read
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            self._weights = f"{path.name}@{digest[:12]}"
        except Exception as error:  # download and ONNX errors share no narrower base
            raise ModelError(
                f"U²-Net could not be downloaded or read ({type(error).__name__}); "
                "check the connection, or use the sam2 cutter."
            ) from error

    def encode_image(self, image: RGB) -> _U2NetEncodedImage:
        downscaled = resize_array(image, limit_size(get_array_size(image), _MAX_INPUT_SIDE_PIXELS))
        mask = remove(downscaled, session=self._session, only_mask=True)
        return _U2NetEncodedImage(convert_to_float32(mask), self._weights)
