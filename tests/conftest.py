import shutil

import pytest
from gradio_client import Client
from hypothesis import settings
from playwright.sync_api import sync_playwright

from phd_demo import Pipeline
from phd_demo.research.training.random_init_models import ModelDimensions, save_random_models
from phd_demo.ui.server import build_page, launch_page
from phd_demo.ui.settings import ServerSettings
from tests.page_actions import DESKTOP_CONTEXT_OPTIONS, expect
from tests.sample_images import create_disk_mask, create_noise_image

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def pipeline():
    """With the real SAM 2.1 and the shipped weights."""
    return Pipeline(engine="compact")


@pytest.fixture(scope="session")
def paste_only_pipeline():
    return Pipeline(engine="none")


@pytest.fixture(scope="session")
def server_pipeline(tiny_models):
    """The page's pipeline: compact unless a visitor chooses sd15, which is tiny."""
    return Pipeline(engine="sd15", **tiny_models).using("compact")


@pytest.fixture(scope="session", autouse=True)
def served_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(directory := tmp_path_factory.mktemp("files")))
        yield directory / "served"


@pytest.fixture(scope="session")
def server_url(server_pipeline, tmp_path_factory):
    page = build_page(
        server_pipeline,
        ServerSettings(votes=str(tmp_path_factory.mktemp("votes") / "votes.sqlite")),
    )
    yield launch_page(page, prevent_thread_lock=True, quiet=True)
    page.close()


@pytest.fixture(scope="session")
def client(server_url, tmp_path_factory):
    client = Client(server_url, verbose=False, download_files=tmp_path_factory.mktemp("downloads"))
    yield client
    client.close()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def empty_page(request, browser):
    """A browser page with no URL loaded. A JavaScript error fails the test."""
    errors = []
    with browser.new_context(**getattr(request, "param", DESKTOP_CONTEXT_OPTIONS)) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "watch callback" in line.text and errors.append(line.text))
        yield page
    assert not errors


@pytest.fixture
def page(empty_page, server_url):
    empty_page.goto(server_url)
    expect(empty_page.locator("#examples img").first).to_be_visible()
    return empty_page


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Random weights in the layout of SD 1.5 and its add-ons, as keywords for `Pipeline`."""
    dimensions = ModelDimensions(
        8, (16, 16, 32, 32), (8, 8, 8, 8), 2, 4, (True, True, True, False), (16, 1), (16, 1)
    )
    return save_random_models(dimensions, tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def training_data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    (directory / "images").mkdir()
    (directory / "masks").mkdir()
    for index in range(16):
        create_noise_image(8, 6, index).resize((96, 72)).save(directory / f"images/{index}.png")
        create_disk_mask((96, 72), (30 + index, 36), 20).save(directory / f"masks/{index}.png")
    (directory / "images/bad.png").write_text("not an image")
    return directory
