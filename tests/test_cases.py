"""Recipes and case files, which are untrusted input."""

import json
import re
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from phd_demo import InputError, Pipeline
from phd_demo.cli.main import main
from phd_demo.composition import ComposeSettings
from phd_demo.formats.settings_codec import parse_settings, serialize_settings
from tests.sample_images import (
    arbitrary_json,
    create_disk_mask,
    create_noise_image,
    create_two_color_cutout,
)

# A recipe of format version 1, which every later release must open.
VERSION_1_RECIPE = {
    "version": 1,
    "program": "0.2.0",
    "job": "compose",
    "engine": "none",
    "cutter": "sam2",
    "weights": "none",
    "settings": {"box": [10, 10, 50, 30], "flip": True, "shadow": False},
    "picture": "",
}


def write_case_file(path, recipe=VERSION_1_RECIPE, **members):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        archive.writestr("recipe.json", json.dumps(recipe))
        images = {"scene": create_noise_image(60, 40), "subject": create_two_color_cutout()}
        for role, image in images.items():
            image.save(file := BytesIO(), "png")
            archive.writestr(f"{role}.png", members.pop(role, file.getvalue()))
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_cli_replay_is_identical_without_the_inputs_and_case_has_no_metadata(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    exif = Image.Exif()
    exif[0x010F], exif[0x0112] = "Secret camera", 6
    create_noise_image(300, 400).save("secret.jpg", exif=exif)
    create_disk_mask((400, 300), (200, 150), 60).save("disk.png")
    arguments = "secret.jpg secret.jpg --subject-mask disk.png --region disk.png --vary --seed 7"
    main(f"compose {arguments} -o first.png --save-case case.zip".split())
    (tmp_path / "secret.jpg").unlink()
    main(["replay", "case.zip", "-o", "replayed.png"])
    assert (tmp_path / "replayed.png").read_bytes() == (tmp_path / "first.png").read_bytes()
    assert "not quite" not in capsys.readouterr().err
    assert b"ecret" not in (tmp_path / "case.zip").read_bytes()


def test_recipe_reproduces_each_variation_and_job_type(pipeline, tmp_path):
    scene, subject = create_noise_image(90, 60), create_two_color_cutout()
    third_variation = pipeline.compose(scene, subject, variations=3, seed=2**32 - 1).variations[2]
    harmonized = pipeline.harmonize(scene, create_disk_mask((90, 60), (40, 30), 20))
    for result in (third_variation, harmonized):
        replayed = Pipeline(engine="none").replay(result.save_case(tmp_path / "case.zip"))
        assert (replayed.image, replayed.recipe) == (result.image, result.recipe)
    assert third_variation.recipe.settings["seed"] == 1
    assert "compact.safetensors@" in third_variation.recipe.weights


def test_version_1_recipe_opens_and_digest_mismatch_adds_a_note(paste_only_pipeline, tmp_path):
    result = paste_only_pipeline.replay(write_case_file(tmp_path / "case.zip"))
    assert result.image.getpixel((15, 20)) == (0, 0, 255)
    assert "not quite the saved picture" in result.notes[-1]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"version": 2}, "newer phd-demo"),
        ({"cutter": "sam"}, "--cutter sam"),
        ({"model": "someone/else"}, "not a case file"),
        ({"settings": {"region": "private.png"}}, "no setting 'region'"),
        ({"settings": {"model": "someone/else"}}, "no setting 'model'"),
        ({"settings": {"variations": 999}}, "from 1 to 4"),
    ],
)
def test_recipe_with_unsupported_version_key_or_value_is_refused(
    paste_only_pipeline, tmp_path, overrides, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        paste_only_pipeline.replay(
            write_case_file(tmp_path / "case.zip", VERSION_1_RECIPE | overrides)
        )


def test_replay_extracts_no_files_and_refuses_a_zip_bomb(paste_only_pipeline, tmp_path):
    (directory := tmp_path / "inner").mkdir()
    paste_only_pipeline.replay(write_case_file(directory / "case.zip", **{"../escaped.txt": "x"}))
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["case.zip", "inner"]
    with pytest.raises(InputError, match="unpacks to too much"):
        paste_only_pipeline.replay(write_case_file(directory / "bomb.zip", scene=bytes(40 << 20)))


def assert_replays_or_raises_input_error(pipeline, path):
    try:
        assert pipeline.replay(path).image.size == (60, 40)
    except InputError as error:
        assert re.fullmatch(r"[^\n]+; [^\n]+\.", str(error))


@given(st.sampled_from(sorted(VERSION_1_RECIPE)), arbitrary_json)
def test_arbitrary_recipe_replays_or_raises_input_error(
    paste_only_pipeline, tmp_path_factory, name, value
):
    path = tmp_path_factory.getbasetemp() / "arbitrary.zip"
    assert_replays_or_raises_input_error(
        paste_only_pipeline, write_case_file(path, VERSION_1_RECIPE | {name: value})
    )


@given(st.lists(st.tuples(st.integers(-300, 200), st.integers(0, 255)), min_size=1, max_size=6))
def test_corrupted_archive_replays_or_raises_input_error(
    paste_only_pipeline, tmp_path_factory, byte_edits
):
    path = write_case_file(tmp_path_factory.getbasetemp() / "damaged.zip")
    data = bytearray(path.read_bytes())
    for offset, byte in byte_edits:
        data[offset] = byte
    path.write_bytes(data)
    assert_replays_or_raises_input_error(paste_only_pipeline, path)


def test_settings_round_trip_through_serialization():
    settings = ComposeSettings(
        box=(-1, 2, 30, 40),
        in_front=[(1, 2), (3, 4)],
        subject_point=(5, 6),
        mend=[(-3, 1, 2, 3, 4)],
        light=(7, 8),
        strength=0.25,
        shadow=False,
        prompt="A, b; C",
        blend="hard",
        seed=9,
    )
    serialized = serialize_settings(settings.model_dump())
    assert ComposeSettings.parse(parse_settings(serialized)) == settings


def test_cli_replays_recipe_with_numbers_as_text(tmp_path):
    path = write_case_file(
        tmp_path / "case.zip", VERSION_1_RECIPE | {"settings": {"variations": "2.0"}}
    )
    main(["replay", str(path), "-o", str(tmp_path / "out.png")])
    assert Image.open(tmp_path / "out-2.png").size == (60, 40)
