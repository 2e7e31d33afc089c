"""Training, evaluation and benchmarks. The app does not import this package."""
