"""A mock HfApi with one in-memory repository. It checks calls against the real signatures."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import create_autospec

import huggingface_hub
from huggingface_hub import CommitOperationAdd, RepoUrl

HfApi = huggingface_hub.HfApi


def install_mock_hub(monkeypatch, download_directory, files=None):
    hub = create_autospec(HfApi, instance=True)
    hub.endpoint, hub.files = "http://127.0.0.1", dict(files or {})
    hub.variables, hub.has_write_access = {}, True

    def require_write_access():
        if not hub.has_write_access:
            raise PermissionError("403 Forbidden")

    def create_repo(repo_id, *, space_variables=None, **_):
        if not hub.files:  # with exist_ok, the client ignores 401 and 403 for an existing one
            require_write_access()
            hub.files |= {".gitattributes": b"", "README.md": b"template"}
            hub.variables |= {item["key"]: item["value"] for item in space_variables or []}
        return RepoUrl(repo_id)

    def check_access(repo_id, *, write=False, **_):
        if write:
            require_write_access()

    def create_commit(repo_id, operations, **_):
        require_write_access()
        for operation in operations:
            if isinstance(operation, CommitOperationAdd):
                with operation.as_file() as file:
                    hub.files[operation.path_in_repo] = file.read()
            else:
                del hub.files[operation.path_in_repo]

    def download_file(repo_id, file_name, **_):
        (download_directory / file_name).write_bytes(hub.files[file_name])
        return download_directory / file_name

    hub.repo_exists.side_effect = lambda *_, **__: bool(hub.files)
    hub.list_repo_files.side_effect = lambda *_, **__: list(hub.files)
    hub.get_space_variables.side_effect = lambda *_, **__: hub.variables
    hub.create_repo.side_effect, hub.auth_check.side_effect = create_repo, check_access
    hub.create_commit.side_effect, hub.hf_hub_download.side_effect = create_commit, download_file
    hub.run_as_future.side_effect = ThreadPoolExecutor(1).submit
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: hub)
    return hub
