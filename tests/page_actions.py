"""Playwright helpers that operate the page as a visitor does."""

import numpy as np
from PIL import Image
from playwright.sync_api import expect

expect.set_options(timeout=60_000)
DESKTOP_CONTEXT_OPTIONS = {"viewport": {"width": 1440, "height": 900}}
PHONE_CONTEXT_OPTIONS = {
    "viewport": {"width": 390, "height": 844},
    "has_touch": True,
    "is_mobile": True,
}


def upload_image(page, panel_id, path):
    with page.expect_file_chooser() as chooser_info:
        page.locator(f"#{panel_id} [data-action=choose-file]:visible").click()
    chooser_info.value.set_files(path)


def upload_subject_and_scene(page, subject, scene):
    upload_image(page, "subject-picker", subject)
    upload_image(page, "scene-editor", scene)
    expect(page.locator(".sprite")).to_be_visible()


def convert_to_screen_point(page, panel_id, x, y):
    """`x` and `y` are fractions of the panel's image."""
    frame = page.locator(f"#{panel_id} .frame").bounding_box()
    return frame["x"] + x * frame["width"], frame["y"] + y * frame["height"]


def get_element_center(page, selector):
    box = page.locator(selector).bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def drag_mouse(page, start, *waypoints):
    page.mouse.move(*start)
    page.mouse.down()
    for waypoint in waypoints:
        page.mouse.move(*waypoint, steps=4)
    page.mouse.up()


def drag_on_panel(page, panel_id, *points):
    """Each point is (x, y), in fractions of the panel's image."""
    drag_mouse(page, *(convert_to_screen_point(page, panel_id, *point) for point in points))


def get_sprite_box(page):
    """Return the subject's (left, top, right, bottom), in fractions of the scene."""
    frame = page.locator("#scene-editor .frame").bounding_box()
    box = page.locator(".sprite").bounding_box()
    x, y = box["x"] - frame["x"], box["y"] - frame["y"]
    return np.divide(
        [x, y, x + box["width"], y + box["height"]], [frame["width"], frame["height"]] * 2
    )


def download_file(page, label):
    button = page.get_by_role("button", name=label)
    expect(button).to_be_enabled()
    with page.expect_download() as download_info:
        button.click()
    return download_info.value


def download_image(page, label):
    return Image.open(download_file(page, label).path())


def harmonize_and_download(page):
    result_images = page.locator("#compose-result .comparison-slider img")
    previous_src = result_images.last.get_attribute("src") if result_images.count() else "none"
    page.get_by_role("button", name="Harmonize").click()
    expect(result_images.last).not_to_have_attribute("src", previous_src)
    return download_image(page, "PNG")


def get_status_line(page):
    return page.locator(".status-line textarea:visible")


def click_button(page, name, within="body"):
    page.locator(within).get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name, exact=True).click()


def has_no_horizontal_overflow(page):
    """A mobile browser widens `innerWidth` to fit the content, so compare with the viewport."""
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
