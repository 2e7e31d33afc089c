"""Subject masks and captions for ControlNet training, computed once and cached on disk."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import PartialState
from PIL import Image
from tqdm import tqdm

from phd_demo.engines.sd15.model_loading import load_model
from phd_demo.engines.table import PASTE_ENGINE
from phd_demo.errors import InputError
from phd_demo.imaging.arrays import Mask
from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.decoding import compute_source_digest, decode_image
from phd_demo.imaging.encoding import write_image
from phd_demo.imaging.geometry import Box
from phd_demo.output_files import FileType, write_file_atomically
from phd_demo.pipeline import Pipeline
from phd_demo.research.training.config import ControlNetConfig
from phd_demo.research.training.data.annotations import AnnotatedImage, find_annotated_images
from phd_demo.research.training.data.image_dataset import is_subject_sized
from phd_demo.subject.edge_refinement import binarize_mask

_MAX_SUBJECTS_PER_IMAGE = 8
_MAX_CAPTION_TOKENS = 30
_CAPTION_FILE = FileType("a caption", lambda path: True)  # its name is a digest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedImage:
    image_path: Path
    subject_masks_path: Path  # an 8-bit grayscale PNG with one bit plane per subject
    caption: str

    @property
    def name(self) -> str:
        return self.image_path.stem


def _load_captioner(source: str) -> Callable[[DecodedImage], str]:
    from transformers import Blip2ForConditionalGeneration, Blip2Processor

    device = PartialState().device
    dtype = "float32" if device.type == "cpu" else "float16"
    model: Any = load_model(
        "BLIP-2", source, Blip2ForConditionalGeneration.from_pretrained, dtype=dtype
    ).to(device)
    processor = Blip2Processor.from_pretrained(source)

    def generate_caption(image: DecodedImage) -> str:
        inputs = processor(images=image.render_srgb_preview(), return_tensors="pt")
        inputs = inputs.to(device, model.dtype)
        token_ids = model.generate(**inputs, max_new_tokens=_MAX_CAPTION_TOKENS)
        return str(processor.decode(token_ids[0], skip_special_tokens=True)).strip()

    return generate_caption


def _compute_subject_masks(
    annotated: AnnotatedImage, image: DecodedImage, pipeline: Pipeline
) -> list[Mask]:
    """Use the annotated regions; else segment the annotated boxes; else the main subject."""
    masks = annotated.load_regions(image.size)
    if not masks:
        boxes = [Box.from_normalized(corners, image.size) for corners in annotated.boxes]
        pixel_count = np.prod(image.size)
        boxes = [box for box in boxes if is_subject_sized(box.width * box.height / pixel_count)]
        prompts: list[Box | None] = [*boxes[:_MAX_SUBJECTS_PER_IMAGE]] or [None]
        masks = [
            binarize_mask(pipeline.segment_subject(annotated.path, subject_box=box), image) > 0
            for box in prompts
        ]
    return [mask for mask in masks if is_subject_sized(mask.mean())][:_MAX_SUBJECTS_PER_IMAGE]


def prepare_dataset(
    data_directory: Path, cache_directory: Path, config: ControlNetConfig
) -> list[PreparedImage]:
    """Masks and generated captions are cached in `cache_directory` under each image's digest."""
    if cache_directory.resolve().is_relative_to(data_directory.resolve()):
        raise InputError(
            f"The output directory is inside {data_directory}; choose one outside the photos."
        )
    pipeline = Pipeline(engine=PASTE_ENGINE.name, cutter=config.cutter)
    get_captioner = cache(_load_captioner)
    prepared_images = []
    for annotated in tqdm(find_annotated_images(data_directory), "Preparing"):
        try:
            image_digest = compute_source_digest(annotated.path, "photo")
            masks_path = cache_directory / f"{image_digest[:24]}.png"
            if not masks_path.exists():
                image = decode_image(annotated.path, "photo")
                if not (masks := _compute_subject_masks(annotated, image, pipeline)):
                    continue
                write_image(Image.fromarray(np.packbits(masks, axis=0)[0]), masks_path)
            caption = annotated.caption
            if not caption and config.captioner != "none":
                captioner_digest = hashlib.sha256(config.captioner.encode()).hexdigest()
                caption_path = masks_path.with_suffix(f".{captioner_digest[:8]}.txt")
                if not caption_path.exists():
                    caption = get_captioner(config.captioner)(decode_image(annotated.path, "photo"))
                    with write_file_atomically(caption_path, _CAPTION_FILE) as partial_path:
                        partial_path.write_text(caption, "utf-8")
                caption = caption_path.read_text("utf-8")
            prepared_images.append(PreparedImage(annotated.path, masks_path, caption))
        except (InputError, OSError) as error:
            logger.warning("Skipped %s: %s", annotated.path, error)
    if not prepared_images:
        raise InputError(
            f"{data_directory} holds no usable photos; "
            "give a directory of photos with clear subjects."
        )
    return prepared_images
