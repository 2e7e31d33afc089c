"""`phd-demo deploy`: create or update a Hugging Face Space."""

import re
from typing import Any

from phd_demo.cli.deploy_settings import DeploySettings
from phd_demo.cli.space_files import collect_space_files
from phd_demo.errors import InputError, ModelError

_CREATOR_VARIABLE = "CREATED_BY_PHD_DEMO"


def deploy_space(space: str, settings: DeploySettings) -> str:
    """Upload the app and delete its outdated files in one commit. Return the Space's URL."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    hub, files, given_names = HfApi(), collect_space_files(), settings.model_fields_set
    try:
        is_new = not hub.repo_exists(space, repo_type="space")
        if is_new:
            hub.create_repo(
                space,
                repo_type="space",
                space_sdk="gradio",
                private=not settings.public,
                space_hardware=settings.hardware,  # type: ignore[arg-type]
                space_variables=[{"key": _CREATOR_VARIABLE, "value": "1"}],
            )
        remote_names = hub.list_repo_files(space, repo_type="space")
        if not (is_new or settings.replace or _is_own_space(hub, space, remote_names)):
            raise InputError(
                f"The Space {space} exists and was not created by phd-demo deploy; "
                "choose another name, or pass --replace to overwrite its app."
            )
        deletions = [
            CommitOperationDelete(name)
            for name in remote_names
            if name.startswith(("phd_demo/", "examples/")) and name not in files
        ]
        additions = [CommitOperationAdd(name, file) for name, file in files.items()]
        hub.create_commit(
            space, [*deletions, *additions], repo_type="space", commit_message="Deploy phd-demo"
        )
        if settings.votes_dataset:
            hub.add_space_variable(space, "PHD_DEMO_VOTES_DATASET", settings.votes_dataset)
        # An existing Space keeps what its owner chose, unless told otherwise.
        if not is_new and settings.public:
            hub.update_repo_settings(space, private=False, repo_type="space")
        if not is_new and "hardware" in given_names:
            hub.request_space_hardware(space, settings.hardware)  # type: ignore[arg-type]
    except InputError:
        raise
    except Exception as error:  # HTTP and transport errors share no narrower base
        reason = " ".join((getattr(error, "server_message", None) or type(error).__name__).split())
        raise ModelError(
            f"{space} could not be deployed ({reason}); check the connection, run "
            "`hf auth login` with a write token, and see that your plan has that hardware."
        ) from error
    return f"{hub.endpoint}/spaces/{space}"


def _is_own_space(hub: Any, space: str, remote_names: list[str]) -> bool:
    """A Space has the package after a deployment, and only the variable if its upload failed.

    A pushed clone of the repository has the package too, but also pyproject.toml.
    """
    is_deployed = "phd_demo/__init__.py" in remote_names and "pyproject.toml" not in remote_names
    return is_deployed or _CREATOR_VARIABLE in hub.get_space_variables(space)


def check_space_name(space: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", space, re.ASCII):
        raise InputError(f"{space!r} is not a Space's name; give it as OWNER/NAME.")
