"""The notice shown before an expensive job. Its figures are from docs/measurements.md."""

from phd_demo.ui.app_context import AppContext


def get_latency_notice(context: AppContext) -> str:
    """Return the server's refusal if it has one, else the durations on a CPU, or "" on a GPU."""
    from phd_demo.runtime.devices import select_device

    refusal = context.get_expensive_engine_refusal()
    if refusal or select_device() != "cpu":
        return refusal
    return (
        "There is no GPU here that this build of torch supports. "
        "On two cores Stable Diffusion takes about 5 minutes a picture, or "
        "40 seconds with the fast preset, after a first download of about 7 GB."
    )
