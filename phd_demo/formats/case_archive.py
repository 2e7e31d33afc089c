"""The case file: a zip of a recipe and one PNG for each input image. It may be untrusted."""

import json
import zlib
from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from phd_demo.composition import JOB_SPECS
from phd_demo.errors import InputError
from phd_demo.formats.recipe import Recipe, parse_recipe
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.encoding import PNG_OPTIONS
from phd_demo.output_files import FileType, write_file_atomically

_RECIPE_NAME = "recipe.json"
_IMAGE_NAMES = {f"{role}.png" for spec in JOB_SPECS.values() for role in spec.roles}
_MAX_RECIPE_BYTES = 4 << 20
# A PNG barely compresses, so a member much larger than its archive is a zip bomb.
_MAX_EXPANSION_BYTES = 20 << 20


def _is_case_file(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return {_RECIPE_NAME} < set(archive.namelist()) <= {_RECIPE_NAME, *_IMAGE_NAMES}
    except (BadZipFile, ValueError, RuntimeError):
        return False


CASE_FILE = FileType("a case file", _is_case_file)


def write_case(path: Path, recipe: Recipe, images: Mapping[str, DecodedImage]) -> Path:
    """Store `images`, by role, as decoded: losslessly, without file names or camera metadata."""
    with (
        write_file_atomically(path, CASE_FILE) as partial_path,
        ZipFile(partial_path, "w") as archive,
    ):
        archive.writestr(_RECIPE_NAME, recipe.model_dump_json(indent=1))
        for role, image in images.items():
            image.to_pil_image().save(buffer := BytesIO(), dpi=image.dpi, **PNG_OPTIONS)
            archive.writestr(f"{role}.png", buffer.getbuffer())
    return path


def read_case(path: Path) -> tuple[Recipe, dict[str, BytesIO]]:
    """Return the recipe, and the encoded images by role. Nothing is extracted to disk."""
    try:
        with ZipFile(path) as archive:

            def read_member(name: str, max_bytes: int) -> bytes:
                if archive.getinfo(name).file_size > max_bytes:
                    raise InputError(f"{path.name} unpacks to too much; save the case again.")
                with archive.open(name) as file:
                    return file.read(max_bytes)

            recipe = parse_recipe(
                json.loads(read_member(_RECIPE_NAME, _MAX_RECIPE_BYTES)), path.name
            )
            spec, names = JOB_SPECS[recipe.job], archive.namelist()
            roles = [*spec.required_roles, *(r for r in spec.optional_roles if f"{r}.png" in names)]
            max_bytes = 2 * path.stat().st_size + _MAX_EXPANSION_BYTES
            return recipe, {role: BytesIO(read_member(f"{role}.png", max_bytes)) for role in roles}
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"The case {path} does not exist; check the path.") from None
    except (OSError, BadZipFile, KeyError, ValueError, RuntimeError, EOFError, zlib.error) as error:
        raise InputError(
            f"{path.name} is not a case file, or is damaged; save the case again."
        ) from error
