"""Finding datasets in a directory tree: COCOEE, iHarmony4, images with masks, and flat layouts."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from phd_demo.imaging.decoding import IMAGE_SUFFIXES

CaseFiles = dict[str, Path]  # by role; the role "real" is the ground-truth image


class DatasetKind(StrEnum):
    """The task that a dataset evaluates. The values are printed, and stored in evaluation.json."""

    SHADOW = "shadows"
    HARMONIZATION = "light"
    UNPAIRED_HARMONIZATION = "composites"  # without ground truth
    INSERTION = "insertion"
    MATTING = "edges"
    SEGMENTATION = "cut-out"


class EvaluationDataset(NamedTuple):
    directory: Path
    kind: DatasetKind
    cases: list[CaseFiles]


# In the flat layout, each file is NAME_ROLE. A case has the first kind whose roles are all present.
_FLAT_LAYOUT_ROLES = {
    DatasetKind.SHADOW: {"composite", "object_mask", "shadow_mask", "real"},
    DatasetKind.HARMONIZATION: {"composite", "mask", "real"},
    DatasetKind.UNPAIRED_HARMONIZATION: {"composite", "mask"},
    DatasetKind.INSERTION: {"scene", "reference", "mask"},
    DatasetKind.MATTING: {"image", "alpha"},
}
# So that NAME_object_mask does not match the role "mask".
_ROLES_LONGEST_FIRST = sorted(set[str]().union(*_FLAT_LAYOUT_ROLES.values()), key=len, reverse=True)


def find_datasets(directory: Path) -> Iterator[EvaluationDataset]:
    """Search `directory` recursively, but not below a layout that consists of subdirectories."""
    for kind, list_cases in _DIRECTORY_LAYOUT_READERS.items():
        if cases := list(list_cases(directory)):
            yield EvaluationDataset(directory, kind, cases)
            return
    yield from _find_flat_datasets(directory)
    for subdirectory in sorted(filter(Path.is_dir, directory.glob("[!.]*"))):
        yield from find_datasets(subdirectory)


def _index_images_by_stem(directory: Path) -> dict[str, Path]:
    paths = sorted(directory.glob("[!.]*"))
    return {path.stem: path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}


def _find_flat_datasets(directory: Path) -> Iterator[EvaluationDataset]:
    files_by_name = defaultdict[str, CaseFiles](dict)
    for stem, path in _index_images_by_stem(directory).items():
        if role := next((r for r in _ROLES_LONGEST_FIRST if stem.endswith(f"_{r}")), None):
            files_by_name[stem.removesuffix(f"_{role}")][role] = path
    cases_by_kind = defaultdict[DatasetKind, list[CaseFiles]](list)
    for name, files in files_by_name.items():
        for kind, roles in _FLAT_LAYOUT_ROLES.items():
            if files.keys() >= roles:
                cases_by_kind[kind].append(files | _find_caption_file(directory / f"{name}.txt"))
                break
    return (EvaluationDataset(directory, kind, cases) for kind, cases in cases_by_kind.items())


def _find_caption_file(path: Path) -> CaseFiles:
    return {"caption": path} if path.is_file() else {}


def _list_iharmony4_cases(directory: Path) -> Iterator[CaseFiles]:
    """The composite A_1_2 has the mask A_1 and the ground truth A.

    If there are `*_test.txt` files, only the composites that they list are used.
    """
    mask_directory, real_directory = directory / "masks", directory / "real_images"
    mask_paths, real_paths = map(_index_images_by_stem, (mask_directory, real_directory))
    test_lists = [path.read_text("utf-8-sig", "replace") for path in directory.glob("*_test.txt")]
    test_stems = {Path(line).stem for text in test_lists for line in text.split()}
    for stem, path in _index_images_by_stem(directory / "composite_images").items():
        if not test_stems or stem in test_stems:
            mask_stem, real_stem = stem.rsplit("_", 1)[0], stem.rsplit("_", 2)[0]
            yield {
                "composite": path,
                "mask": mask_paths.get(mask_stem, mask_directory / f"{mask_stem}.png"),
                "real": real_paths.get(real_stem, real_directory / f"{real_stem}.jpg"),
            }


def _list_cocoee_cases(directory: Path) -> Iterator[CaseFiles]:
    for stem, scene_path in _index_images_by_stem(directory / "GT_3500").items():
        name = stem.removesuffix("_GT")
        yield {
            "scene": scene_path,
            "reference": directory / "Ref_3500" / f"{name}_ref.png",
            "mask": directory / "Mask_bbox_3500" / f"{name}_mask.png",
        } | _find_caption_file(directory / "captions" / f"{name}.txt")


def _list_segmentation_cases(directory: Path) -> Iterator[CaseFiles]:
    mask_paths = _index_images_by_stem(directory / "masks")
    for stem, image_path in _index_images_by_stem(directory / "images").items():
        if stem in mask_paths:
            yield {"image": image_path, "mask": mask_paths[stem]}


_DIRECTORY_LAYOUT_READERS: dict[DatasetKind, Callable[[Path], Iterator[CaseFiles]]] = {
    DatasetKind.HARMONIZATION: _list_iharmony4_cases,
    DatasetKind.INSERTION: _list_cocoee_cases,
    DatasetKind.SEGMENTATION: _list_segmentation_cases,
}
