"""The base class and field factories of settings. Flags, controls and the API derive from them."""

from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from phd_demo.errors import InputError

_MAX_TEXT_LENGTH = 500


def define_field(
    default: Any,
    label: str,
    help_text: str,
    expected_format: str,
    *,
    metavar: str = "",
    is_secret: bool = False,
    **constraints: Any,
) -> Any:
    """Return a pydantic field.

    `label` names its control in the page, and `metavar` its value in `--help`. `expected_format`
    ends the validation error, which omits the value if `is_secret`.
    """
    extra: Any = {"expected_format": expected_format, "metavar": metavar, "is_secret": is_secret}
    return Field(
        default, title=label, description=help_text, json_schema_extra=extra, **constraints
    )


def get_field_option(field: FieldInfo, name: str) -> Any:
    """Return the `expected_format`, `metavar` or `is_secret` given to `define_field`."""
    assert isinstance(field.json_schema_extra, dict)
    return field.json_schema_extra[name]


def define_number_field(
    default: float, label: str, help_text: str, minimum: float, maximum: float
) -> Any:
    number_type = "whole number" if isinstance(default, int) else "number"
    expected_format = f"a {number_type} from {minimum} to {maximum}"
    return define_field(
        default, label, help_text, expected_format, metavar="N", ge=minimum, le=maximum
    )


def define_boolean_field(default: bool, label: str, help_text: str) -> Any:
    return define_field(default, label, help_text, "true or false")


def define_choice_field(default: str, label: str, help_text: str) -> Any:
    """The choices are the arguments of the field's Literal annotation."""
    return define_field(default, label, help_text, "one of {choices}")


def define_text_field(label: str, help_text: str) -> Any:
    expected_format = f"text of up to {_MAX_TEXT_LENGTH} characters"
    return define_field(
        "", label, help_text, expected_format, metavar="TEXT", max_length=_MAX_TEXT_LENGTH
    )


def define_pattern_field(
    metavar: str, help_text: str, expected_format: str, pattern: str = ".*", is_secret: bool = False
) -> Any:
    """Return a string field that is empty by default, and otherwise matches `pattern`."""
    options: dict[str, Any] = {"metavar": metavar, "is_secret": is_secret}
    return define_field(
        "", metavar, help_text, expected_format, pattern=f"^({pattern})?$", **options
    )


def define_model_source_field(default: str, help_text: str) -> Any:
    """Return a field for a Hub id or a path. None selects `default`."""
    field = define_field(
        default,
        "Model",
        help_text,
        "a Hub id or a directory",
        metavar="ID_OR_DIRECTORY",
        min_length=1,
    )
    field.metadata.append(BeforeValidator(lambda value: default if value is None else str(value)))
    return field


class SettingsGroup(BaseModel):
    """Immutable and hashable, so that a group can be a cache key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, and raise InputError for the first invalid one."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise InputError(cls._describe_invalid_value(name, values), parameters=[name]) from None

    @classmethod
    def _describe_invalid_value(cls, name: str, values: Mapping[str, Any]) -> str:
        if name not in cls.model_fields:
            return f"There is no setting {name!r:.40}; choose from {', '.join(cls.model_fields)}."
        field = cls.model_fields[name]
        choices = ", ".join(map(str, get_args(field.annotation)))
        expected_format = get_field_option(field, "expected_format").format(choices=choices)
        value_text = "that" if get_field_option(field, "is_secret") else f"{values[name]!r:.60}"
        return f"{name} cannot be {value_text}; give {expected_format}."

    def list_changed_fields(self, group: type["SettingsGroup"]) -> list[str]:
        """Return the names of `group`'s fields whose value here differs from the default."""
        return [
            name
            for name, field in group.model_fields.items()
            if getattr(self, name) != field.default
        ]

    @classmethod
    def extract_from(cls, settings: "SettingsGroup") -> Self:
        """Copy this group's fields from a larger, already validated group."""
        return cls.model_construct(**{name: getattr(settings, name) for name in cls.model_fields})
