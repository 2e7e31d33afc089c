"""Running one job with several variants of its settings, and rendering the results as a grid."""

import math
from collections.abc import Callable, Iterator
from enum import StrEnum, auto
from typing import Any, NamedTuple

from PIL import Image, ImageDraw

from phd_demo.composition import DiffusionSettings, JobType
from phd_demo.engines.table import CPU_ENGINE, ENGINE_SPECS, PROMPT_ENGINE, EngineSpec
from phd_demo.imaging.arrays import get_array_size, limit_size, resize_array
from phd_demo.pipeline import Pipeline
from phd_demo.qa.crops import LabeledImage, compute_edit_window, render_crop
from phd_demo.result import CompositeResult
from phd_demo.runtime.progress import report_progress

type Overrides = dict[str, Any]  # settings to replace, and optionally "engine"
type Variants = dict[str, Overrides]  # by label

_DEFAULT_EDGE_SETTINGS = {"blend": "alpha", "matting": True, "line_mask": False}
EDGE_METHODS: Variants = {
    "Hard cut": _DEFAULT_EDGE_SETTINGS | {"blend": "hard"},
    "Feather": _DEFAULT_EDGE_SETTINGS | {"blend": "feather"},
    "Laplacian": _DEFAULT_EDGE_SETTINGS | {"blend": "laplacian"},
    "Poisson": _DEFAULT_EDGE_SETTINGS | {"blend": "poisson"},
    "Line mask, blind": _DEFAULT_EDGE_SETTINGS | {"blend": "blind"},
    "Line mask": _DEFAULT_EDGE_SETTINGS | {"matting": False, "line_mask": True},
    "Matting": _DEFAULT_EDGE_SETTINGS,
    "Matting and line mask": _DEFAULT_EDGE_SETTINGS | {"line_mask": True},
}
STAGE_ABLATIONS: Variants = {
    "Every stage": {},
    "No matting": {"matting": False},
    "No relighting": {"strength": 0},
    "No shadow": {"shadow": False},
}
_PHD_SETTINGS = {"engine": PROMPT_ENGINE.name, "blend": "alpha", "method": "phd", "connections": 13}
PHD_ABLATIONS: Variants = {
    "PhD": _PHD_SETTINGS,
    "Image to image": _PHD_SETTINGS | {"method": "img2img"},
    "Inpainting": _PHD_SETTINGS | {"method": "inpaint"},
    "Inpainting, no prompt": _PHD_SETTINGS | {"method": "inpaint-empty"},
    **{f"{count} connections": _PHD_SETTINGS | {"connections": count} for count in (3, 6, 9, 12)},
}
_SEED_COUNT = 4
_MAX_CELL_SIZE_PIXELS = 1200
_MIN_CELL_WIDTH_PIXELS = 300  # leaves room for the caption
_CAPTION_HEIGHT_PIXELS = 40
_CELL_GAP_PIXELS = 8


class ComparisonAxis(StrEnum):
    ENGINES = auto()
    EDGE_METHODS = auto()
    STAGE_ABLATIONS = auto()
    SEEDS = auto()
    PHD_ABLATIONS = auto()


class AxisSpec(NamedTuple):
    label: str
    # Its arguments are the result and `include_expensive_engines`.
    list_variants: Callable[[CompositeResult, bool], Variants]
    # If the job type lacks a variant's setting, drop that setting and not the whole variant.
    drops_unsupported_settings: bool = False
    starts_zoomed_on_seam: bool = False


def _list_engine_variants(result: CompositeResult, include_expensive_engines: bool) -> Variants:
    def is_applicable(engine_spec: EngineSpec) -> bool:
        if result.request.job == JobType.GENERATE:
            return engine_spec.supports_prompts
        return include_expensive_engines or not engine_spec.is_expensive

    return {name: {"engine": name} for name, spec in ENGINE_SPECS.items() if is_applicable(spec)}


def _list_edge_variants(result: CompositeResult, _: bool) -> Variants:
    if ENGINE_SPECS[result.engine].supports_baseline_blends:
        return EDGE_METHODS
    return override_engine(EDGE_METHODS, CPU_ENGINE)


def _list_seed_variants(result: CompositeResult, _: bool) -> Variants:
    seeds = ((result.request.settings["seed"] + offset) % 2**32 for offset in range(_SEED_COUNT))
    return {f"Seed {seed}": {"seed": seed, "vary": True} for seed in seeds}


AXIS_SPECS = {
    ComparisonAxis.ENGINES: AxisSpec("Engines", _list_engine_variants),
    ComparisonAxis.EDGE_METHODS: AxisSpec(
        "Edge methods", _list_edge_variants, starts_zoomed_on_seam=True
    ),
    ComparisonAxis.STAGE_ABLATIONS: AxisSpec("Stage ablations", lambda *_: STAGE_ABLATIONS),
    ComparisonAxis.SEEDS: AxisSpec("Seeds", _list_seed_variants),
    ComparisonAxis.PHD_ABLATIONS: AxisSpec(
        "PhD's ablations", lambda *_: PHD_ABLATIONS, drops_unsupported_settings=True
    ),
}


def list_comparison_variants(
    axis: ComparisonAxis, result: CompositeResult, include_expensive_engines: bool
) -> Variants:
    """Return the variants of `axis` that apply to the result's job type."""
    axis_spec, supported_names = AXIS_SPECS[axis], {*result.request.settings, "engine"}
    return {
        label: {name: value for name, value in overrides.items() if name in supported_names}
        for label, overrides in axis_spec.list_variants(result, include_expensive_engines).items()
        if axis_spec.drops_unsupported_settings or set(overrides) <= supported_names
    }


def override_engine(variants: Variants, engine: EngineSpec) -> Variants:
    return {label: overrides | {"engine": engine.name} for label, overrides in variants.items()}


def get_variant_engine(result: CompositeResult, overrides: Overrides) -> EngineSpec:
    return ENGINE_SPECS[overrides.get("engine", result.engine)]


def render_variants(
    pipeline: Pipeline, result: CompositeResult, variants: Variants
) -> Iterator[LabeledImage]:
    """Rerun the result's job for each variant, and crop each to the result's edit window."""
    request, window = result.request, compute_edit_window(result)
    for label, overrides in variants.items():
        report_progress(f"Making “{label}”")
        engine = get_variant_engine(result, overrides)
        excluded_names = {"engine"}
        if not engine.supports_prompts:
            excluded_names.update(DiffusionSettings.model_fields)
        merged_settings = request.settings | {"variations": 1} | overrides
        settings = {
            name: value for name, value in merged_settings.items() if name not in excluded_names
        }
        variant_result = pipeline.using(engine.name).run_job(request.job, request.images, settings)
        note = "" if label == engine.name else engine.name  # a caption does not repeat its label
        yield LabeledImage(label, render_crop(variant_result, window), note)


def render_comparison_grid(panes: list[LabeledImage]) -> Image.Image:
    """Lay out equal-sized `panes` with captions, in one row, or in two if there are over four."""
    width, height = size = limit_size(get_array_size(panes[0].pixels), _MAX_CELL_SIZE_PIXELS)
    column_count = len(panes) if len(panes) <= 4 else math.ceil(len(panes) / 2)
    row_count = math.ceil(len(panes) / column_count)
    stride_x = max(width, _MIN_CELL_WIDTH_PIXELS) + _CELL_GAP_PIXELS
    stride_y = height + _CAPTION_HEIGHT_PIXELS
    grid_size = column_count * stride_x + _CELL_GAP_PIXELS, row_count * stride_y + _CELL_GAP_PIXELS
    grid = Image.new("RGB", grid_size, "white")
    for index, pane in enumerate(panes):
        row, column = divmod(index, column_count)
        left, top = _CELL_GAP_PIXELS + column * stride_x, _CELL_GAP_PIXELS + row * stride_y
        grid.paste(Image.fromarray(resize_array(pane.pixels, size)), (left, top))
        caption = f"{pane.label} ({pane.note})" if pane.note else pane.label
        ImageDraw.Draw(grid).text((left, top + height + 6), caption, "black", font_size=20)
    return grid
