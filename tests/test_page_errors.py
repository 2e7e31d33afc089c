"""The page with unusual file names, invalid settings, internal errors and no GPU quota."""

import re
import shutil

import pytest
from gradio_client import handle_file

from phd_demo import InputError, ModelError, Pipeline
from phd_demo.formats.example_manifest import read_examples
from phd_demo.formats.vote_store import VoteStore
from phd_demo.runtime.cache import RETENTION_MINUTES, expire_all_caches
from phd_demo.ui import app_context
from phd_demo.ui.request_validation import format_error_message
from phd_demo.ui.settings import ServerSettings
from tests.mock_hub import install_mock_hub
from tests.page_actions import (
    click_button,
    expect,
    get_status_line,
    harmonize_and_download,
    open_tab,
    upload_image,
    upload_subject_and_scene,
)
from tests.sample_images import DOG_PATH, MARSH_PATH, PENGUIN_PATH
from tests.test_sharing import start_server


def raise_internal_error(*_, **__):
    raise KeyError("/private/path")


def test_file_names_with_unicode_spaces_and_joiners_are_accepted(page, client, tmp_path):
    scene_path = shutil.copy(MARSH_PATH, tmp_path / "Screenshot at 9.41.00\u202fAM\u00a0(2).jpg")
    subject_path = shutil.copy(PENGUIN_PATH, tmp_path / "ペンギン\u3000می\u200cرود.png")
    assert client.predict(handle_file(scene_path), handle_file(subject_path), api_name="/compose")
    upload_subject_and_scene(page, subject_path, scene_path)
    assert harmonize_and_download(page).size == (1024, 576)


def test_internal_error_shows_a_message_and_the_page_recovers(page, monkeypatch):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    message = re.compile(r"^An internal error occurred \(KeyError\); [^/]*$")
    with monkeypatch.context() as patch:
        patch.setattr(Pipeline, "run_job", raise_internal_error)
        click_button(page, "Harmonize")
        expect(get_status_line(page)).to_have_value(message)
    assert harmonize_and_download(page).size == (1024, 576)
    monkeypatch.setattr(Pipeline, "run_job", raise_internal_error)
    monkeypatch.setattr(Pipeline, "estimate_coarse_mask", raise_internal_error)
    upload_image(page, "subject-picker", DOG_PATH)
    expect(page.locator("#subject-picker .hint")).to_have_text(message)
    open_tab(page, "Vote")
    expect(get_status_line(page)).to_have_value(message)


@pytest.mark.parametrize(
    ("message", "parameters", "expected"),
    [
        ("preset ignores steps; omit steps.", ["steps"], "preset ignores Steps; omit steps."),
        ("subject_box, boxes and box", ["box"], "subject_box, boxes and Box"),
        ("subject_box and box", ["subject_box", "box"], "The subject's box and Box"),
        ("fast_vae has no control", ["fast_vae"], "fast_vae has no control"),
    ],
)
def test_label_replaces_first_whole_word_of_each_parameter(message, parameters, expected):
    assert format_error_message(InputError(message, parameters=parameters)) == expected


def test_result_status_and_toasts_show_control_labels(page, server_url):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    page.get_by_role("button", name="Advanced settings").click()
    open_tab(page, "Stable Diffusion")
    page.get_by_label("Negative prompt").first.fill("blur")
    click_button(page, "Harmonize")
    expect(get_status_line(page)).to_have_value(re.compile("cannot use Negative prompt;"))
    expect(page.locator(".toast-body")).to_contain_text("cannot use Negative prompt;")

    page.goto(f"{server_url}?example={read_examples()[0].name}&strength=5")
    expect(page.locator(".toast-body")).to_contain_text("Strength cannot be")


def test_panel_hints_and_qa_status_show_control_labels(page, monkeypatch):
    def raise_input_error(*_, **__):
        raise InputError("line_mask is invalid; change it.", parameters=["line_mask"])

    expected = "Line mask is invalid; change it."
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    for method_name in ("segment_occluders", "segment_subject", "run_job"):
        monkeypatch.setattr(Pipeline, method_name, raise_input_error)
    click_button(page, "More", "#scene-editor")
    click_button(page, "Keep in front", "#scene-editor")
    page.locator("#scene-editor .frame").click()
    expect(page.locator("#scene-editor .hint")).to_have_text(expected)
    page.locator("#subject-picker .frame").click()
    expect(page.locator("#subject-picker .hint")).to_have_text(expected)
    open_tab(page, "Vote")
    expect(get_status_line(page)).to_have_value(expected)


@pytest.mark.parametrize("has_quota", [True, False])
def test_vote_runs_sd15_only_on_request(
    empty_page, server_pipeline, tmp_path, monkeypatch, has_quota
):
    pipeline, sd15_calls = server_pipeline.using("sd15"), []

    def harmonize_on_gpu(inputs, settings):
        sd15_calls.append(settings)
        if not has_quota:
            raise ModelError("No GPU could be used (quota exceeded); try again later.")
        return server_pipeline.engine.harmonize(inputs, settings)

    monkeypatch.setattr(pipeline.engine, "harmonize", harmonize_on_gpu)
    with start_server(pipeline, ServerSettings(votes=str(tmp_path / "votes.sqlite"))) as server_url:
        empty_page.goto(server_url)
        open_tab(empty_page, "Vote")
        expect(get_status_line(empty_page)).to_have_value(re.compile("Four methods"))
        assert not sd15_calls

        checkbox = empty_page.get_by_label("Include Stable Diffusion")
        first_image = empty_page.locator("#ballot-results img").first
        previous_src = first_image.get_attribute("src")
        checkbox.click()
        expect(first_image).not_to_have_attribute("src", previous_src)
        expected_status = re.compile("Four" if has_quota else "quota exceeded")
        expect(get_status_line(empty_page)).to_have_value(expected_status)
        expect(checkbox).to_be_checked(checked=has_quota)
        for radio in empty_page.get_by_label("A", exact=True).all():
            radio.check()
        click_button(empty_page, "Vote", ".tabitem:visible")
        expect(get_status_line(empty_page)).to_have_value(re.compile("Counted"))
    assert len(sd15_calls) == (2 if has_quota else 1)
    assert ("sd15" in VoteStore(tmp_path / "votes.sqlite").compute_win_rates()) == has_quota


@pytest.mark.parametrize("cache_bytes", [256 << 20, 1])
def test_opening_a_tab_does_not_rerun_sd15(empty_page, server_pipeline, monkeypatch, cache_bytes):
    pipeline, sd15_calls = server_pipeline.using("sd15"), []

    def harmonize_on_gpu(inputs, settings):
        sd15_calls.append(settings)
        return server_pipeline.engine.harmonize(inputs, settings)

    monkeypatch.setattr(pipeline.engine, "harmonize", harmonize_on_gpu)
    monkeypatch.setattr(app_context, "_RESULT_CACHE_BYTES", cache_bytes)
    with start_server(pipeline, ServerSettings()) as server_url:
        empty_page.goto(server_url)
        upload_subject_and_scene(empty_page, PENGUIN_PATH, MARSH_PATH)
        harmonize_and_download(empty_page)
        open_tab(empty_page, "Inspect")
        expect(get_status_line(empty_page)).to_have_value(re.compile("Your latest result"))
        assert len(sd15_calls) == 1

        expire_all_caches(60 * RETENTION_MINUTES + 1)
        for tab_name in ("Reproduce", "Method", "Compare", "Inspect"):
            open_tab(empty_page, tab_name)
            expect(get_status_line(empty_page)).to_have_value(re.compile("has expired"))
    assert len(sd15_calls) == 1


def test_evicted_compact_result_is_recomputed(page):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    harmonize_and_download(page)
    expire_all_caches(60 * RETENTION_MINUTES + 1)
    open_tab(page, "Inspect")
    expect(get_status_line(page)).to_have_value(re.compile("Your latest result"))


def test_synced_method_names_are_escaped(empty_page, server_pipeline, tmp_path, monkeypatch):
    name = "<img src=x>![a](x) [b](/c) **d** $$e$$ ${7*7} {{f}} `g`"
    csv_text = f"id,day,program,example,methods,quality,likeness\n1,d,p,e,{name},{name},{name}\n"
    install_mock_hub(monkeypatch, tmp_path, {"votes.csv": csv_text.encode()})
    settings = ServerSettings(votes=str(tmp_path / "votes.sqlite"), votes_dataset="owner/votes")
    with start_server(server_pipeline, settings) as server_url:
        empty_page.goto(server_url)
        open_tab(empty_page, "Vote")
        empty_page.get_by_role("button", name="Tallies").click()
        cell = empty_page.locator("#win-rates td").first
        expect(cell).to_have_text(name)
        assert cell.locator("*").count() == 0
