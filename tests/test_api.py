"""The /compose endpoint, and the cancellation of background tasks."""

from threading import Event

import pytest
from gradio_client import handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from phd_demo.runtime.progress import report_progress
from phd_demo.ui.background_tasks import run_with_progress
from tests.sample_images import DOG_PATH, MARSH_PATH, PENGUIN_PATH, create_two_color_cutout


def test_compose_endpoint_matches_pipeline_output(client, pipeline):
    settings = {"box": [100, 250, 420, 540], "subject_point": [[520, 330]], "flip": True}
    scene, subject = handle_file(MARSH_PATH), handle_file(DOG_PATH)
    path, metadata = client.predict(scene=scene, subject=subject, api_name="/compose", **settings)
    expected = pipeline.compose(MARSH_PATH, DOG_PATH, **settings)
    assert Image.open(path).tobytes() == expected.image.tobytes()
    assert (metadata["engine"], metadata["weights"]) == ("compact", expected.weights)


def test_compose_is_only_endpoint_and_server_listens_on_loopback(client, server_url):
    assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/compose"]
    assert server_url.startswith("http://127.0.0.1:")


def test_invalid_input_returns_its_error_message(client):
    scene, subject = handle_file(MARSH_PATH), handle_file(PENGUIN_PATH)
    with pytest.raises(AppError, match="There is no subject"):
        client.predict(scene, api_name="/compose")
    with pytest.raises(AppError, match="outside the scene"):
        client.predict(scene, subject, box=[2000, 0, 2100, 99], api_name="/compose")


def test_error_message_names_keyword_and_not_control_label(client):
    scene, subject = handle_file(MARSH_PATH), handle_file(PENGUIN_PATH)
    with pytest.raises(AppError, match="cannot use negative_prompt;"):
        client.predict(scene, subject, negative_prompt="blur", api_name="/compose")


def test_server_side_path_is_rejected(client, tmp_path):
    create_two_color_cutout().save(private_path := tmp_path / "private.png")
    for subject in (str(private_path), {"path": str(private_path)}):
        with pytest.raises(AppError, match="not an uploaded file"):
            client.predict(handle_file(MARSH_PATH), subject, api_name="/compose")


def test_closing_generator_cancels_task_at_next_progress_report():
    may_continue, task_ended, completed_steps = Event(), Event(), []

    def run_two_stages():
        try:
            report_progress("First")
            may_continue.wait(10)
            report_progress("Second")
            completed_steps.append("end")
        finally:
            task_ended.set()

    progress_generator = run_with_progress(run_two_stages, str.upper)
    assert "FIRST" in progress_generator
    progress_generator.close()
    may_continue.set()
    assert task_ended.wait(10) and not completed_steps
