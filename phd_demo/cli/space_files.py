"""The files of a Hugging Face Space: the app, its card and its requirements."""

import ast
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement

from phd_demo.engines.table import ENGINE_SPECS
from phd_demo.formats.example_manifest import EXAMPLES_DIRECTORY, list_example_files
from phd_demo.runtime.hub_models import DINOV2, SAM2

APP_SOURCE = '''"""The entry point of a Hugging Face Space."""

from phd_demo.ui.space import demo, serve

__all__ = ["demo"]

if __name__ == "__main__":
    serve()
'''
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_DATA_FILES = (
    *(f"qa/viewer.{suffix}" for suffix in ("css", "js")),
    *(f"ui/static/{name}.js" for name in ("image_panel", "scene_editor", "subject_picker")),
    *(f"ui/static/{name}" for name in ("method.md", "page.css", "panel.html")),
    *(
        f"weights/{name}.{suffix}"
        for name in ("compact", "finder", "matte", "seam")
        for suffix in ("md", "safetensors")
    ),
)
_SPACE_PYTHON_VERSION = "3.12.12"  # ZeroGPU's other choice, 3.10, is too old
# These replace the project's own specifiers. None leaves a package out.
_SPACE_SPECIFIERS = {
    "torch": "==2.13.0",  # the newest that ZeroGPU accepts
    "torchvision": "==0.28.0",
    "pydantic": ">=2.12,<=2.12.5",  # a Space installs gradio[mcp], which has this cap
    "gradio": None,  # the card's sdk_version sets it
    "albumentations": None,
    "torchmetrics": None,
}
# The registry imports these by name.
_ENGINE_MODULE_NAMES = [spec.factory.partition(":")[0] for spec in ENGINE_SPECS.values()]


def collect_space_files() -> dict[str, Path | bytes]:
    """Return the modules that app.py imports and the listed data, by their paths in the Space."""
    files: dict[str, Path | bytes] = {
        "app.py": APP_SOURCE.encode(),
        "README.md": _render_space_card().encode(),
        "requirements.txt": "".join(f"{line}\n" for line in _list_requirements()).encode(),
    }
    package_paths = [
        *sorted(_find_imported_modules(_list_imported_names(APP_SOURCE) + _ENGINE_MODULE_NAMES)),
        *map(_PACKAGE_DIRECTORY.joinpath, _DATA_FILES),
    ]
    for prefix, root, paths in (
        ("phd_demo", _PACKAGE_DIRECTORY, package_paths),
        ("examples", EXAMPLES_DIRECTORY, list_example_files()),
    ):
        files |= {f"{prefix}/{path.relative_to(root).as_posix()}": path for path in paths}
    return files


def _find_imported_modules(entry_names: list[str]) -> set[Path]:
    """Return the files of phd_demo that importing `entry_names` loads, lazy imports included."""
    module_paths, pending_names = set[Path](), list(entry_names)
    while pending_names:
        package_name, *parts = pending_names.pop().split(".")
        if package_name != _PACKAGE_DIRECTORY.name:
            continue
        for depth in range(len(parts) + 1):
            stem = _PACKAGE_DIRECTORY.joinpath(*parts[:depth])
            path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
            if path.is_file() and path not in module_paths:
                module_paths.add(path)
                pending_names += _list_imported_names(path.read_text("utf-8"))
    return module_paths


def _list_imported_names(source: str) -> list[str]:
    return [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]


def _list_requirements() -> list[str]:
    lines = []
    for requirement in map(Requirement, requires("phd-demo") or []):
        if requirement.name not in _SPACE_SPECIFIERS and not requirement.marker:  # not an extra's
            lines.append(str(requirement))
    return lines + [name + specifier for name, specifier in _SPACE_SPECIFIERS.items() if specifier]


def _render_space_card() -> str:
    from huggingface_hub import SpaceCardData

    metadata = SpaceCardData(
        title="Paste, inpaint, harmonize",
        sdk="gradio",
        sdk_version=version("gradio"),
        python_version=_SPACE_PYTHON_VERSION,
        app_file="app.py",
        license="other",
        short_description="Put a subject from one photo into another",
        models=[SAM2.repository, DINOV2.repository],
        preload_from_hub=[
            f"{model.repository} {','.join(model.files)} {model.revision}"
            for model in (SAM2, DINOV2)
        ],
        startup_duration_timeout="1h",
    )
    return (
        f"---\n{metadata.to_yaml()}\n---\n\n"
        "An independent implementation of [PhD](https://arxiv.org/abs/2306.07596) and of line-mask "
        "blending. The code is under the MIT licence. The weights in `phd_demo/weights/` are for "
        "non-commercial research and education, and `examples/CREDITS.csv` credits the photos.\n"
    )
