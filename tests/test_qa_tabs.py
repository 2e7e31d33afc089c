"""The Inspect, Compare, Reproduce, Vote and Method tabs in Chromium."""

import csv
import re

import pytest

from phd_demo.formats.example_manifest import read_examples
from tests.page_actions import (
    PHONE_CONTEXT_OPTIONS,
    click_button,
    download_file,
    download_image,
    expect,
    get_status_line,
    harmonize_and_download,
    open_tab,
    upload_subject_and_scene,
)
from tests.sample_images import MARSH_PATH, PENGUIN_PATH


def get_captions(page, viewer_id):
    return page.locator(f"#{viewer_id} figcaption")


def test_inspect_shows_latest_result_stages_and_zooms_to_seam(page):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    harmonize_and_download(page)
    open_tab(page, "Inspect")
    crop_captions = get_captions(page, "inspection-crops")
    expect(crop_captions).to_contain_text(["Plain paste", "Result", "What changed"])
    expect(get_captions(page, "stage-previews")).to_contain_text(
        [re.compile(rf"{name}\d+ ms") for name in ("Read", "Place", "Shadow", "Harmonize")]
    )
    expect(get_status_line(page)).to_have_value(re.compile("Your latest result"))
    click_button(page, "Seam", "#inspection-crops")
    assert int(page.locator("#inspection-crops output").text_content()[:-1]) >= 200


def test_compare_synchronizes_zoom_and_downloads_grid(page):
    open_tab(page, "Compare")
    pane_captions = get_captions(page, "comparison-viewer")
    expect(pane_captions).to_have_text(["none", "compact"])
    page.get_by_label("Seeds").check()
    expect(pane_captions).to_contain_text(["Seed 0", "Seed 1", "Seed 2", "Seed 3"])
    page.locator("#comparison-viewer .viewer-viewport").first.click(position={"x": 60, "y": 60})
    transforms = page.locator("#comparison-viewer img").evaluate_all(
        "images => images.map(image => getComputedStyle(image).transform)"
    )
    assert len(set(transforms)) == 1 and transforms[0].startswith("matrix(2,")
    grid = download_image(page, "Grid")
    assert grid.width > 3 * grid.height

    page.get_by_label("PhD's ablations").check()
    expect(get_status_line(page)).to_have_value(re.compile("runs Stable Diffusion 8 times"))
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_visible()


def test_uploaded_images_get_replayable_case_and_no_permalink(page, pipeline, tmp_path):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    composite = harmonize_and_download(page)
    open_tab(page, "Reproduce")
    download_file(page, "Case file").save_as(case_path := tmp_path / "case.zip")
    expect(page.locator("#permalink textarea")).to_have_value("")
    assert pipeline.replay(case_path).image.tobytes() == composite.tobytes()

    page.reload()
    open_tab(page, "Reproduce")
    expect(get_status_line(page)).to_have_value(re.compile("A case file holds"))
    with page.expect_file_chooser() as chooser_info:
        click_button(page, "Replay a case")
    chooser_info.value.set_files(case_path)
    expect(get_status_line(page)).to_have_value("Replayed.")
    assert download_image(page, "PNG").tobytes() == composite.tobytes()


def test_example_permalink_restores_settings(page, server_url, pipeline):
    example = next(example for example in read_examples() if example.subject == PENGUIN_PATH)
    settings = example.settings | {"strength": 0.5}
    expected = pipeline.compose(example.scene, example.subject, **settings)
    page.goto(f"{server_url}?example={example.name}&strength=0.5")
    assert download_image(page, "PNG").tobytes() == expected.image.tobytes()
    open_tab(page, "Reproduce")
    link = page.locator("#permalink textarea")
    expect(link).to_have_value(re.compile(f"^{server_url}.*box="))
    page.goto(link.input_value())
    assert download_image(page, "PNG").tobytes() == expected.image.tobytes()


def test_ballot_hides_methods_until_vote_is_recorded(page):
    open_tab(page, "Vote")
    expect(get_captions(page, "ballot-results")).to_have_text(list("ABCD"))
    assert not re.search("compact|oisson", page.locator("#ballot-results").inner_html())
    click_button(page, "Vote", ".tabitem:visible")
    expect(get_status_line(page)).to_have_value(re.compile("A pick is missing"))
    page.get_by_label("B", exact=True).first.check()
    page.get_by_label("D", exact=True).last.check()
    click_button(page, "Vote", ".tabitem:visible")
    expect(get_status_line(page)).to_have_value(re.compile("Counted"))
    methods = dict(re.findall(r"([A-D]) was ([\w ]+)", get_status_line(page).input_value()))
    page.get_by_role("button", name="Tallies").click()
    expect(page.locator("#win-rates")).to_contain_text("100% (21% to 100%)")
    with download_file(page, "CSV").path().open(encoding="utf-8-sig") as file:
        (vote,) = csv.DictReader(file)
    assert (vote["quality"], vote["likeness"]) == (methods["B"], methods["D"])


@pytest.mark.parametrize("empty_page", [PHONE_CONTEXT_OPTIONS], indirect=True)
def test_method_tab_updates_on_threshold_change_and_fits_phone(page):
    page.locator("#main-tabs .overflow-menu > button").first.click()
    page.locator(".overflow-dropdown button", has_text="Method").click()
    expect(get_captions(page, "ablations")).to_have_count(4)
    expect(page.get_by_text("not of this program")).to_be_visible()
    pixel_count_caption = get_captions(page, "line-mask-steps").nth(1)
    previous_text = pixel_count_caption.text_content()
    page.get_by_label("number input for Color-difference threshold").fill("100")
    expect(pixel_count_caption).not_to_have_text(previous_text)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
