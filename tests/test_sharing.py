"""Access control, limits and concurrency of a shared server, tested on loopback."""

import json
import os
import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Event, Semaphore, Thread

import httpx
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from phd_demo import InputError, Pipeline
from phd_demo.composition import SceneSettings, SelectionSettings
from phd_demo.runtime.cache import RETENTION_MINUTES
from phd_demo.ui.app_context import MAX_EXPENSIVE_JOBS
from phd_demo.ui.request_validation import parse_panel_value
from phd_demo.ui.retention import delete_expired_data
from phd_demo.ui.server import build_page, launch_page
from phd_demo.ui.settings import RegionSettings, ServerSettings
from tests.page_actions import (
    expect,
    get_status_line,
    harmonize_and_download,
    upload_subject_and_scene,
)
from tests.sample_images import (
    DOG_PATH,
    MARSH_PATH,
    PENGUIN_PATH,
    arbitrary_json,
    create_noise_image,
    create_two_color_cutout,
)


def submit_compose(client, scene=MARSH_PATH, **settings):
    return client.submit(
        handle_file(scene), handle_file(PENGUIN_PATH), api_name="/compose", **settings
    )


@contextmanager
def start_server(pipeline, settings):
    """Build the page with `settings`, but listen only on loopback."""
    page = build_page(pipeline, settings)
    loopback_settings = ServerSettings(auth=settings.auth)
    try:
        yield launch_page(page, loopback_settings, prevent_thread_lock=True, quiet=True)
    finally:
        page.close()


def test_no_route_fetches_urls(server_url, client):
    was_requested = Event()

    class MockHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            was_requested.set()
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), MockHandler) as mock_server:
        Thread(target=mock_server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{mock_server.server_port}/a.jpg"
        with pytest.raises(AppError, match="does not download links"):
            submit_compose(client, url).result()
        for route in ("file=", "file/", "proxy="):
            response = httpx.get(f"{server_url}gradio_api/{route}{url}")
            assert response.status_code == 403
            assert response.text == "This server does not offer that."
        mock_server.shutdown()
    assert not was_requested.is_set()


def test_history_monitoring_and_analytics_are_disabled(server_url, client):
    for route in (
        "monitoring",
        "gradio_api/deep_link?session_hash=a",
        "gradio_api/run-history/records",
    ):
        assert httpx.get(server_url + route).status_code == 403
    assert not client.config["analytics_enabled"]


def test_page_makes_no_third_party_requests(empty_page, server_url):
    third_party_urls = []

    def abort_request(route):
        third_party_urls.append(route.request.url)
        route.abort()

    empty_page.route(lambda url: not url.startswith(server_url), abort_request)
    empty_page.goto(server_url)
    upload_subject_and_scene(empty_page, PENGUIN_PATH, MARSH_PATH)
    harmonize_and_download(empty_page)
    assert not third_party_urls


def test_served_paths_are_random_and_listing_and_traversal_are_refused(
    server_url, client, served_directory, tmp_path
):
    submit_compose(client).result()
    result_path = next(served_directory.rglob("composite.png"))
    assert re.fullmatch(r"[0-9a-f]{40}", result_path.parent.name)
    assert result_path.parents[1].stat().st_mode & 0o077 == 0
    create_two_color_cutout().save(private_path := tmp_path / "private.png")
    relative_path = os.path.relpath(private_path, result_path.parent)
    traversal_path = f"{result_path.parent}/{relative_path}".replace("..", "%2E%2E")
    for path in (result_path.parent, result_path.parents[1], private_path, traversal_path):
        assert httpx.get(f"{server_url}gradio_api/file={path}").status_code == 403


def test_latest_result_is_isolated_per_session(page, browser, server_url):
    upload_subject_and_scene(page, PENGUIN_PATH, MARSH_PATH)
    harmonize_and_download(page)
    with browser.new_context(viewport={"width": 1440, "height": 900}) as other_context:
        other_page = other_context.new_page()
        other_page.goto(server_url)
        other_page.get_by_role("tab", name="Inspect").click()
        expect(get_status_line(other_page)).to_have_value(re.compile("The first example"))


def test_files_and_cached_images_expire_after_retention_period(
    client, server_pipeline, served_directory
):
    submit_compose(client).result()
    image = server_pipeline.load_image(MARSH_PATH, "scene")
    delete_expired_data(served_directory, lookahead_seconds=0)
    assert (
        list(served_directory.rglob("*.png"))
        and server_pipeline.load_image(MARSH_PATH, "scene") is image
    )
    delete_expired_data(served_directory, lookahead_seconds=60 * RETENTION_MINUTES + 1)
    assert not list(served_directory.glob("*/*"))
    assert server_pipeline.load_image(MARSH_PATH, "scene") is not image
    assert submit_compose(client).result()


def test_oversized_request_gets_413(server_url):
    body = json.dumps(
        {"data": ["x" * 5_000_000], "fn_index": 0, "session_hash": secrets.token_hex(5)}
    )
    assert httpx.post(f"{server_url}gradio_api/queue/join", content=body).status_code == 413


@given(st.sampled_from([SelectionSettings, SceneSettings, RegionSettings]), st.data())
def test_arbitrary_panel_value_parses_or_raises_input_error(group, data):
    names = st.sampled_from(["file", *group.model_fields])
    fields = st.dictionaries(names, arbitrary_json)
    value = data.draw(arbitrary_json | fields.map(lambda drawn: {"file": str(DOG_PATH)} | drawn))
    try:
        assert parse_panel_value(value, "scene", group)[0] == DOG_PATH
    except InputError as error:
        assert "; " in str(error)


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": 51},
        {"variations": 5},
        {"in_front": [(1, 1)] * 9},
        {"subject_point": [(1, 1)] * 65},
        {"mend": [(1, 1, 1)] * 201},
        {"mend": (1,) * 2003},
        {"prompt": "a" * 501},
    ],
)
def test_setting_above_limit_is_rejected_before_images_are_read(settings):
    with pytest.raises(InputError, match=r"cannot be .*give .*\d"):
        Pipeline().compose("not-read.png", "not-read.png", **settings)


def test_shared_server_requires_login_and_refuses_expensive_engine(tmp_path):
    settings = ServerSettings(share=True, auth="ann:pass:word", votes=str(tmp_path / "votes"))
    with start_server(Pipeline(engine="none"), settings) as server_url:
        assert (
            httpx.post(f"{server_url}gradio_api/upload", files={"files": b"x"}).status_code == 401
        )
        client = Client(
            server_url, auth=("ann", "pass:word"), verbose=False, download_files=tmp_path
        )
        with closing(client):
            with pytest.raises(AppError, match="does not run Stable Diffusion"):
                submit_compose(client, engine="sd15").result()
            assert submit_compose(client).result()[1]["engine"] == "none"


def test_expensive_jobs_do_not_block_segmentation_or_cheap_jobs(
    client, page, server_pipeline, monkeypatch
):
    started, may_finish = Semaphore(0), Event()
    engine = server_pipeline.using("sd15").engine
    original_harmonize = engine.harmonize

    def harmonize_after_release(*arguments):
        started.release()
        may_finish.wait(120)
        return original_harmonize(*arguments)

    monkeypatch.setattr(engine, "harmonize", harmonize_after_release)
    expensive_jobs = [
        submit_compose(client, engine="sd15", steps=1) for _ in range(MAX_EXPENSIVE_JOBS)
    ]
    try:
        assert all(started.acquire(timeout=60) for _ in expensive_jobs)
        with pytest.raises(AppError, match="is busy"):
            submit_compose(client, engine="sd15").result()
        upload_subject_and_scene(page, DOG_PATH, MARSH_PATH)
        assert harmonize_and_download(page).size == (1024, 576)
        assert not any(job.done() for job in expensive_jobs)
    finally:
        may_finish.set()
    assert all(job.result()[1]["engine"] == "sd15" for job in expensive_jobs)


def test_sixteen_concurrent_clients_match_sequential_results(server_url, pipeline, tmp_path):
    scene_paths = [tmp_path / f"{index}.png" for index in range(16)]
    for index, scene_path in enumerate(scene_paths):
        create_noise_image(120, 90, index).save(scene_path)
    (invalid_path := tmp_path / "invalid.jpg").write_text("not an image")

    def run_client(scene_path):
        """Interleave valid, invalid and cancelled requests. Return the distinct images by seed."""
        images_by_seed = {}
        client = Client(server_url, verbose=False, download_files=tmp_path / scene_path.stem)
        with closing(client):
            for index in range(19):
                seed, is_invalid, is_cancelled = index % 3, index % 6 == 1, index % 6 == 4
                path = invalid_path if is_invalid else scene_path
                job = submit_compose(client, path, seed=seed, vary=seed > 1)
                if is_invalid:
                    with pytest.raises(AppError, match="not an image"):
                        job.result()
                elif is_cancelled:
                    time.sleep(0.2)
                    job.cancel()
                else:
                    pixels = Image.open(job.result()[0]).tobytes()
                    images_by_seed.setdefault(seed, set()).add(pixels)
        return images_by_seed

    with ThreadPoolExecutor(16) as executor:
        client_outputs = list(executor.map(run_client, scene_paths))
    for path, images_by_seed in zip(scene_paths, client_outputs, strict=True):
        expected = {
            seed: {pipeline.compose(path, PENGUIN_PATH, seed=seed, vary=seed > 1).image.tobytes()}
            for seed in (0, 2)
        }
        assert images_by_seed == expected
