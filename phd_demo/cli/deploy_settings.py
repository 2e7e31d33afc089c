"""The flags of `phd-demo deploy`."""

from typing import Literal

from phd_demo.runtime.settings_group import define_boolean_field, define_choice_field
from phd_demo.ui.settings import VoteSyncSettings

_Hardware = Literal["zero-a10g", "cpu-basic", "cpu-upgrade", "t4-small", "l4x1", "a10g-small"]


class DeploySettings(VoteSyncSettings):
    public: bool = define_boolean_field(
        False, "Public", "Let anyone open it. A new Space is otherwise private."
    )
    hardware: _Hardware = define_choice_field(
        "zero-a10g", "Hardware", "zero-a10g is ZeroGPU; the others need a paid plan."
    )
    replace: bool = define_boolean_field(
        False, "Replace", "Overwrite a Space that deploy did not create."
    )
    dry_run: bool = define_boolean_field(False, "Dry run", "List what would be uploaded, and stop.")
