"""Discovery of training images and their annotations: plain directories, COCO and Open Images."""

import csv
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from phd_demo.errors import InputError
from phd_demo.imaging.arrays import Mask, Size, get_array_size
from phd_demo.imaging.decoding import IMAGE_SUFFIXES

_ANNOTATION_DIRECTORY_NAMES = {"masks", "labels"}


@dataclass
class AnnotatedImage:
    path: Path
    caption: str = ""
    segmentations: list[list[list[float]]] = field(default_factory=list)  # polygons per object
    boxes: list[tuple[float, float, float, float]] = field(default_factory=list)  # XYXY in [0, 1]

    def get_annotation_path(self, directory_name: str) -> Path:
        return self.path.parent.parent / directory_name / f"{self.path.stem}.png"

    def load_regions(self, size: Size) -> list[Mask]:
        """Return the mask from masks/, then one per value in labels/, then one per COCO object."""
        regions = []
        if (mask_path := self.get_annotation_path("masks")).exists():
            gray = np.asarray(Image.open(mask_path).convert("L"))
            regions.append(gray > gray.max() // 2)
        if (label_path := self.get_annotation_path("labels")).exists():
            label_map = np.asarray(Image.open(label_path))
            regions += [label_map == label for label in np.unique(label_map)]
        for polygons in self.segmentations:
            vertices = [np.round(polygon).astype(np.int32).reshape(-1, 2) for polygon in polygons]
            regions.append(cv2.fillPoly(np.zeros(size[::-1], np.uint8), vertices, 1) > 0)
        for region in regions:
            if get_array_size(region) != size or region.ndim != 2:
                raise InputError(
                    f"Its mask has shape {region.shape}, not {size[::-1]}; "
                    "save a single-channel mask of the photo's size."
                )
        return regions


def find_annotated_images(data_directory: Path) -> list[AnnotatedImage]:
    """Search `data_directory` recursively. Annotations are matched to images by file stem."""
    paths = sorted(data_directory.absolute().rglob("[!.]*"))
    images = [
        AnnotatedImage(path)
        for path in paths
        if path.suffix.lower() in IMAGE_SUFFIXES
        and path.parent.name not in _ANNOTATION_DIRECTORY_NAMES
    ]
    images_by_stem = {image.path.stem: image for image in images}
    for path in paths:
        try:
            if path.match("instances*.json") or path.match("captions*.json"):
                _add_coco_annotations(path, images_by_stem)
            elif path.match("*annotations-bbox.csv"):
                _add_open_images_boxes(path, images_by_stem)
            elif path.match("*captions.jsonl"):
                _add_localized_narratives(path, images_by_stem)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not in its published format ({error!r:.60}); download it again."
            ) from error
    for image in images:
        if (caption_path := image.path.with_suffix(".txt")).exists():
            image.caption = caption_path.read_text("utf-8-sig", "replace").strip()
    return images


def _add_coco_annotations(path: Path, images_by_stem: dict[str, AnnotatedImage]) -> None:
    coco = json.loads(path.read_bytes())
    stems_by_id = {entry["id"]: Path(entry["file_name"]).stem for entry in coco["images"]}
    for annotation in coco["annotations"]:
        if image := images_by_stem.get(stems_by_id[annotation["image_id"]]):
            if "caption" in annotation:
                image.caption = image.caption or annotation["caption"].strip()
            elif not annotation["iscrowd"]:
                image.segmentations.append(annotation["segmentation"])


def _read_nonblank_lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from filter(str.strip, file)


def _add_open_images_boxes(path: Path, images_by_stem: dict[str, AnnotatedImage]) -> None:
    for row in csv.DictReader(_read_nonblank_lines(path)):
        if (image := images_by_stem.get(row["ImageID"])) and row.get("IsGroupOf") != "1":
            left, top, right, bottom = (float(row[key]) for key in ("XMin", "YMin", "XMax", "YMax"))
            image.boxes.append((left, top, right, bottom))


def _add_localized_narratives(path: Path, images_by_stem: dict[str, AnnotatedImage]) -> None:
    for annotation in map(json.loads, _read_nonblank_lines(path)):
        if image := images_by_stem.get(annotation["image_id"]):
            image.caption = annotation["caption"]
