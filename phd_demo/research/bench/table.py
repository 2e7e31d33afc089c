"""The benchmarks by command-line name, as "module:function", so that listing imports none."""

BENCHMARKS = {
    "main": "phd_demo.research.bench.end_to_end:run_benchmark",
    "page": "phd_demo.research.bench.ui_latency:run_benchmark",
    "seam": "phd_demo.research.bench.seam:run_benchmark",
    "sd15": "phd_demo.research.bench.sd15:run_benchmark",
}
