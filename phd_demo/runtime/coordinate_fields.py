"""Types and field factories for settings in pixel coordinates: points, boxes and brush strokes."""

from numbers import Real
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from phd_demo.runtime.settings_group import define_field

MAX_POINTS = 64
MAX_STROKES, MAX_STROKE_POINTS = 200, 1000
_MAX_COORDINATE = 1_000_000


def _parse_integers(value: Any) -> tuple[int, ...]:
    """Accept "1,2" for (1, 2), and round fractions of a pixel."""
    parts = value.split(",") if isinstance(value, str) else value
    try:
        return tuple(round(float(part)) for part in parts)
    except (TypeError, OverflowError) as error:
        raise ValueError from error


def _validate_box(box: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
    if box[2] <= box[0] or box[3] <= box[1]:
        raise ValueError
    return box


def _validate_stroke(stroke: tuple[int, ...]) -> tuple[int, ...]:
    """A stroke is a nonzero radius followed by the x and y of each point."""
    if not (3 <= len(stroke) <= 1 + 2 * MAX_STROKE_POINTS and len(stroke) % 2 and stroke[0]):
        raise ValueError
    return stroke


def _wrap_single_item(value: Any) -> Any:
    """Accept one point or stroke in place of a list of them, and None for an empty list."""
    if value is None:
        return ()
    is_flat = isinstance(value, list | tuple) and value and isinstance(value[0], Real)
    return [value] if is_flat or isinstance(value, str) else value


_Coordinate = Annotated[int, Field(ge=-_MAX_COORDINATE, le=_MAX_COORDINATE)]
_Stroke = Annotated[
    tuple[_Coordinate, ...], BeforeValidator(_parse_integers), AfterValidator(_validate_stroke)
]
Point = Annotated[tuple[_Coordinate, _Coordinate], BeforeValidator(_parse_integers)]
Points = Annotated[tuple[Point, ...], BeforeValidator(_wrap_single_item)]
Strokes = Annotated[tuple[_Stroke, ...], BeforeValidator(_wrap_single_item)]
BoxCorners = Annotated[
    tuple[_Coordinate, _Coordinate, _Coordinate, _Coordinate],
    BeforeValidator(_parse_integers),
    AfterValidator(_validate_box),
]


def define_point_field(label: str, help_text: str) -> Any:
    return define_field(None, label, help_text, "X,Y in pixels", metavar="X,Y")


def define_points_field(label: str, help_text: str, max_count: int = MAX_POINTS) -> Any:
    expected_format = f"up to {max_count} points, each as X,Y in pixels"
    return define_field((), label, help_text, expected_format, metavar="X,Y", max_length=max_count)


def define_strokes_field(label: str, help_text: str) -> Any:
    expected_format = (
        f"up to {MAX_STROKES} strokes of up to {MAX_STROKE_POINTS} points, "
        "each as RADIUS,X,Y,X,Y… in pixels"
    )
    return define_field(
        (), label, help_text, expected_format, metavar="R,X,Y,…", max_length=MAX_STROKES
    )


def define_box_field(label: str, help_text: str) -> Any:
    expected_format = "X0,Y0,X1,Y1 in pixels, with X0 < X1 and Y0 < Y1"
    return define_field(None, label, help_text, expected_format, metavar="X0,Y0,X1,Y1")
