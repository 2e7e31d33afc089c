import csv
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from PIL import Image

from phd_demo import InputError, Pipeline
from phd_demo.batch import runner
from phd_demo.batch.cases import read_cases
from phd_demo.composition import ComposeSettings
from phd_demo.imaging.decoding import decode_image
from tests.page_actions import (
    DESKTOP_CONTEXT_OPTIONS,
    PHONE_CONTEXT_OPTIONS,
    expect,
    has_no_horizontal_overflow,
)
from tests.processes import run_command
from tests.sample_images import create_noise_image, create_two_color_cutout

COMMA_CSV = """scene,subject,box,strength,flip
photos/été.png,flag.png,"10,10,90,50",0.5,true
photos/été.png,flag.png,,,
"""
SEMICOLON_CSV = """scene;subject;box;strength;flip
photos/été.png;flag.png;10,10,90,50;0,5;TRUE
photos/été.png;flag.png;;;
"""


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/photos").mkdir(parents=True)
    create_noise_image(120, 90).save("in/photos/été.png")
    create_two_color_cutout().save("in/flag.png")
    Path("in/cases.csv").write_text(COMMA_CSV, "utf-8")


def run_batch_command(*arguments):
    return run_command("batch", *arguments)


def read_summary(output_directory):
    with Path(output_directory, "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_normalized_cases(path):
    return [
        (case.name, case.image_paths, ComposeSettings.parse(case.settings), case.error_message)
        for case in read_cases([Path(path)])
    ]


def test_batch_results_equal_python_api_results(pipeline):
    assert run_batch_command("in/cases.csv", "-o", "out") == 0
    first, second = (Image.open(Path("out", row["file"])) for row in read_summary("out"))
    image_paths = "in/photos/été.png", "in/flag.png"
    expected = pipeline.compose(*image_paths, box=(10, 10, 90, 50), strength=0.5, flip=True)
    assert first.tobytes() == expected.image.tobytes()
    assert second.tobytes() == pipeline.compose(*image_paths).image.tobytes()


@pytest.mark.parametrize(
    "content",
    [
        COMMA_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        COMMA_CSV.replace("\n", "\r").encode(),
        COMMA_CSV.replace("photos/", "photos\\").replace("é", "e\u0301").encode(),
        COMMA_CSV.replace("scene,subject,box", " Scene , SUBJECT,Box")
        .replace("\n", ",,\n\n,,,\n")
        .encode(),
        f'"Cases, for the scene review",,\n\n{COMMA_CSV}'.encode(),
        COMMA_CSV.encode("cp1252"),
        f"sep=;\n{SEMICOLON_CSV}".encode(),
        SEMICOLON_CSV.replace(";", "\t").encode("utf-16"),
    ],
)
def test_csv_dialects_and_encodings_parse_to_the_same_cases(content):
    Path("in/saved.csv").write_bytes(content)
    assert read_normalized_cases("in/saved.csv") == read_normalized_cases("in/cases.csv")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (COMMA_CSV.replace("strength", "strenght"), "'strenght'; did you mean strength"),
        (COMMA_CSV.replace("scene", "scnee"), "did you mean scene"),
        (COMMA_CSV.replace("flip", "Box"), "two columns called box"),
        (COMMA_CSV.replace('50"', "50"), "stray quote"),
        ("scene\na.png", "no subject column"),
        ("scene,subject\n", "no cases"),
        ("PK\3\4\0\0", "not a CSV"),
        (COMMA_CSV.replace("é", "\udc81"), "not UTF-8"),
        ("", "is empty"),
    ],
)
def test_invalid_csv_raises_input_error_with_the_cause(text, expected_message):
    Path("bad.csv").write_text(text, "utf-8", "surrogateescape")
    with pytest.raises(InputError, match=expected_message):
        read_cases([Path("bad.csv")])


def test_invalid_rows_are_reported_and_valid_rows_still_run(capsys):
    bad_rows = "gone.png,flag.png\nphotos/été.png,flag.png,,9\nphotos/été.png,flag.png,1,2,30,40\n"
    Path("in/cases.csv").write_text(COMMA_CSV + bad_rows + COMMA_CSV.splitlines()[-1], "utf-8")
    assert run_batch_command("in/cases.csv", "-o", "out") == 2
    rows, report = read_summary("out"), Path("out/report.html").read_text("utf-8")
    assert [row["row"] for row in rows if row["problem"]] == ["4", "5", "6"]
    assert len(list(Path("out").glob("*.png"))) == 3  # equal rows do not share a file
    assert report.index("Row 4") < report.index("Row 2") and "under no column" in report
    assert "Row 5: strength cannot be" in capsys.readouterr().err


def test_directories_yield_every_pair_and_no_input_is_overwritten():
    create_noise_image(80, 60).save("in/photos/été.jpg")
    inputs = {path: path.read_bytes() for path in Path("in").rglob("*.*")}
    assert run_batch_command("in/photos", "in", "-o", "in", "--engine", "none") == 0
    sizes = {Image.open(Path("in", row["file"])).size for row in read_summary("in")}
    assert sizes == {(80, 60), (120, 90)}
    assert all(path.read_bytes() == data for path, data in inputs.items())


def test_interrupted_run_resumes_and_changed_input_is_recomputed(monkeypatch):
    run_case = runner._run_case

    def interrupt_second_case(pipeline, case, *arguments):
        if case.row_number == 3:
            raise KeyboardInterrupt
        return run_case(pipeline, case, *arguments)

    with monkeypatch.context() as patcher:
        patcher.setattr(runner, "_run_case", interrupt_second_case)
        assert run_batch_command("in/cases.csv", "-o", "out") == 130
    (first_path,) = Path("out").glob("*.png")
    modified_time = first_path.stat().st_mtime_ns
    assert run_batch_command("in/cases.csv", "-o", "out") == 0
    assert first_path.stat().st_mtime_ns == modified_time and len(read_summary("out")) == 2
    create_noise_image(120, 90, seed=1).save("in/photos/été.png")
    run_batch_command("in/cases.csv", "-o", "out")
    assert first_path.exists()
    assert first_path.name not in [row["file"] for row in read_summary("out")]


@pytest.mark.parametrize(
    "empty_page", [DESKTOP_CONTEXT_OPTIONS, PHONE_CONTEXT_OPTIONS], indirect=True
)
def test_report_shows_diffs_sorts_zooms_and_escapes_markup(empty_page):
    markup_name = "=1+1<img src=x onerror=fail()>{{ 7*7 }}"
    images = "photos/été.png,flag.png"
    for output_directory, strength, options in (("old", 1, []), ("new", 0, ["--against", "old"])):
        text = f"name,scene,subject,strength\n{markup_name},{images},1\nb,{images},{strength}\n"
        Path("in/cases.csv").write_text(text, "utf-8")
        assert run_batch_command("in/cases.csv", "-o", output_directory, *options) == 0
    verdicts = [(row["name"], row["since"]) for row in read_summary("new")]
    assert verdicts == [(f"'{markup_name}", "same"), ("b", "changed")]

    Path("new/report.html").rename("standalone.html")
    empty_page.goto(Path("standalone.html").resolve().as_uri())
    rows = empty_page.locator("tbody tr")
    expect(rows.first).to_contain_text("% of pixels")
    expect(rows.first).to_contain_text("strength: default → 0.0")
    assert has_no_horizontal_overflow(empty_page)
    rows.first.get_by_role("button", name="Zoom").click()
    expect(empty_page.locator("#window-viewer img")).to_have_count(4)
    empty_page.locator("#window-viewer .viewer-viewport").first.click()
    expect(empty_page.locator("#window-viewer .zoomed")).to_be_visible()
    empty_page.get_by_role("button", name="Close").click()
    empty_page.get_by_role("button", name="Case").click()
    expect(rows.first).to_contain_text(markup_name)


def test_image_is_decoded_once_and_evicted_after_its_last_case():
    for index in range(3):
        create_noise_image(120, 90, index).save(f"in/photos/{index}.png")
    pipeline, cases = Pipeline(engine="none"), read_cases([Path("in/photos"), Path("in")])
    with patch("phd_demo.runtime.image_cache.decode_image", wraps=decode_image) as decode:
        records = runner.run_cases(pipeline, cases, Path("out"), {})
        assert not any(record.problem for record in records)
        assert decode.call_count == 5
        pipeline.load_image("in/photos/0.png", "scene")
        assert decode.call_count == 6


@pytest.mark.parametrize("kept_byte_count", [0, 5, 1000])
def test_truncated_result_is_recomputed(kept_byte_count):
    assert run_batch_command("in/cases.csv", "-o", "out", "--engine", "none") == 0
    path = Path("out", read_summary("out")[0]["file"])
    expected = path.read_bytes()
    path.write_bytes(expected[:kept_byte_count])
    assert run_batch_command("in/cases.csv", "-o", "out", "--engine", "none") == 0
    assert path.read_bytes() == expected


def test_results_are_not_inputs_of_the_run_that_wrote_them():
    create_noise_image(80, 60).save("in/photos/scan-1700000000.png")  # named like a result
    for _ in range(2):
        options = "--engine", "none", "--variations", "2"
        assert run_batch_command("in/photos", "in", "-o", "in/photos", *options) == 0
        scenes = {row["scene"] for row in read_summary("in/photos")}
        assert scenes == {"été.png", "scan-1700000000.png"}
    assert run_batch_command("in/photos", "in", "-o", "second-subject", "--engine", "none") == 0
    assert len(read_summary("second-subject")) == 6


# Blocks halfway through writing its first result.
BLOCKING_BATCH_SCRIPT = """
import sys, time
from PIL import Image
from phd_demo.cli.main import run_process

save_image = Image.Image.save

def save_and_block(image, destination, *arguments, **options):
    save_image(image, destination, *arguments, **options)
    if str(destination).endswith(".partial"):
        print("writing", flush=True)
        sys.stdin.read()

Image.Image.save = save_and_block
run_process()
"""


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_directory_is_locked_and_a_killed_run_leaves_no_partial_file(signal_number, capsys):
    arguments = "in/cases.csv", "-o", "out", "--engine", "none"
    command = [sys.executable, "-c", BLOCKING_BATCH_SCRIPT, "batch", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"writing\n"
        assert run_batch_command(*arguments) == 2
        assert "Another batch run" in capsys.readouterr().err
        process.send_signal(signal_number)
    assert bool(list(Path("out").rglob("*.partial"))) == (signal_number == signal.SIGKILL)
    assert run_batch_command(*arguments) == 0
    assert not list(Path("out").rglob("*.partial"))


def test_accented_names_work_under_an_ascii_locale():
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "phd_demo", "batch", "in/cases.csv", "-o", "café"]
    subprocess.run([*command, "--engine", "none"], env=environment, check=True)
    row = read_summary("café")[0]
    assert row["file"].startswith("flag-in-été-") and Path("café", row["file"]).is_file()
