"""The PhD paper's user study: one example rendered by four methods, in a hidden random order."""

import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import SystemRandom
from typing import Any

from phd_demo import __version__
from phd_demo.engines.table import CPU_ENGINE, PASTE_ENGINE, PROMPT_ENGINE
from phd_demo.errors import InputError
from phd_demo.formats.example_manifest import Example, read_examples
from phd_demo.formats.vote_store import VoteStore
from phd_demo.imaging.layers import render_preview
from phd_demo.pipeline import Pipeline
from phd_demo.qa.crops import LabeledImage, compute_edit_window, render_crop

BALLOT_LETTERS = "ABCD"
_INPUT_PREVIEW_SIZE_PIXELS = 480
_PASTE_ONLY_SETTINGS = {"engine": PASTE_ENGINE.name, "shadow": False}
# A ballot has one of these two methods, and all the others.
_LINE_MASK_METHOD, _DIFFUSION_METHOD = "line mask", "sd15"
# The keys are stored with each vote.
_METHOD_SETTINGS: dict[str, dict[str, Any]] = {
    "plain paste": _PASTE_ONLY_SETTINGS | {"blend": "hard"},
    "Poisson blend": _PASTE_ONLY_SETTINGS | {"blend": "poisson"},
    _LINE_MASK_METHOD: _PASTE_ONLY_SETTINGS | {"matting": False, "line_mask": True},
    "compact": {"engine": CPU_ENGINE.name},
    _DIFFUSION_METHOD: {"engine": PROMPT_ENGINE.name},
}


@dataclass(frozen=True)
class Ballot:
    example: Example
    methods: tuple[str, ...]  # in display order
    id: str = field(default_factory=lambda: secrets.token_hex(12))


def create_ballot(include_diffusion: bool, previous_ballot: Ballot | None = None) -> Ballot:
    """Draw an example other than that of `previous_ballot`, and an order of the methods."""
    rng = SystemRandom()
    previous_name = previous_ballot.example.name if previous_ballot else None
    examples = [example for example in read_examples() if example.name != previous_name]
    methods = list(_METHOD_SETTINGS)
    methods.remove(_LINE_MASK_METHOD if include_diffusion else _DIFFUSION_METHOD)
    return Ballot(rng.choice(examples), tuple(rng.sample(methods, len(methods))))


def render_ballot(
    pipeline: Pipeline, ballot: Ballot
) -> tuple[list[LabeledImage], list[LabeledImage]]:
    """Return previews of the two input images, and each method's crop labeled with its letter."""
    example, result_panes, window = ballot.example, [], None
    for letter, method in zip(BALLOT_LETTERS, ballot.methods, strict=True):
        settings = example.settings | _METHOD_SETTINGS[method]
        method_pipeline = pipeline.using(settings.pop("engine"))
        result = method_pipeline.compose(example.scene, example.subject, **settings)
        window = window or compute_edit_window(result)
        result_panes.append(LabeledImage(letter, render_crop(result, window)))
    input_panes = [
        LabeledImage(f"The {role}", render_preview(image, [], _INPUT_PREVIEW_SIZE_PIXELS))
        for role, image in result.request.images.items()
    ]
    return input_panes, result_panes


def cast_vote(store: VoteStore, ballot: Ballot, quality_letter: Any, likeness_letter: Any) -> None:
    """Store the methods that the two untrusted letters stand for. A ballot counts once."""
    letters = quality_letter, likeness_letter
    if not all(letter in tuple(BALLOT_LETTERS) for letter in letters):
        raise InputError("A pick is missing; choose a letter for each question.")
    winners = [ballot.methods[BALLOT_LETTERS.index(letter)] for letter in letters]
    day, methods = datetime.now(UTC).date().isoformat(), "|".join(ballot.methods)
    store.add_vote((ballot.id, day, __version__, ballot.example.name, methods, *winners))
