"""`phd-demo bench seam`: each edge stage, against an unoptimized or library baseline."""

from pathlib import Path

import numpy as np

from phd_demo.composition import EdgeSettings
from phd_demo.engines.table import PASTE_ENGINE
from phd_demo.imaging.arrays import RGB, Mask
from phd_demo.pipeline import Pipeline
from phd_demo.research.bench.cdc_reference import find_uncertain_pixels_reference
from phd_demo.research.bench.timing import (
    TimedFunction,
    measure_median_seconds,
    measure_seconds,
    print_comparison_header,
    print_comparison_row,
    write_benchmark_images,
)
from phd_demo.research.evaluation.baselines import composite_with_pymatting
from phd_demo.subject.edge_refinement import binarize_mask, create_cutout_from_mask
from phd_demo.subject.matting.inference import MattingPredictor
from phd_demo.subject.seam_repair.inference import SeamRepairer
from phd_demo.subject.seam_repair.line_mask import compute_line_mask, compute_max_scan_length


def _create_repair_function(
    repairer: SeamRepairer, image: RGB, mask: Mask, line_mask: Mask | None = None
) -> TimedFunction:
    if line_mask is None:
        line_mask = compute_line_mask(image, mask)
    alpha = mask.astype(np.float32)
    return lambda _: repairer.repair_seam(image, mask, alpha, line_mask)


def run_benchmark(directory: Path, repeat_count: int) -> None:
    print_comparison_header()
    pipeline = Pipeline(engine=PASTE_ENGINE.name)
    repairer, matting = SeamRepairer(), MattingPredictor()
    paths = [write_benchmark_images(label, directory).subject for label in ("1 MP", "12 MP")]
    image, large_image = (pipeline.load_image(path, "subject") for path in paths)
    coarse_alpha = binarize_mask(pipeline.segment_subject(paths[0]), image)
    large_mask = binarize_mask(pipeline.segment_subject(paths[1]), large_image) > 0
    pixels, mask = image.pixels, coarse_alpha > 0

    def measure_median(function: TimedFunction) -> float:
        return measure_median_seconds(function, repeat_count)

    seconds = measure_median(lambda _: compute_line_mask(large_image.pixels, large_mask))
    scan_length = compute_max_scan_length(large_image.size[1])
    baseline_seconds = measure_seconds(
        lambda _: find_uncertain_pixels_reference(large_image.pixels, large_mask, scan_length)
    )
    print_comparison_row("Line mask, 12 MP", seconds, "The plain loop", baseline_seconds)

    repair_seconds = measure_median(_create_repair_function(repairer, pixels, mask))
    untiled_repairer = SeamRepairer(tile_size=10**4)
    repair_untiled = _create_repair_function(untiled_repairer, pixels, mask, np.ones_like(mask))
    baseline_title = "The network on the whole frame"
    baseline_seconds = measure_median(repair_untiled)
    print_comparison_row("Seam repair, 1 MP", repair_seconds, baseline_title, baseline_seconds)

    padding = (0, 2 * len(mask)), (0, 3 * mask.shape[1])
    padded_inputs = (
        np.pad(pixels, (*padding, (0, 0))),
        np.pad(mask, padding),
        np.pad(compute_line_mask(pixels, mask), padding),
    )
    seconds = measure_median(_create_repair_function(repairer, *padded_inputs))
    print_comparison_row("The same contour in 12 MP", seconds, "In 1 MP", repair_seconds)

    seconds = measure_median(
        lambda _: create_cutout_from_mask(
            image, coarse_alpha, EdgeSettings(), matting.predict_matte, repairer.repair_seam, False
        )
    )
    baseline_seconds = measure_median(lambda _: composite_with_pymatting(pixels, mask, pixels, 6))
    print_comparison_row("Matting, 1 MP", seconds, "pymatting, once compiled", baseline_seconds)
