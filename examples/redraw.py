"""Render the gallery's thumbnails and the README's image from the pipeline's output."""

from pathlib import Path

from PIL import Image, ImageOps

from phd_demo import Pipeline
from phd_demo.formats.example_manifest import Example, read_examples
from phd_demo.imaging.arrays import Size
from phd_demo.imaging.layers import flatten_layers
from phd_demo.result import CompositeResult

README_IMAGE_PATH = Path(__file__).parents[1] / "docs" / "before-after.jpg"
THUMBNAIL_SIZE = 360, 240
PANEL_SIZE = 560, 420
PANEL_GAP_PIXELS = 6


def crop_around_subject(
    image: Image.Image, result: CompositeResult, size: Size, max_extent_ratio: float
) -> Image.Image:
    """Crop at most `max_extent_ratio` times the subject's extent, and resize it to `size`."""
    box = result.pasted_layer.box
    target_scale = max_extent_ratio * max(box.width / size[0], box.height / size[1])
    scale = min(target_scale, image.width / size[0], image.height / size[1])
    width, height = int(size[0] * scale), int(size[1] * scale)
    left = min(max(0, box.center[0] - width / 2), image.width - width)
    top = min(max(0, box.center[1] - height / 2), image.height - height)
    return image.resize(size, Image.Resampling.LANCZOS, (left, top, left + width, top + height))


def render_comparison_strip(example: Example, result: CompositeResult) -> Image.Image:
    """Return the subject image, the plain paste and the result, side by side."""
    plain_paste = flatten_layers(result.scene, [result.pasted_layer]).to_pil_image()
    panels = [ImageOps.fit(Image.open(example.subject), PANEL_SIZE, Image.Resampling.LANCZOS)]
    for image in (plain_paste, result.image):
        panels.append(crop_around_subject(image, result, PANEL_SIZE, 1.8))
    strip = Image.new("RGB", (3 * PANEL_SIZE[0] + 2 * PANEL_GAP_PIXELS, PANEL_SIZE[1]), "white")
    for index, panel in enumerate(panels):
        strip.paste(panel, (index * (PANEL_SIZE[0] + PANEL_GAP_PIXELS), 0))
    return strip


if __name__ == "__main__":
    pipeline = Pipeline()
    for index, example in enumerate(read_examples()):
        result = pipeline.compose(example.scene, example.subject, **example.settings)
        thumbnail = crop_around_subject(result.image, result, THUMBNAIL_SIZE, 1.9)
        thumbnail.save(example.thumbnail_path, quality=85)
        if index == 0:
            render_comparison_strip(example, result).save(README_IMAGE_PATH, quality=88)
