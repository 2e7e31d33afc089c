"""A command's output paths, checked before any work starts."""

from argparse import Namespace
from pathlib import Path

from phd_demo.errors import InputError
from phd_demo.formats.case_archive import CASE_FILE
from phd_demo.imaging.encoding import COMPOSITE_FILE, check_image_output_path
from phd_demo.output_files import check_not_an_input, check_output_file, is_same_file


def prepare_output_paths(
    arguments: Namespace, variation_count: int = 1, needs_transparency: bool = False
) -> list[Path]:
    """Return OUT, OUT-2 and so on, after checking them and any `--save-case` path."""
    input_paths = [
        value
        for name, value in vars(arguments).items()
        if isinstance(value, Path) and name not in ("output", "save_case")
    ]
    first_path = arguments.output
    check_not_an_input([first_path], input_paths)
    check_image_output_path(first_path, needs_transparency)
    suffixes = range(2, variation_count + 1)
    derived_paths = [first_path.with_stem(f"{first_path.stem}-{suffix}") for suffix in suffixes]
    check_not_an_input(derived_paths, input_paths)
    for path in derived_paths:  # the user did not name these, so they may be unrelated images
        check_output_file(path, COMPOSITE_FILE)
    image_paths = [first_path, *derived_paths]
    if case_path := getattr(arguments, "save_case", None):
        check_not_an_input([case_path], input_paths)
        if any(is_same_file(case_path, image_path) for image_path in image_paths):
            raise InputError(f"{case_path} is the picture's file too; choose another output path.")
        check_output_file(case_path, CASE_FILE)
    return image_paths
