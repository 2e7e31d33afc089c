"""Property tests of the five promises in docs/architecture.md."""

import re
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from phd_demo import InputError, ModelError, Pipeline
from phd_demo.composition import ComposeSettings
from tests.sample_images import (
    MARSH_PATH,
    NIGHT_PATH,
    PENGUIN_PATH,
    arbitrary_json,
    convert_to_int_array,
    create_noise_image,
    create_two_color_cutout,
)


@st.composite
def draw_compose_case(draw):
    """Draw a scene, and keywords for `compose`."""
    width, height = draw(st.integers(16, 260)), draw(st.integers(16, 260))
    x, y = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    half_width, half_height = draw(st.integers(4, 200)), draw(st.integers(4, 200))
    return create_noise_image(width, height), {
        "box": (x - half_width, y - half_height, x + half_width, y + half_height),
        "rotate": draw(st.sampled_from([0, 0, 90, 17.5, -133])),
        "flip": draw(st.booleans()),
        "shadow": draw(st.booleans()),
        "vary": draw(st.booleans()),
        "seed": draw(st.integers(0, 9)),
        "erase": draw(st.booleans()),
        "light": draw(st.none() | st.tuples(st.integers(-99, 400), st.integers(-99, 400))),
        "detail": draw(st.sampled_from([1, 0.4])),
    }


@given(draw_compose_case(), st.integers(1, 8))
def test_pixels_outside_changed_mask_equal_oriented_scene(pipeline, case, orientation):
    stored_scene, settings = case
    stored_scene.getexif()[0x0112] = orientation
    upright_scene = ImageOps.exif_transpose(stored_scene)
    if orientation > 4:
        left, top, right, bottom = settings["box"]
        settings["box"] = top, left, bottom, right

    result = pipeline.compose(stored_scene, create_two_color_cutout(), **settings)

    assert result.image.size == result.changed.size == upright_scene.size
    is_changed = (convert_to_int_array(result.image) != convert_to_int_array(upright_scene)).any(2)
    assert is_changed.any()
    assert not is_changed[convert_to_int_array(result.changed) == 0].any()


@given(
    st.sampled_from([NIGHT_PATH, MARSH_PATH]),
    st.integers(0, 700),
    st.integers(0, 400),
    st.text("ABEGKRS248", min_size=5, max_size=8),
)
def test_text_is_preserved_unless_detail_is_reduced(pipeline, scene, x, y, text):
    text_image = Image.new("RGBA", (130, 60))
    text_image.paste((225, 215, 190, 255), (5, 5, 125, 55))
    ImageDraw.Draw(text_image).text((14, 20), text, fill=(30, 30, 60, 255), font_size=14)

    def compute_laplacian(image):
        gray = np.asarray(image.convert("L"), np.float32)
        return cv2.Laplacian(gray, -1)[6:-6, 6:-6].ravel()

    box = (x, y, x + 120, y + 50)
    preserved, attenuated = (
        compute_laplacian(
            pipeline.compose(scene, text_image, box=box, detail=detail).image.crop(box)
        )
        for detail in (1, 0)
    )
    expected = compute_laplacian(text_image.crop((5, 5, 125, 55)))

    assert np.corrcoef(preserved, expected)[0, 1] > 0.97
    assert attenuated.std() < preserved.std() / 2


@given(st.lists(draw_compose_case(), min_size=2, max_size=3))
def test_concurrent_results_equal_sequential_results(pipeline, cases):
    def compose_case(case):
        scene, settings = case
        return pipeline.compose(scene, create_two_color_cutout(), **settings).image.tobytes()

    sequential_outputs = list(map(compose_case, cases))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compose_case, cases * 2)) == sequential_outputs * 2


def test_seed_determines_output_across_pipelines(pipeline):
    def compose_with_seed(pipeline, seed):
        return pipeline.compose(NIGHT_PATH, PENGUIN_PATH, vary=True, seed=seed).image.tobytes()

    expected = compose_with_seed(pipeline, 1)
    assert compose_with_seed(Pipeline("compact"), 1) == expected != compose_with_seed(pipeline, 2)


@pytest.mark.parametrize(
    ("requested_engine", "expected_engine", "weights_pattern"),
    [("compact", "compact", r"compact\.safetensors@\w{12}"), ("none", "none", "none")],
)
def test_result_reports_engine_and_weights(requested_engine, expected_engine, weights_pattern):
    result = Pipeline(engine=requested_engine).compose(NIGHT_PATH, create_two_color_cutout())
    assert result.engine == expected_engine
    assert re.fullmatch(weights_pattern, result.weights)


def test_corrupt_weights_raise_model_error_without_fallback(monkeypatch, tmp_path):
    (path := tmp_path / "compact.safetensors").write_bytes(b"damaged")
    monkeypatch.setattr("phd_demo.engines.compact.engine.get_shipped_weights_path", lambda _: path)
    with pytest.raises(ModelError, match="damaged"):
        Pipeline("compact").compose(NIGHT_PATH, create_two_color_cutout())


@pytest.mark.parametrize("name", ComposeSettings.model_fields)
@given(value=arbitrary_json)
def test_any_setting_value_gives_image_or_one_sentence_error(pipeline, name, value):
    scene = create_noise_image(60, 40)
    try:
        result = pipeline.compose(scene, create_two_color_cutout(), **{name: value})
    except InputError as error:
        assert re.fullmatch(r"[^\n]+; [^\n]+\.", str(error))
    else:
        assert result.image.size == scene.size
