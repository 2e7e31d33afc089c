"""Parsing of case CSV files with the number formats and encodings that Excel writes."""

import csv
from pathlib import Path

import pytest

from phd_demo import InputError
from phd_demo.batch.cases import read_cases
from phd_demo.composition import ComposeSettings
from tests.processes import run_command
from tests.sample_images import create_noise_image, create_two_color_cutout


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_single_case(header, row, encoding="utf-8"):
    Path("cases.csv").write_text(f"scene;subject;{header}\r\na.png;b.png;{row}\r\n", encoding)
    (case,) = read_cases([Path("cases.csv")])
    return case


@pytest.mark.parametrize(
    ("header", "row", "expected"),
    [
        ("strength;detail", "80%;12,5\u00a0%", {"strength": 0.8, "detail": 0.125}),
        ("strength;rotate", "1.000;1,500", {"strength": 1, "rotate": 1.5}),
        ("rotate;light", "\u221215°;\u221240 800", {"rotate": -15, "light": (-40, 800)}),
        ("light", "412.375,300.125", {"light": (412, 300)}),
        ("seed", "1.234.567", {"seed": 1234567}),
        ("seed", "1,234,567", {"seed": 1234567}),
        ("seed", "1\u202f000", {"seed": 1000}),
        ("seed;variations", "7,00;2.0", {"seed": 7, "variations": 2}),
        ("x0;y0;X1;Y1", "\u22125;10,4;1 200;800", {"box": (-5, 10, 1200, 800)}),
        ("x0;y0;x1;y1;box", ";;;;1,2,30,40", {"box": (1, 2, 30, 40)}),
    ],
)
def test_formatted_number_is_parsed(header, row, expected):
    case = read_single_case(header, row)
    assert not case.error_message
    assert ComposeSettings.parse(case.settings) == ComposeSettings(**expected)


@pytest.mark.parametrize(
    ("header", "row", "expected_message"),
    [
        ("light", "1.200 800", "1.200 in light is ambiguous, as it can mean 1200 or 1.2"),
        ("box", "0,0,1.200,800", "1.200 in box is ambiguous"),
        ("subject_point", "(5, 6), (1.200, 7)", "1.200 in subject_point is ambiguous"),
        ("seed", "1.000", "1.000 in seed is ambiguous"),
        ("seed", "123,000", "123,000 in seed is ambiguous"),
        ("x0;y0;x1;y1", "0;0;1,200;800", "1,200 in x1 is ambiguous"),
        ("x0;y0;x1;y1", "0;0;;800", "incomplete"),
        ("x0;y0;x1;y1;box", "0;0;9;9;0,0,9,9", "given twice"),
    ],
)
def test_ambiguous_cell_is_reported(header, row, expected_message):
    assert expected_message in read_single_case(header, row).error_message


def test_percentage_is_refused_for_a_setting_that_is_not_a_fraction():
    with pytest.raises(InputError, match="rotate cannot be '80%'"):
        ComposeSettings.parse(read_single_case("rotate", "80%").settings)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["été", "Müller €5", "ñ", "Ærø “œuf”"])
def test_text_is_decoded(name, encoding):
    assert read_single_case("name", name, encoding).name == name


def test_unsupported_code_page_is_refused():
    with pytest.raises(InputError, match="not UTF-8 or Windows-1252"):
        read_single_case("name", "собака", "cp1251")


@pytest.mark.parametrize(
    ("title", "expected_message"),
    [
        ("filp", "did you mean flip"),
        ("sead", "did you mean seed"),
        ("Rotation", "did you mean rotate"),
        ("shadows", "did you mean shadow"),
        ("subject pont", "did you mean subject_point"),
        ("x0;y0;x1", "no y1 column"),
        ("cutter", "give --cutter"),
    ],
)
def test_misspelled_or_unsupported_column_is_refused(title, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_single_case(title, "1")


def test_extra_columns_pass_through_and_update_on_resume():
    create_noise_image(120, 90).save("a.png")
    create_two_color_cutout().save("b.png")
    for sku in ("00123", "=1+1"):
        read_single_case("SKU;Weight;Model;file;=x;Height", f"{sku};-1,5;Zoë;f;;2")
        assert run_command("batch cases.csv -o run --engine none") == 0
        with Path("run/results.csv").open(encoding="utf-8-sig", newline="") as file:
            (row,) = csv.DictReader(file)
        assert Path("run", row["file"]).is_file()
        assert list(row.items())[-6:] == [
            ("SKU", sku.replace("=", "'=")),
            ("Weight", "-1,5"),
            ("Model", "Zoë"),
            ("file (2)", "f"),
            ("'=x", ""),
            ("Height", "2"),
        ]
