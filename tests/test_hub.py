"""Revisions and variants, through the real Hub client and diffusers on an in-process transport."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx2
import huggingface_hub
import pytest
import torch
from diffusers import ControlNetModel, StableDiffusionPipeline
from huggingface_hub import constants
from huggingface_hub.utils._http import default_client_factory
from transformers import CLIPTextModel
from transformers.utils import logging as transformers_logging

from phd_demo import ModelError
from phd_demo.composition import HarmonizeSettings
from phd_demo.engines.sd15.engine import Sd15Engine
from phd_demo.engines.sd15.model_loading import Sd15Models
from phd_demo.engines.settings import DiffusionModelSettings, ModelSettings
from phd_demo.runtime import hub_models
from phd_demo.runtime.hub_models import HubModel

PINNED_COMMIT, NEWER_COMMIT = "a" * 40, "b" * 40
PINNED_MODEL = HubModel("A model", "owner/model", ("config.json", "weights"), PINNED_COMMIT)
DEFAULT_SETTINGS = ModelSettings()


class MockHub:
    """Serves directories as commits. The commit that was added last is the main branch."""

    def __init__(self):
        self.commits, self.downloads, self.request_count = {}, [], 0
        self.is_mirror = self.is_offline = False

    def add_commit(self, repository, commit, directory):
        self.commits.setdefault(repository, {})[commit] = {
            path.relative_to(directory).as_posix(): path.read_bytes()
            for path in Path(directory).rglob("*")
            if path.is_file()
        }

    def handle_request(self, request):
        self.request_count += 1
        if self.is_offline:
            raise huggingface_hub.errors.OfflineModeIsEnabled
        pattern = r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|revision|tree)/([^/]+)/?(.*))?"
        repository, route, revision, filename = re.fullmatch(pattern, request.url.path).groups()
        commits = self.commits.get(repository, {None: None})
        main_commit = list(commits)[-1]
        commit = main_commit if revision in ("main", None) else revision
        if self.is_mirror and commit != main_commit:
            return httpx2.Response(404)  # without X-Error-Code
        if (files := commits.get(commit)) is None:
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if route == "tree":
            entries = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": digest}
                for name, digest in digests.items()
            ]
            return httpx2.Response(200, json=entries)
        if route != "resolve":
            siblings = [{"rfilename": name} for name in files]
            return httpx2.Response(
                200, json={"id": repository, "sha": commit, "siblings": siblings}
            )
        headers = {"X-Repo-Commit": commit}
        if filename not in files:
            return httpx2.Response(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if request.method == "GET":
            self.downloads.append(filename)
        headers["ETag"] = digests[filename]
        return httpx2.Response(200, headers=headers, content=files[filename])


@pytest.fixture
def mock_hub(monkeypatch, tmp_path):
    server = MockHub()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    transport = httpx2.MockTransport(server.handle_request)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=transport))
    yield server
    huggingface_hub.set_client_factory(default_client_factory)


@pytest.fixture
def updated_hub(mock_hub, tmp_path):
    """A mock Hub whose main branch is newer than the pinned commit."""
    for commit in (PINNED_COMMIT, NEWER_COMMIT):
        (directory := tmp_path / commit).mkdir()
        for name in PINNED_MODEL.files:
            (directory / name).write_text(commit)
        mock_hub.add_commit(PINNED_MODEL.repository, commit, directory)
    return mock_hub


def assert_loads_commit(expected_commit):
    model = PINNED_MODEL.resolve_revision()
    assert model.load_with(lambda directory: (directory / "weights").read_text()) == expected_commit
    assert model.identifier == f"owner/model@{expected_commit[:12]}"


def test_every_default_repository_is_pinned():
    revisions = [
        model.revision for model in vars(hub_models).values() if isinstance(model, HubModel)
    ]
    revisions += [
        hub_models.DEFAULT_SOURCE_REVISIONS[source] for _, source in DiffusionModelSettings()
    ]
    assert len(revisions) == 8 and all(re.fullmatch("[0-9a-f]{40}", r) for r in revisions)


def test_pinned_commit_is_loaded_and_cached(updated_hub):
    assert_loads_commit(PINNED_COMMIT)
    request_count = updated_hub.request_count
    assert_loads_commit(PINNED_COMMIT)
    assert updated_hub.request_count == request_count


def test_mirror_falls_back_to_main_branch_and_reports_its_commit(updated_hub):
    updated_hub.is_mirror = True
    assert_loads_commit(NEWER_COMMIT)


def test_offline_cache_falls_back_to_main_branch_and_reports_its_commit(updated_hub):
    for name in PINNED_MODEL.files:  # as version 0.2.0 downloads them
        huggingface_hub.hf_hub_download(PINNED_MODEL.repository, name)
    updated_hub.is_offline = True
    assert_loads_commit(NEWER_COMMIT)


@pytest.fixture(scope="module")
def variant_models(tiny_models, tmp_path_factory):
    """`tiny_models`, with fp16 variants of the backbone and the module."""
    directory = tmp_path_factory.mktemp("variants")
    models = {name: shutil.copytree(path, directory / name) for name, path in tiny_models.items()}
    for name, loader in (("model", StableDiffusionPipeline), ("module", ControlNetModel)):
        network = loader.from_pretrained(tiny_models[name], dtype=torch.float16)
        network.save_pretrained(models[name], variant="fp16")
    return models


def publish_default_models(mock_hub, models, commit=None):
    for name, source in DiffusionModelSettings():
        mock_hub.add_commit(
            source, commit or hub_models.DEFAULT_SOURCE_REVISIONS[source], models[name]
        )


def assert_models_load(dtype, settings=DEFAULT_SETTINGS):
    models = Sd15Models(settings, "cpu")
    models.dtype = dtype
    assert models.backbone.unet.dtype == models.module.dtype == dtype


@pytest.mark.parametrize(
    ("dtype", "has_variant", "expects_variant"),
    [(torch.float16, True, True), (torch.float16, False, False), (torch.float32, True, False)],
)
def test_fp16_variant_is_downloaded_only_for_half_precision(
    mock_hub, tiny_models, variant_models, dtype, has_variant, expects_variant
):
    publish_default_models(mock_hub, variant_models if has_variant else tiny_models)
    assert_models_load(dtype)
    weight_files = [name for name in mock_hub.downloads if name.endswith(".safetensors")]
    assert [".fp16." in name for name in weight_files] == [expects_variant] * 5


def test_local_directory_without_variant_loads_in_half_precision(tiny_models):
    assert_models_load(torch.float16, ModelSettings(**tiny_models))


@pytest.mark.parametrize("commit", [None, NEWER_COMMIT])
def test_offline_full_precision_cache_loads_in_half_precision(mock_hub, variant_models, commit):
    publish_default_models(mock_hub, variant_models, commit)
    StableDiffusionPipeline.from_pretrained(DEFAULT_SETTINGS.model, use_safetensors=True)
    ControlNetModel.from_pretrained(DEFAULT_SETTINGS.module, use_safetensors=True)
    mock_hub.is_offline = True
    assert_models_load(torch.float16)


@pytest.mark.parametrize("is_mirror", [False, True])
def test_sd15_reports_loaded_commits(mock_hub, tiny_models, tmp_path, is_mirror):
    publish_default_models(mock_hub, tiny_models)
    publish_default_models(mock_hub, tiny_models, NEWER_COMMIT)
    mock_hub.is_mirror = is_mirror
    weights = Sd15Engine(DEFAULT_SETTINGS, "cpu", None).load_models(
        HarmonizeSettings(preset="fast")
    )
    commits = {
        source: NEWER_COMMIT if is_mirror else hub_models.DEFAULT_SOURCE_REVISIONS[source]
        for _, source in DiffusionModelSettings()
    }
    assert weights == " + ".join(f"{source}@{commit[:12]}" for source, commit in commits.items())
    cached_commits = [path.name for path in tmp_path.glob("cache/*/snapshots/*")]
    assert sorted(cached_commits) == sorted(commits.values())


def test_transformers_tqdm_hook_hides_progress_bars_but_not_hub_downloads(
    tiny_models, monkeypatch, capsys
):
    def load_and_capture_stderr():
        CLIPTextModel.from_pretrained(tiny_models["model"], subfolder="text_encoder")
        return capsys.readouterr().err

    monkeypatch.setattr(transformers_logging, "_tqdm_hook", None)
    monkeypatch.setattr(transformers_logging, "_tqdm_active", True)
    were_hub_bars_disabled = huggingface_hub.utils.are_progress_bars_disabled()
    assert "100%" in load_and_capture_stderr()
    hub_models.silence_transformers_logging()
    assert load_and_capture_stderr() == ""
    assert huggingface_hub.utils.are_progress_bars_disabled() == were_hub_bars_disabled


def test_missing_repository_raises_a_model_error(mock_hub):
    with pytest.raises(ModelError, match="could not be loaded from owner/missing"):
        assert_models_load(torch.float16, ModelSettings(model="owner/missing"))


DOWNLOAD_SCRIPT = """
from phd_demo.runtime.hub_models import HubModel
directory = HubModel("Model", "owner/model", ("config.json",)).download_snapshot()
print((directory / "config.json").read_text())
"""


def test_download_works_with_an_unbounded_etag_timeout(tmp_path):
    class FileHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in (("X-Repo-Commit", "a" * 40), ("ETag", "b" * 40), ("Content-Length", 2)):
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), FileHandler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        environment = os.environ | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
        }
        output = subprocess.check_output([sys.executable, "-c", DOWNLOAD_SCRIPT], env=environment)
        server.shutdown()
    assert output.strip() == b"{}"
