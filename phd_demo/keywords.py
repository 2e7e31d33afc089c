"""Static types of Pipeline's keywords. A test keeps them equal to the settings groups' fields."""

import os
from collections.abc import Sequence
from typing import TypedDict

from phd_demo.composition import BlendMethod, DiffusionMethod, Preset
from phd_demo.subject.settings import SegmenterName

type Coordinates = Sequence[float] | str  # (400, 500) or "400,500"
type CoordinatesList = Coordinates | Sequence[Coordinates] | None
type ModelSource = str | os.PathLike[str] | None


class ModelKeywords(TypedDict, total=False):
    cutter: SegmenterName
    model: ModelSource
    module: ModelSource
    fast_lora: ModelSource
    fast_vae: ModelSource


class SelectionKeywords(TypedDict, total=False):
    subject_point: CoordinatesList
    exclude_point: CoordinatesList
    subject_box: Coordinates | None
    candidate: int
    mend: CoordinatesList


class CutoutKeywords(SelectionKeywords, total=False):
    matting: bool
    line_mask: bool


class _PlacementKeywords(TypedDict, total=False):
    box: Coordinates | None
    in_place: bool
    flip: bool
    rotate: float


class HarmonizeKeywords(TypedDict, total=False):
    strength: float
    detail: float
    vary: bool
    seed: int
    variations: int
    prompt: str
    negative_prompt: str
    preset: Preset
    steps: int
    guidance: float
    method: DiffusionMethod
    connections: int


class ComposeKeywords(HarmonizeKeywords, _PlacementKeywords, CutoutKeywords, total=False):
    light: Coordinates | None
    in_front: CoordinatesList
    erase: bool
    shadow: bool
    texture: bool
    blend: BlendMethod


class GenerateKeywords(HarmonizeKeywords, _PlacementKeywords, CutoutKeywords, total=False):
    subject_name: str
    style: str
