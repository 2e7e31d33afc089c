"""The compose and generate tabs in Chromium. Without a browser these tests fail, never skip."""

import json
import re
from threading import Event

import numpy as np
import pytest
from PIL import Image

from phd_demo.formats.example_manifest import read_examples
from phd_demo.runtime.progress import report_progress
from tests.page_actions import (
    PHONE_CONTEXT_OPTIONS,
    click_button,
    convert_to_screen_point,
    download_image,
    drag_mouse,
    drag_on_panel,
    expect,
    get_element_center,
    get_sprite_box,
    get_status_line,
    harmonize_and_download,
    open_tab,
    upload_image,
    upload_subject_and_scene,
)
from tests.sample_images import (
    DOG_PATH,
    MARSH_PATH,
    PENGUIN_PATH,
    convert_to_int_array,
    create_solid_image,
    create_two_color_cutout,
)


def compute_mask_box(mask, image_size):
    """Return (left, top, right, bottom), in fractions of `image_size`."""
    return np.divide(Image.fromarray(mask).getbbox(), image_size * 2)


def test_example_click_produces_the_pipeline_result(page, pipeline):
    example = read_examples()[0]
    page.locator("#examples button").first.click()
    expected = pipeline.compose(example.scene, example.subject, **example.settings)
    assert download_image(page, "PNG").tobytes() == expected.image.tobytes()
    jpeg = download_image(page, "JPEG")
    assert (jpeg.format, jpeg.size) == ("JPEG", expected.image.size)
    expect(page.locator("#compose-result .comparison-slider img")).to_have_count(2)
    expect(get_status_line(page)).to_have_value(re.compile(f"the {expected.engine} engine"))
    expect(page.locator(".sprite")).to_be_visible()
    open_tab(page, "Inspect")
    expect(get_status_line(page)).to_have_value(re.compile(re.escape(expected.weights)))


def test_point_prompt_brush_and_drag_determine_subject_position(page):
    upload_subject_and_scene(page, DOG_PATH, MARSH_PATH)
    page.mouse.click(*convert_to_screen_point(page, "subject-picker", 0.5, 0.43))
    expect(page.locator(".prompt-points .positive-point")).to_have_count(1)
    expect(page.locator("#subject-picker .hint")).to_contain_text("Click to choose")
    expect(page.locator("#subject-picker .frame .subject-outline")).to_have_attribute(
        "d", re.compile(r"^M\d")
    )

    page.get_by_role("button", name="Brush").click()
    drag_on_panel(page, "scene-editor", (0.15, 0.5), (0.35, 0.5), (0.35, 0.85))
    painted_box = get_sprite_box(page)
    assert painted_box[[0, 2]] == pytest.approx([0.115, 0.385], abs=0.015)

    page.get_by_role("button", name="Move", exact=True).click()
    drag_on_panel(page, "scene-editor", (0.25, 0.7), (0.65, 0.7))
    moved_box = get_sprite_box(page)
    assert moved_box - painted_box == pytest.approx([0.4, 0, 0.4, 0], abs=0.01)

    composite = convert_to_int_array(harmonize_and_download(page))
    changed_mask = np.abs(composite - convert_to_int_array(Image.open(MARSH_PATH))).max(2) > 45
    assert compute_mask_box(changed_mask, (1024, 576)) == pytest.approx(moved_box, abs=0.03)


def test_pose_gestures_send_no_requests_and_result_matches_sprite(page, tmp_path):
    create_two_color_cutout((160, 80)).save(tmp_path / "flag.png")
    create_solid_image("white", (900, 600)).save(tmp_path / "white.png")
    upload_subject_and_scene(page, tmp_path / "flag.png", tmp_path / "white.png")
    requests = []
    page.on("request", lambda request: request.method == "POST" and requests.append(request.url))

    page.get_by_role("button", name="Box").click()
    drag_on_panel(page, "scene-editor", (0.3, 0.3), (0.7, 0.7))
    center = get_element_center(page, ".sprite")
    corner = get_element_center(page, "[data-handle=resize]")
    drag_mouse(page, corner, (corner + center) / 2)
    assert get_sprite_box(page)[[0, 2]] == pytest.approx([0.4, 0.6], abs=0.01)
    rotate_handle = get_element_center(page, "[data-handle=rotate]")
    drag_mouse(page, rotate_handle, center + np.array([-60, -60]))
    for key in ("f", "Shift+ArrowRight", "+", "ArrowUp", "Control+z"):
        page.keyboard.press(key)
    assert not requests

    red, green, blue = convert_to_int_array(harmonize_and_download(page)).transpose(2, 0, 1)
    subject_mask = np.maximum(red, blue) - green > 40
    subject_box = compute_mask_box(subject_mask, (900, 600))
    assert subject_box == pytest.approx(get_sprite_box(page), abs=0.01)
    red_center = np.argwhere(subject_mask & (red > blue)).mean(0)
    blue_center = np.argwhere(subject_mask & (red < blue)).mean(0)
    assert (red_center > blue_center).all()  # after the flip, red is right of and below blue


def test_eraser_shrinks_region_and_undo_restores_it(page):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    page.get_by_role("button", name="Brush").click()
    drag_on_panel(page, "scene-editor", (0.3, 0.2), (0.3, 0.8))
    drag_on_panel(page, "scene-editor", (0.8, 0.4), (0.8, 0.41))
    two_stroke_box = get_sprite_box(page)
    page.get_by_role("button", name="Eraser").click()
    for x in (0.78, 0.82):
        drag_on_panel(page, "scene-editor", (x, 0.2), (x, 0.6))
    assert get_sprite_box(page)[[0, 2]].mean() == pytest.approx(0.3, abs=0.01)
    for _ in range(2):
        page.locator("#scene-editor").get_by_role("button", name="Undo").click()
    assert get_sprite_box(page) == pytest.approx(two_stroke_box)


@pytest.mark.parametrize("empty_page", [PHONE_CONTEXT_OPTIONS], indirect=True)
def test_phone_layout_has_no_overflow_and_pinch_scales_subject(page):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("#scene-editor .frame").scroll_into_view_if_needed()
    box_before, (x, y) = get_sprite_box(page), get_element_center(page, ".sprite")
    cdp_session = page.context.new_cdp_session(page)
    touch_events = [("touchStart", 10), ("touchMove", 15), ("touchMove", 20), ("touchEnd", 0)]
    for event_type, offset in touch_events:
        points = [{"x": x, "y": y + sign * offset, "id": sign + 1} for sign in (-1, 1) if offset]
        cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    expect(page.locator("#scene-editor").get_by_role("button", name="Undo")).to_be_enabled()
    box_after = get_sprite_box(page)
    assert box_after[2] - box_after[0] == pytest.approx(
        2 * (box_before[2] - box_before[0]), rel=0.05
    )


def test_invalid_input_shows_error_and_preserves_panel_state(page, tmp_path):
    page.get_by_role("button", name="Harmonize").click()
    expect(get_status_line(page)).to_have_value(re.compile("There is no subject"))
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    page.locator("#scene-editor .frame").press("Shift+ArrowLeft")
    box_before = get_sprite_box(page)
    (tmp_path / "notes.jpg").write_text("not an image")
    upload_image(page, "scene-editor", tmp_path / "notes.jpg")
    expect(page.get_by_text("notes.jpg is not an image")).to_be_visible()
    assert get_sprite_box(page) == pytest.approx(box_before)
    assert harmonize_and_download(page).size == (1024, 576)


def test_long_job_shows_progress_and_can_be_cancelled(page, server_pipeline, monkeypatch):
    task_ended = Event()

    def run_until_cancelled(*_):
        try:
            while not task_ended.wait(0.3):
                report_progress("Matching the light")
        finally:
            task_ended.set()

    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    with monkeypatch.context() as patch:
        patch.setattr(server_pipeline.engine, "harmonize", run_until_cancelled)
        page.get_by_role("button", name="Harmonize").click()
        expect(get_status_line(page)).to_have_value("Matching the light…")
        page.get_by_role("button", name="Cancel").click()
        was_cancelled = task_ended.wait(15)
        task_ended.set()
    assert was_cancelled
    expect(get_status_line(page)).to_have_value("Cancelled.")
    assert harmonize_and_download(page).size == (1024, 576)


def test_advanced_settings_are_applied_and_variation_is_selectable(page, server_pipeline):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    page.get_by_role("button", name="Advanced settings").click()
    page.get_by_label("Engine").click()
    page.get_by_role("option", name="sd15").click()
    expect(get_status_line(page)).to_have_value(re.compile("no GPU.*minutes"))
    page.get_by_label("number input for Variations").fill("2")
    expected = (
        server_pipeline.using("sd15").compose(MARSH_PATH, PENGUIN_PATH, variations=2).variations
    )
    assert harmonize_and_download(page).tobytes() == expected[0].image.tobytes()
    result_image = page.locator("#compose-result .comparison-slider img").last
    first_src = result_image.get_attribute("src")
    page.locator("#compose-result .thumbnail-row button").nth(1).click()
    expect(result_image).not_to_have_attribute("src", first_src)
    assert download_image(page, "PNG").tobytes() == expected[1].image.tobytes()


def test_generate_tab_shows_latency_notice_and_generates_scene(page):
    page.get_by_role("tab", name="Into a painted scene").click()
    expect(get_status_line(page)).to_have_value(re.compile("no GPU.*minutes"))
    upload_image(page, "generate-picker", PENGUIN_PATH)
    outline = page.locator("#generate-picker .frame .subject-outline")
    expect(outline).to_have_attribute("d", re.compile(r"^M\d"))
    page.locator(".prompt-panel").get_by_label(re.compile("^ *Prompt")).fill("a beach")
    page.locator(".prompt-panel").get_by_label("Style").fill("ink")
    page.get_by_role("button", name="Generate").click()
    assert convert_to_int_array(download_image(page, "PNG")).any(2).mean() > 0.99


def test_candidate_selection_and_mask_brush_change_outline(page):
    upload_subject_and_scene(page, DOG_PATH, MARSH_PATH)
    outline = page.locator("#subject-picker .frame .subject-outline")
    expect(page.locator("#subject-picker .segmenting")).to_have_count(0)
    initial_path = outline.get_attribute("d")
    page.mouse.click(*convert_to_screen_point(page, "subject-picker", 0.81, 0.2))
    click_button(page, "Choice 2", "#subject-picker")
    expect(page.get_by_role("button", name="Choice 2")).to_have_attribute("aria-pressed", "true")
    assert outline.get_attribute("d") != initial_path

    click_button(page, "More", "#subject-picker")
    click_button(page, "Reset", "#subject-picker")
    expect(outline).to_have_attribute("d", initial_path)
    click_button(page, "Paint in", "#subject-picker")
    drag_on_panel(page, "subject-picker", (0.1, 0.1), (0.3, 0.1))
    expect(outline).not_to_have_attribute("d", initial_path)
    assert outline.get_attribute("d").count("M") > initial_path.count("M")


def test_light_occluder_and_erase_settings_reach_pipeline(page, pipeline):
    upload_subject_and_scene(page, PENGUIN_PATH, DOG_PATH)
    click_button(page, "More", "#scene-editor")
    click_button(page, "Box", "#scene-editor")
    drag_on_panel(page, "scene-editor", (0.4, 0.2), (0.6, 0.8))
    click_button(page, "Clear the area", "#scene-editor")
    click_button(page, "Light", "#scene-editor")
    drag_on_panel(page, "scene-editor", (0.5, 0.1), (0.1, 0.3))
    click_button(page, "Keep in front", "#scene-editor")
    page.mouse.click(*convert_to_screen_point(page, "scene-editor", 0.5, 0.43))
    expect(page.locator(".occluders img")).to_be_visible()
    composite = harmonize_and_download(page)

    page.get_by_role("tab", name="Reproduce").click()
    expect(page.locator("#recipe textarea")).to_have_value(re.compile("in_front"))
    settings = json.loads(page.locator("#recipe textarea").input_value())["settings"]
    assert settings["erase"] and len(settings["in_front"]) == 1
    assert settings["light"] == pytest.approx([102, 230], abs=4)
    assert (
        composite.tobytes() == pipeline.compose(DOG_PATH, PENGUIN_PATH, **settings).image.tobytes()
    )


def test_add_subject_is_lossless_and_undo_restores_previous_scene(page, pipeline):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    first_composite = harmonize_and_download(page)
    original_src = page.locator("#scene-editor .source-image").get_attribute("src")
    click_button(page, "Add another subject")
    expect(page.locator("#scene-editor .source-image")).not_to_have_attribute("src", original_src)
    page.locator("#scene-editor .frame").press("f")
    expected = pipeline.compose(first_composite, PENGUIN_PATH, flip=True)
    assert harmonize_and_download(page).tobytes() == expected.image.tobytes()

    for _ in range(2):
        click_button(page, "Undo", "#scene-editor")
    expect(page.locator("#scene-editor .source-image")).to_have_attribute("src", original_src)
    assert harmonize_and_download(page).tobytes() == first_composite.tobytes()
    click_button(page, "Other lightings")
    expect(page.locator("#compose-result .thumbnail-row img")).to_have_count(4)


def test_file_name_is_escaped_in_toast(page, tmp_path):
    (path := tmp_path / "<b>bold<b> ${1+1}.jpg").write_text("not an image")
    upload_image(page, "scene-editor", path)
    expect(page.locator(".toast-body")).to_contain_text("bold")
    expect(page.locator(".toast-body b")).to_have_count(0)
