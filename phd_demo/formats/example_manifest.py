"""The gallery's cases, read from `examples/examples.toml`."""

import csv
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# The directory is inside the package in a wheel, and a sibling of it in a checkout.
EXAMPLES_DIRECTORY = next(
    filter(Path.is_dir, (_PACKAGE_DIRECTORY / "examples", _PACKAGE_DIRECTORY.with_name("examples")))
)


@dataclass(frozen=True)
class Example:
    name: str
    title: str
    scene: Path
    subject: Path
    settings: dict[str, Any]

    @property
    def thumbnail_path(self) -> Path:
        return EXAMPLES_DIRECTORY / "thumbnails" / f"{self.name}.jpg"


def read_examples() -> list[Example]:
    cases = tomllib.loads((EXAMPLES_DIRECTORY / "examples.toml").read_text(encoding="utf-8"))
    return [
        Example(
            name,
            case.pop("title"),
            EXAMPLES_DIRECTORY / "scenes" / case.pop("scene"),
            EXAMPLES_DIRECTORY / "subjects" / case.pop("subject"),
            case,
        )
        for name, case in cases.items()
    ]


def _read_credits() -> list[dict[str, str]]:
    with (EXAMPLES_DIRECTORY / "CREDITS.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def list_example_files() -> list[Path]:
    """Return the manifests and the files that they name: images, thumbnails and licenses."""
    paths = {EXAMPLES_DIRECTORY / name for name in ("examples.toml", "CREDITS.csv", "README.md")}
    for example in read_examples():
        paths |= {example.scene, example.subject, example.thumbnail_path}
    license_paths = {
        EXAMPLES_DIRECTORY / "licences" / f"{row['licence']}.txt" for row in _read_credits()
    }
    return sorted(paths | set(filter(Path.is_file, license_paths)))  # public domain has no file


def render_credits_markdown() -> str:
    line_template = "- *{title}*, {author}, [{licence}](<{licence_url}>)"
    credit_lines = map(line_template.format_map, _read_credits())
    return "\n".join([*credit_lines, "\nA result made from a CC BY-SA photo is CC BY-SA too."])
