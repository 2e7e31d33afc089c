"""The interface between the pipeline and a segmenter."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from phd_demo.composition import SelectionSettings
from phd_demo.errors import InputError
from phd_demo.imaging.arrays import RGB, Alpha, Array, Mask, Size
from phd_demo.imaging.geometry import Box

NormalizedPoint = tuple[float, float]  # x, y
NormalizedBox = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class SegmentationPrompt:
    """Coordinates are fractions of the image's size. An empty prompt selects the main subject."""

    include: tuple[NormalizedPoint, ...] = ()
    exclude: tuple[NormalizedPoint, ...] = ()
    box: NormalizedBox | None = None
    candidate: int = 0  # an index into `EncodedImage.list_candidate_masks`

    @classmethod
    def from_selection(cls, selection: SelectionSettings, size: Size) -> "SegmentationPrompt":
        def normalize_point(point: tuple[int, int], parameter: str) -> NormalizedPoint:
            check_point_in_image(point, size, parameter)
            return (point[0] + 0.5) / size[0], (point[1] + 0.5) / size[1]

        normalized_box = None
        if selection.subject_box:
            box = Box(*selection.subject_box)
            clipped_box = box & Box.from_size(size)
            if clipped_box.is_empty:
                raise _create_bounds_error(f"box {box}", size, "subject_box")
            normalized_box = clipped_box.to_normalized(size)
        return cls(
            tuple(normalize_point(point, "subject_point") for point in selection.subject_point),
            tuple(normalize_point(point, "exclude_point") for point in selection.exclude_point),
            normalized_box,
            selection.candidate,
        )


def check_point_in_image(
    point: tuple[int, int], size: Size, parameter: str, image_name: str = "subject's photo"
) -> None:
    """Raise an InputError that names `parameter` if the pixel `point` is outside `size`."""
    x, y = point
    if not (0 <= x < size[0] and 0 <= y < size[1]):
        raise _create_bounds_error(f"point {x},{y}", size, parameter, image_name)


def _create_bounds_error(
    description: str, size: Size, parameter: str, image_name: str = "subject's photo"
) -> InputError:
    return InputError(
        f"The {description} ({parameter}) is outside the {image_name}, which is "
        f"{size[0]}x{size[1]}; choose one inside.",
        parameters=[parameter],
    )


class Segmentation(NamedTuple):
    probability_map: Alpha  # foreground probability, on a grid of any size that covers the image
    weights: str  # identifies the networks that `probability_map` depends on


class EncodedImage(Protocol):
    """Caches the expensive computations for one image. Any thread may prompt it repeatedly."""

    @property
    def nbytes(self) -> int: ...

    def estimate_coarse_mask(self) -> Alpha:
        """Return a fast approximation of the main subject's probability map."""
        ...

    def list_candidate_masks(self, prompt: SegmentationPrompt) -> list[Mask]:
        """Return the masks that fit `prompt`, most likely first."""
        ...

    def segment_subject(self, prompt: SegmentationPrompt) -> Segmentation: ...


class Segmenter(Protocol):
    def encode_image(self, image: RGB) -> EncodedImage: ...


class SaliencyModel(Protocol):
    weights: str

    def predict_saliency(self, image: RGB) -> Alpha: ...


def select_candidate(
    candidates: list[NDArray[np.float32]], prompt: SegmentationPrompt
) -> NDArray[np.float32]:
    if prompt.candidate >= len(candidates):
        raise InputError(
            f"There is no candidate {prompt.candidate}; the last here is {len(candidates) - 1}.",
            parameters=["candidate"],
        )
    return candidates[prompt.candidate]


def sample_grid(grid: Array, point: NormalizedPoint) -> float:
    """Return the value of the cell of the HxW `grid` that contains `point`."""
    return float(grid[int(point[1] * grid.shape[0]), int(point[0] * grid.shape[1])])
