import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from phd_demo.cli.main import main
from tests.sample_images import (
    DOG_PATH,
    convert_to_int_array,
    create_disk_mask,
    create_noise_image,
    create_solid_image,
    create_two_color_cutout,
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_noise_image(400, 300).save("scene.png")
    create_two_color_cutout().save("flag.png")
    create_disk_mask((400, 300), (200, 150), 60).save("disc.png")
    create_solid_image("black").save("empty.png")
    create_solid_image("white", (100, 300)).save("tall.png")
    Image.new("RGBA", (40, 40)).save("clear.png")
    Path("notes.jpg").write_text("not an image")
    Path("half.png").write_bytes(Path("scene.png").read_bytes()[:9000])


def test_compose_matches_python_api_with_negative_arguments(pipeline, capsys):
    flags = "--box -20,50,200,250 --rotate -15 --flip --no-shadow"
    main(f"compose scene.png flag.png -o out/a.png {flags}".split())
    expected = pipeline.compose(
        "scene.png", "flag.png", box=(-20, 50, 200, 250), rotate=-15, flip=True, shadow=False
    )
    assert Image.open("out/a.png").tobytes() == expected.image.tobytes()
    assert expected.weights in capsys.readouterr().out


def test_cutout_writes_rgba_at_source_size():
    main(["cutout", "scene.png", "--subject-mask", "disc.png", "--no-matting", "-o", "cut.png"])
    assert Image.open("cut.png").getchannel("A").tobytes() == Image.open("disc.png").tobytes()


def test_harmonize_changes_only_masked_pixels():
    main(["harmonize", "scene.png", "disc.png", "-o", "lit.png"])
    changed_mask = (
        convert_to_int_array(Image.open("lit.png")) != convert_to_int_array(Image.open("scene.png"))
    ).any(2)
    assert (
        changed_mask.any()
        and not changed_mask[convert_to_int_array(Image.open("disc.png")) == 0].any()
    )


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("compose scene.png -o out.png", "SUBJECT"),
        ("compose gone.png flag.png -o out.png", "gone.png does not exist"),
        ("compose notes.jpg flag.png -o out.png", "notes.jpg is not an image"),
        ("compose scene.png half.png -o out.png", "half.png is not an image, or is damaged"),
        ("compose scene.png clear.png -o out.png", "wholly transparent"),
        ("compose scene.png flag.png -o out.png --region empty.png", "region is empty"),
        (
            "compose scene.png flag.png -o out.png --region tall.png",
            "is 100x300 but the scene is 400x300",
        ),
        ("compose scene.png flag.png -o out.png --box 500,0,600,90", "outside the scene"),
        ("compose scene.png flag.png -o out.png --box 90,0,10,90", "X0 < X1"),
        ("compose scene.png flag.png -o out.png --box 0,0,9,9 --in-place", "given twice"),
        (
            "compose scene.png flag.png -o out.png --subject-point 500,5",
            "outside the subject's photo",
        ),
        ("compose scene.png flag.png -o out.png --strength 3", "from 0 to 1"),
        ("compose scene.png flag.png -o out.png --engine best", "compact"),
        ("compose scene.png flag.png -o scene.png", "one of the inputs"),
        ("compose scene.png flag.png -o out.txt", "end it in .png"),
        ("compose scene.png flag.png -o notes.jpg/out.png", "cannot be written"),
        ("cutout flag.png -o out.jpg", "end it in .png"),
        ("harmonize scene.png empty.png -o out.png", "mask is empty"),
        ("train compact --data .", "no annotated photos"),
        ("evaluate .", "holds no cases"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(command, expected_message, capsys):
    files_before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit) as exit_status:
        main(command.split())
    (message,) = capsys.readouterr().err.splitlines()
    assert exit_status.value.code == 2
    assert expected_message in message and "; " in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == files_before


def test_help_does_not_import_torch_gradio_or_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "phd_demo", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compose" in run.stdout
    assert not any(name in run.stderr for name in ("torch", "gradio", "numpy"))


def test_successful_job_prints_only_its_result(pipeline):
    pipeline.preload_models()  # a download would print to stderr
    command = [sys.executable, "-m", "phd_demo", "cutout", DOG_PATH, "-o", "dog.png"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (process.stdout, process.stderr) == ("Wrote dog.png.\n", "")
