"""Files that release 0.2.0 wrote. Never regenerate them: every later release must open them."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from phd_demo.formats.recipe import Recipe
from phd_demo.formats.vote_store import VoteStore
from tests.processes import run_command


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    fixture_directory = Path(__file__).with_name("fixtures") / "0.2.0"
    monkeypatch.chdir(shutil.copytree(fixture_directory, tmp_path / "fixtures"))


def test_case_replays_to_the_same_image_and_recipe(paste_only_pipeline):
    result, stored_recipe = paste_only_pipeline.replay("case.zip"), Path("recipe.json").read_text()
    assert result.image.tobytes() == Image.open("expected.png").tobytes() and not result.notes
    expected = json.loads(stored_recipe)
    assert json.loads(Recipe.model_validate_json(stored_recipe).model_dump_json()) == expected
    replayed_settings = json.loads(result.recipe.model_dump_json())["settings"]
    assert replayed_settings.items() >= expected["settings"].items()
    assert result.save_case("case.zip").exists()


def test_votes_database_opens_with_every_row():
    rows = VoteStore(Path("votes.sqlite")).list_rows()
    first_methods = "compact|plain paste|Poisson blend|line mask"
    assert [(row[0], *row[2:]) for row in rows] == [
        ("a1", "0.2.0", "dog", first_methods, "compact", "plain paste"),
        ("b2", "0.2.0", "horse", "sd15|compact|plain paste|Poisson blend", "compact", "compact"),
    ]


def test_batch_run_serves_as_baseline_and_as_output_directory():
    command = "batch cases.csv --engine none --no-shadow"
    assert run_command(f"{command} --against batch_run -o new_run") == 2  # one case has no subject
    assert run_command(f"{command} --against new_run -o batch_run") == 2
    for directory in ("new_run", "batch_run"):
        with Path(directory, "results.csv").open(encoding="utf-8-sig", newline="") as file:
            verdicts = {row["name"]: row["since"] for row in csv.DictReader(file)}
        assert verdicts == dict.fromkeys(["left", "right", "missing"], "same")


def test_evaluation_keeps_its_keys_and_values():
    expected = json.loads(Path("evaluation.json").read_text())
    assert run_command("evaluate eval --engine none") == 0
    assert json.loads(Path("evaluation.json").read_text())["sets"] == expected["sets"]


def test_checkpoint_resumes(training_data_directory):
    stored = torch.load("checkpoint.pt")
    assert run_command("train", "seam", "--data", training_data_directory, "-o", ".") == 0
    resumed = torch.load("checkpoint.pt")
    assert (stored["step"], resumed["step"], resumed["optimizer"]["state"][0]["step"]) == (1, 2, 2)
    assert resumed["plan"] == stored["plan"] and resumed["model"].keys() == stored["model"].keys()
