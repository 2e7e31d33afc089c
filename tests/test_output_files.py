"""No command replaces a file that it reads, or a file of another type."""

import os
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch
from PIL import Image

from phd_demo import InputError
from phd_demo.formats.vote_store import VoteStore
from tests.processes import run_command
from tests.sample_images import create_disk_mask, create_noise_image, create_two_color_cutout

COMPOSE = "compose scene.jpg flag.png --engine none"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("scene.jpg", "holiday.jpg", "holiday-2.jpg"):
        create_noise_image(120, 90).save(name)
    create_two_color_cutout().save("flag.png")
    Path("symlink.jpg").symlink_to("scene.jpg")
    Path("hardlink.jpg").hardlink_to("scene.jpg")
    Path("here").symlink_to(".")
    Path("notes.png").write_text("not an image")
    Path("package.json").write_text('{"version": 1}')
    Path("cases.csv").write_text("scene,subject\nscene.jpg,flag.png\n")
    with ZipFile("archive.zip", "w") as archive:
        archive.writestr("recipe.json", "{}")
        archive.writestr("pancakes.txt", "flour")
    with closing(sqlite3.connect("clients.sqlite")) as database:
        database.execute("CREATE TABLE clients (name)")
    for path, content in {
        "sales/results.csv": "quarter,total\n1,100\n",
        "site/report.html": "<title>Annual report</title>",
        "corrupt/checkpoint.pt": "not a checkpoint",
        "weights/matte.safetensors": "weights",
        "project/module/config.json": "{}",
    }.items():
        Path(path).parent.mkdir(parents=True)
        Path(path).write_text(content)
    Path("foreign").mkdir()
    torch.save({"epoch": 3}, "foreign/checkpoint.pt")


def snapshot_files():
    paths = (directory / name for directory, _, names in Path().walk() for name in [".", *names])
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (f"{COMPOSE} -o results/../scene.jpg", "one of the inputs"),
        (f"{COMPOSE} -o a/b/../../hardlink.jpg", "one of the inputs"),
        (f"{COMPOSE} -o results/../here/symlink.jpg", "one of the inputs"),
        ("cutout flag.png -o results/../flag.png", "one of the inputs"),
        ("harmonize scene.jpg flag.png -o results/../flag.png", "one of the inputs"),
        (f"{COMPOSE} -o notes.png", "is not an image"),
        (f"{COMPOSE} -o holiday.jpg --variations 2", "holiday-2.jpg exists and is not an earlier"),
        (f"{COMPOSE} -o out.png --save-case holiday.jpg", "is not a case file"),
        (f"{COMPOSE} -o out.png --save-case archive.zip", "is not a case file"),
        (f"{COMPOSE} -o out.png --save-case results/../scene.jpg", "one of the inputs"),
        (f"{COMPOSE} -o out.png --save-case here/out.png", "the picture's file too"),
        (f"{COMPOSE} -o out.png --save-case .", "is a directory"),
        (f"{COMPOSE} -o out.png --save-case scene.jpg/case.zip", "scene.jpg is a file"),
        ("batch cases.csv -o sales", "results.csv exists and is not"),
        ("batch cases.csv -o missing/../site", "report.html exists and is not"),
        ("batch cases.csv -o holiday.jpg", "holiday.jpg is a file"),
        ("evaluate . -o package.json", "is not an earlier evaluation"),
        ("train matte --data . -o holiday.jpg", "holiday.jpg is a file"),
        ("train matte --data . -o corrupt", "is damaged"),
        ("train matte --data . -o foreign", "not a phd-demo checkpoint"),
        ("train matte --data . -o weights", "no checkpoint of a run that wrote it"),
        ("train module --data . -o project", "no checkpoint of a run that wrote it"),
        ("train matte --data . -o weights --start-from weights/matte.safetensors", "the inputs"),
    ],
)
def test_command_refuses_to_replace_file(command, expected_message, capsys):
    files_before = snapshot_files()
    assert run_command(command) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert expected_message in message
    assert snapshot_files() == files_before


def test_commands_replace_their_own_earlier_outputs():
    Path("composites").mkdir()
    for role in ("composite", "real"):
        create_noise_image(64, 64, len(role)).save(f"composites/a_{role}.png")
    create_disk_mask((64, 64), (32, 32), 20).save("composites/a_mask.png")
    Path("out.png").touch()  # as mktemp leaves it
    for _ in range(2):
        assert run_command(f"{COMPOSE} -o out.png --variations 2 --save-case case.zip") == 0
        assert run_command("batch cases.csv -o run --engine none") == 0
        assert run_command("evaluate composites --engine none") == 0
    assert Image.open("out.png").size == Image.open("out-2.png").size == (120, 90)


def test_batch_refuses_to_replace_its_baseline_or_its_input_sheet(capsys):
    assert run_command("batch cases.csv -o . --engine none") == 0
    files_before = snapshot_files()
    for command in ("batch cases.csv -o . --against here", "batch results.csv -o ."):
        assert run_command(command) == 2
        assert "one of the inputs" in capsys.readouterr().err
    assert snapshot_files() == files_before


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_replaced_file_keeps_its_permissions(mode):
    commands = f"{COMPOSE} -o out.png --save-case case.zip", "batch cases.csv -o . --engine none"
    paths = list(map(Path, ["out.png", "case.zip", "results.csv", "report.html"]))
    assert not any(map(run_command, commands))
    for path in paths:
        path.chmod(mode)
        os.utime(path, (0, 0))
    assert not any(map(run_command, commands))
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [mode] * len(paths)
    assert all(path.stat().st_mtime > 0 for path in paths)


def test_output_symlink_is_followed_and_kept():
    shutil.copy("flag.png", "target.png")
    Path("latest.png").symlink_to("target.png")
    assert run_command(f"{COMPOSE} -o latest.png") == 0
    assert Path("latest.png").is_symlink() and Image.open("target.png").size == (120, 90)


def test_python_api_refuses_to_replace_another_file_type(paste_only_pipeline):
    result, files_before = paste_only_pipeline.compose("scene.jpg", "flag.png"), snapshot_files()
    with pytest.raises(InputError, match="not an image"):
        result.save("notes.png")
    with pytest.raises(InputError, match="not a case file"):
        result.save_case("holiday.jpg")
    assert snapshot_files() == files_before


@pytest.mark.parametrize("table", ["clients (name)", "votes (candidate, total)"])
def test_votes_refuse_an_unrelated_database(table):
    with closing(sqlite3.connect("other.sqlite")) as database:
        database.execute(f"CREATE TABLE {table}")
    content_before = Path("other.sqlite").read_bytes()
    with pytest.raises(InputError, match="not a phd-demo votes database"):
        VoteStore(Path("other.sqlite")).compute_win_rates()
    assert Path("other.sqlite").read_bytes() == content_before
