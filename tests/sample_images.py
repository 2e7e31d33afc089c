"""Test images: gallery images, and synthetic ones with a known ground truth."""

import cv2
import numpy as np
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw

from phd_demo.formats.example_manifest import EXAMPLES_DIRECTORY

DOG_PATH = EXAMPLES_DIRECTORY / "subjects/dog.jpg"  # 1024x768
BEAR_PATH = EXAMPLES_DIRECTORY / "subjects/polar_bear.jpg"
PENGUIN_PATH = EXAMPLES_DIRECTORY / "subjects/penguin_cutout.png"
HERON_PATH = EXAMPLES_DIRECTORY / "subjects/heron_cutout.png"
NIGHT_PATH = EXAMPLES_DIRECTORY / "scenes/night_gateway.jpg"  # 1024x768
MARSH_PATH = EXAMPLES_DIRECTORY / "scenes/overcast_marsh.jpg"  # 1024x576
JETTY_PATH = EXAMPLES_DIRECTORY / "scenes/tropical_jetty.jpg"

arbitrary_json = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=8),
    lambda children: (
        st.lists(children, max_size=5) | st.dictionaries(st.text(max_size=4), children, max_size=2)
    ),
)


def convert_to_int_array(image):
    return np.asarray(image).astype(int)


def create_noise_image(width, height, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    )


def create_solid_image(color, size=(400, 300)):
    return Image.new("RGB", size, color)


def create_two_color_cutout(size=(80, 40)):
    """Return RGBA with a red left half, a blue right half, and a transparent green margin."""
    image = Image.new("RGBA", (size[0] + 20, size[1] + 20), (0, 255, 0, 0))
    image.paste((255, 0, 0, 255), (10, 10, 10 + size[0] // 2, 10 + size[1]))
    image.paste((0, 0, 255, 255), (10 + size[0] // 2, 10, 10 + size[0], 10 + size[1]))
    return image


def create_rectangle_mask(size, box, mode="L", fill=255):
    image = Image.new(mode, size)
    image.paste(fill, box)
    return image


def create_disk_mask(size, center, radius):
    mask = Image.new("L", size)
    ImageDraw.Draw(mask).circle(center, radius, fill=255)
    return mask


def create_soft_disk(scale=1):
    """Return a red disk with a blurred edge on green, and its ground-truth alpha."""
    mask = create_disk_mask((300 * scale,) * 2, (150 * scale,) * 2, 90 * scale)
    alpha = cv2.GaussianBlur(np.asarray(mask, np.float32) / 255, (0, 0), 1.2 * scale)
    pixels = alpha[..., None] * [200, 30, 30] + (1 - alpha[..., None]) * [20, 200, 40]
    return Image.fromarray(pixels.round().astype(np.uint8)), alpha


def get_cutout_alpha(cutout):
    return np.asarray(cutout.image)[..., 3] / 255


def create_swapped_primaries_profile():
    """Return the sRGB ICC profile with its red and blue primaries swapped."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return srgb.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
