"""Deploying and installing. Each copy of the app is started, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path
from urllib.request import urlopen

import pytest
from gradio_client import Client, handle_file
from huggingface_hub import SpaceCard
from packaging.requirements import Requirement
from PIL import Image

from phd_demo.cli.main import main
from phd_demo.cli.space_files import APP_SOURCE
from phd_demo.research.bench.timing import start_server_process
from tests.mock_hub import install_mock_hub
from tests.processes import run_command
from tests.sample_images import MARSH_PATH, PENGUIN_PATH

REPOSITORY_ROOT = Path(__file__).parents[1]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    return install_mock_hub(monkeypatch, tmp_path)


def assert_app_serves(monkeypatch, directory, *arguments):
    """Offline, and with the libraries but not the checkout on the path."""
    monkeypatch.chdir(directory)
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(directory), sysconfig.get_path("purelib")])
    )
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with start_server_process("-S", *arguments) as server_url:
        client = Client(server_url, verbose=False, download_files=directory)
        gallery = next(
            c for c in client.config["components"] if c["props"].get("elem_id") == "examples"
        )
        thumbnail = gallery["props"]["value"][0]["image"]["path"]
        assert thumbnail.startswith(str(directory))
        assert Image.open(urlopen(f"{server_url}/gradio_api/file={thumbnail}")).size
        path, _ = client.predict(
            handle_file(MARSH_PATH), handle_file(PENGUIN_PATH), api_name="/compose"
        )
        assert Image.open(path).size == (1024, 576)
        client.close()


def test_new_space_is_private_on_zerogpu_and_serves_from_uploaded_files(
    hub, tmp_path, monkeypatch, capsys
):
    main(["deploy", "owner/name", "--dry-run"])
    listed_names = capsys.readouterr().out.split()
    assert not hub.mock_calls

    main(["deploy", "owner/name"])
    assert set(hub.files) == {".gitattributes", *listed_names}
    assert not any("train" in n or "tests" in n for n in listed_names)
    create_options = hub.create_repo.call_args.kwargs
    assert (create_options["private"], create_options["space_hardware"]) == (True, "zero-a10g")
    card = SpaceCard(hub.files["README.md"].decode()).data
    assert (card.sdk, card.sdk_version, card.python_version) == (
        "gradio",
        version("gradio"),
        "3.12.12",
    )
    assert all(re.search(r" [0-9a-f]{40}$", item) for item in card.preload_from_hub)
    specifiers = {
        r.name: r.specifier
        for r in map(Requirement, hub.files["requirements.txt"].decode().splitlines())
    }
    assert (specifiers["torch"], specifiers["torchvision"]) == ("==2.13.0", "==0.28.0")
    assert (
        "2.12.5" in specifiers["pydantic"]
        and not {"spaces", "gradio", "pytest"} & specifiers.keys()
    )
    assert (REPOSITORY_ROOT / "app.py").read_text() == APP_SOURCE

    for name, data in hub.files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert_app_serves(monkeypatch, tmp_path, "app.py")


def test_redeployment_keeps_visibility_hardware_and_other_files(hub):
    hub.files |= dict.fromkeys(["phd_demo/__init__.py", "phd_demo/old.py", "notes.txt"], b"")
    main(["deploy", "owner/name"])
    assert "notes.txt" in hub.files and "phd_demo/old.py" not in hub.files
    assert not (
        hub.create_repo.called
        or hub.update_repo_settings.called
        or hub.request_space_hardware.called
    )
    main(["deploy", "owner/name", "--public", "--hardware", "t4-small", "--votes-dataset", "a/b"])
    hub.update_repo_settings.assert_called_once_with("owner/name", private=False, repo_type="space")
    hub.request_space_hardware.assert_called_once_with("owner/name", "t4-small")
    hub.add_space_variable.assert_called_once_with("owner/name", "PHD_DEMO_VOTES_DATASET", "a/b")


def test_hub_error_is_reported_with_its_remedy(hub, capsys):
    hub.create_repo.side_effect = ConnectionError
    with pytest.raises(SystemExit):
        main(["deploy", "owner/name"])
    assert "hf auth login" in capsys.readouterr().err


@pytest.mark.parametrize(
    "names", [["README.md"], ["app.py", "README.md"], ["phd_demo/__init__.py", "pyproject.toml"]]
)
def test_foreign_space_is_replaced_only_on_request(hub, capsys, names):
    hub.files |= (original_files := dict.fromkeys(names, b"original"))
    assert run_command("deploy owner/name --public") == 2
    assert "--replace" in capsys.readouterr().err
    assert hub.files == original_files and not hub.update_repo_settings.called
    assert run_command("deploy owner/name --replace") == 0
    assert hub.files["app.py"] == APP_SOURCE.encode()


def test_failed_first_deployment_can_be_retried(hub, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hub.create_commit, "side_effect", ConnectionError)
        assert run_command("deploy owner/name") == 1
    assert run_command("deploy owner/name") == 0


@pytest.fixture
def source_copy(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")
    return shutil.copytree(REPOSITORY_ROOT, tmp_path / "source", ignore=ignored)


def test_unlisted_files_are_not_deployed(source_copy):
    stray_names = {
        *("examples/clients.csv", "examples/thumbnails/me.jpg", "examples/licences/keys.txt"),
        *("phd_demo/scratch.py", "phd_demo/ui/static/notes.md", "phd_demo/weights/my.safetensors"),
    }
    for name in stray_names:
        (source_copy / name).touch()
    command = [sys.executable, "-m", "phd_demo", "deploy", "owner/name", "--dry-run"]
    listed_names = set(subprocess.check_output(command, cwd=source_copy, text=True).split())
    assert not listed_names & stray_names
    for pattern in ("examples/*/*.*g", "examples/licences/*", "phd_demo/ui/static/*"):
        paths = {path.relative_to(source_copy).as_posix() for path in source_copy.glob(pattern)}
        assert paths - stray_names <= listed_names


@pytest.mark.parametrize("distribution", ["wheel", "git"])
def test_installed_package_serves_the_page(source_copy, tmp_path, monkeypatch, distribution):
    def run_in_source(*command):
        subprocess.run(command, cwd=source_copy, check=True, capture_output=True)

    if distribution == "wheel":
        run_in_source(
            sys.executable, "-m", "uv", "build", "--python", sys.executable
        )  # through an sdist
        (requirement,) = source_copy.glob("dist/*.whl")
    else:
        run_in_source("git", "init")
        run_in_source("git", "add", ".")
        run_in_source(
            "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "test"
        )
        requirement = f"git+{source_copy.as_uri()}"
    site = tmp_path / "site"
    options = "--no-deps", "--python", sys.executable, "--target", site
    run_in_source(sys.executable, "-m", "uv", "pip", "install", *options, requirement)
    assert_app_serves(monkeypatch, site, str(site / "bin/phd-demo"))
