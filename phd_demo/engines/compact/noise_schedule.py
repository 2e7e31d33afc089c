"""The noise schedule, shared by training and sampling."""

from typing import Any


def create_scheduler() -> Any:
    """A scheduler is stateful, so each run needs its own."""
    from diffusers import DDIMScheduler  # slow to import, and the mean field does not need it

    return DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="sample",
        timestep_spacing="trailing",
        clip_sample=False,
    )
