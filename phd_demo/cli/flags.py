"""Command-line flags, derived from settings groups."""

import re
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any, Literal, NoReturn, get_args, get_origin

from pydantic.fields import FieldInfo

from phd_demo.errors import InputError
from phd_demo.runtime.settings_group import SettingsGroup, get_field_option


class CommandParser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        # A box that overhangs, such as -40,0,300,200, is a value and not a flag.
        self._negative_number_matcher = re.compile(r"^-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def add_flags(parser: ArgumentParser, *groups: type[SettingsGroup]) -> None:
    """Add a flag for each field. Values stay strings and unset ones absent, until parsed."""
    for name, field in (item for group in groups for item in group.model_fields.items()):
        flag, help_text = name.replace("_", "-"), str(field.description)
        options: dict[str, Any] = {"metavar": _get_metavar(field)}
        if field.default is True:
            flag, help_text = f"no-{flag}", f"Do not {help_text[0].lower()}{help_text[1:]}"
            options = {"action": "store_false"}
        elif field.default is False:
            options = {"action": "store_true"}
        elif field.default == ():
            options |= {"action": "extend", "nargs": "+"}
        elif field.default is not None:
            help_text += f" Default: {field.default}." if field.default != "" else ""
        parser.add_argument(f"--{flag}", dest=name, default=SUPPRESS, help=help_text, **options)


def _get_metavar(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return "|".join(get_args(field.annotation))
    return str(get_field_option(field, "metavar"))


def parse_given_settings(arguments: Namespace, group: type[SettingsGroup]) -> dict[str, Any]:
    """Return the validated values of those fields of `group` that the command line sets."""
    values = {name: value for name, value in vars(arguments).items() if name in group.model_fields}
    return group.parse(values).model_dump(exclude_unset=True)
