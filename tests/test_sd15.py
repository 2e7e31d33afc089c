"""The `sd15` engine, with tiny random weights in the file layout of SD 1.5."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, LCMScheduler, StableDiffusionControlNetInpaintPipeline
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from phd_demo import InputError, ModelError, Pipeline
from phd_demo.cli.main import main
from phd_demo.engines.protocol import HarmonizationInput
from phd_demo.engines.sd15 import inference
from phd_demo.engines.sd15.conditioning import build_inpainting_condition
from phd_demo.engines.sd15.crop_window import CropWindow
from phd_demo.engines.sd15.denoising import create_noise_predictor, create_schedule, denoise_latents
from phd_demo.imaging.layers import flatten_layers
from phd_demo.research.bench import sd15 as bench
from phd_demo.research.training.train_controlnet import create_controlnet
from tests.sample_images import (
    MARSH_PATH,
    PENGUIN_PATH,
    convert_to_int_array,
    create_disk_mask,
    create_noise_image,
    create_solid_image,
    create_two_color_cutout,
)

PLACEMENT_BOX = (120, 80, 280, 220)


@pytest.fixture(scope="module", autouse=True)
def hide_gpus():
    """These tests compare in full precision and patch weights."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: False)
        patch.setattr(torch.backends.mps, "is_available", lambda: False)
        yield


@pytest.fixture(scope="module")
def sd15_pipeline(tiny_models):
    return Pipeline(engine="sd15", **tiny_models)


@pytest.fixture(scope="module")
def phd_pipeline(sd15_pipeline, tiny_models, tmp_path_factory):
    """A pipeline whose module is a newly initialized four-channel ControlNet."""
    directory = tmp_path_factory.mktemp("module")
    create_controlnet(sd15_pipeline.engine.models.backbone).save_pretrained(directory)
    return Pipeline(engine="sd15", **(tiny_models | {"module": directory}))


def compose_sample(pipeline, **overrides):
    scene, subject = create_noise_image(400, 300), create_two_color_cutout()
    return pipeline.compose(scene, subject, **({"box": PLACEMENT_BOX, "steps": 2} | overrides))


@pytest.mark.parametrize(("is_fast", "strength"), [(False, 1), (False, 0.5), (True, 1)])
@torch.no_grad()
def test_denoising_loop_matches_diffusers_pipeline(sd15_pipeline, is_fast, strength):
    backbone, module = sd15_pipeline.engine.models.backbone, sd15_pipeline.engine.models.module
    reference = StableDiffusionControlNetInpaintPipeline(**backbone.components, controlnet=module)
    scheduler_class = LCMScheduler if is_fast else DDIMScheduler
    config = backbone.scheduler.config
    reference.scheduler = scheduler_class.from_config(
        config, clip_sample=False, timestep_spacing="trailing"
    )
    # diffusers samples from the VAE's posterior, but encode_images takes its mode.
    reference._encode_vae_image = lambda image, generator: inference.encode_images(
        reference.vae, (image + 1) / 2
    )
    image, mask = create_noise_image(64, 64), np.zeros((64, 64), bool)
    mask[16:48, 8:40] = True
    condition = torch.from_numpy(build_inpainting_condition(np.asarray(image), mask))[None]
    expected = reference(
        "a dog",
        image,
        Image.fromarray(mask).convert("L"),
        condition,
        negative_prompt="blur",
        strength=strength,
        num_inference_steps=round(4 / strength),
        guidance_scale=3,
        controlnet_conditioning_scale=1.0,
        generator=torch.Generator().manual_seed(5),
        output_type="latent",
    ).images

    text_embeddings = torch.cat(backbone.encode_prompt("a dog", "cpu", 1, True, "blur")[::-1])
    pixels = torch.from_numpy(convert_to_int_array(image) / 255).float().permute(2, 0, 1)[None]
    image_latents = inference.encode_images(backbone.vae, pixels)
    actual = denoise_latents(
        create_noise_predictor(backbone.unet, module, text_embeddings, condition, 3, 13),
        create_schedule(config, is_fast, 4, strength),
        image_latents,
        torch.from_numpy(mask[::8, ::8] * np.float32(strength)),
        torch.Generator().manual_seed(5),
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("is_fast", [False, True])
@pytest.mark.parametrize(
    "max_strength", [1e-4, 0.004, 0.033, 0.07, 0.3, float(np.float32(0.7)), 0.999, 1]
)
def test_first_timestep_follows_strength_for_every_step_count(sd15_pipeline, is_fast, max_strength):
    config = sd15_pipeline.engine.models.backbone.scheduler.config
    for steps in range(1, 51):
        _, timesteps = create_schedule(config, is_fast, steps, max_strength)
        # LCM is distilled on every 20th timestep, and uses only those if there are enough.
        stride = 20 if is_fast and steps <= round(50 * max_strength) else 1
        first_level = int(timesteps[0]) + 1
        assert abs(first_level - max(1000 * max_strength, stride)) <= stride / 2
        assert len(timesteps) == min(steps, first_level)
        assert timesteps.min() >= 0 and (timesteps.diff() < 0).all()
        assert ((timesteps + 1) % stride == 0).all()


@pytest.mark.parametrize(
    ("steps", "expected"),
    [(1, [999]), (2, [999, 499]), (3, [999, 666, 332]), (4, [999, 749, 499, 249])],
)
def test_timestep_spacing_is_trailing(sd15_pipeline, steps, expected):
    config = sd15_pipeline.engine.models.backbone.scheduler.config
    _, timesteps = create_schedule(config, False, steps, 1)
    assert timesteps.tolist() == expected


@pytest.mark.parametrize("is_fast", [False, True])
@pytest.mark.parametrize("max_strength", [0.001, 0.07, 0.3, 0.7, 0.93, 1])
def test_each_step_reaches_the_noise_level_of_the_next_timestep(
    sd15_pipeline, is_fast, max_strength
):
    """With an exact noise prediction, a step must return the sample at the next timestep."""
    clean_latents = torch.ones(1, 4, 1, 1)
    config = sd15_pipeline.engine.models.backbone.scheduler.config
    for steps in range(1, 51):
        scheduler, timesteps = create_schedule(config, is_fast, steps, max_strength)
        # LCM's boundary condition mixes in the noisy sample near t = 0. This turns that off.
        scheduler.register_to_config(timestep_scaling=1e6)
        noise_sample = torch.randn(clean_latents.shape, generator=torch.Generator().manual_seed(0))
        for timestep, next_timestep in pairwise(timesteps):
            latents = scheduler.add_noise(clean_latents, noise_sample, timestep[None])
            generator = torch.Generator().manual_seed(0)  # LCM draws `noise_sample` again
            step = scheduler.step(noise_sample, timestep, latents, generator=generator)
            expected = scheduler.add_noise(clean_latents, noise_sample, next_timestep[None])
            torch.testing.assert_close(step.prev_sample, expected, atol=2e-5, rtol=0)


def test_benchmark_latent_check_rejects_only_mismatched_latents(sd15_pipeline, monkeypatch):
    monkeypatch.setattr(bench, "_IMAGE_SIDE_PIXELS", 64)
    monkeypatch.setattr(bench, "_STEP_COUNT", 2)
    models = sd15_pipeline.engine.models
    run_baseline = bench._create_baseline_function(models, MARSH_PATH)
    bench._check_latents(models, run_baseline)
    with pytest.raises(ModelError, match="relative error"):
        bench._check_latents(models, lambda **options: run_baseline(guidance_scale=1, **options))


def test_zero_initialized_module_equals_plain_inpainting(phd_pipeline):
    expected = compose_sample(phd_pipeline, method="inpaint").image
    assert compose_sample(phd_pipeline, detail=0).image == expected


@settings(max_examples=8)
@given(
    st.integers(16, 500),
    st.integers(16, 500),
    st.sampled_from(["phd", "img2img", "inpaint"]),
    st.booleans(),
)
def test_compose_modifies_only_pixels_in_changed_mask(
    sd15_pipeline, phd_pipeline, width, height, method, uses_phd_module
):
    scene = create_noise_image(width, height)
    pipeline = phd_pipeline if uses_phd_module else sd15_pipeline
    result = pipeline.compose(scene, create_two_color_cutout(), method=method, steps=1)
    differs = (convert_to_int_array(result.image) != convert_to_int_array(scene)).any(2)
    assert differs.any() and not differs[convert_to_int_array(result.changed) == 0].any()


def test_12_megapixel_compose_preserves_background_and_subject_detail(sd15_pipeline):
    scene, box = Image.open(MARSH_PATH).resize((4000, 3000)), (1500, 1500, 2500, 2300)
    subject = Image.new("RGBA", (1040, 840))
    texture = Image.blend(
        create_noise_image(1000, 800), create_solid_image("gray", (1000, 800)), 0.7
    )
    subject.paste(texture, (20, 20))

    def compute_laplacian(image):
        return cv2.Laplacian(np.asarray(image.convert("L"), np.float32), -1)[20:-20, 20:-20].ravel()

    detailed, smoothed = (
        sd15_pipeline.compose(scene, subject, box=box, steps=1, detail=detail) for detail in (1, 0)
    )
    expected = compute_laplacian(subject.crop((20, 20, 1020, 820)))
    assert np.corrcoef(compute_laplacian(detailed.image.crop(box)), expected)[0, 1] > 0.9
    assert compute_laplacian(smoothed.image.crop(box)).std() < expected.std() / 5
    is_unchanged = np.asarray(detailed.changed) == 0
    assert is_unchanged.mean() > 0.8
    assert (np.asarray(detailed.image)[is_unchanged] == np.asarray(scene)[is_unchanged]).all()


def test_upsample_to_layer_corrects_vae_color_drift(paste_only_pipeline):
    pasted = paste_only_pipeline.compose(
        MARSH_PATH, PENGUIN_PATH, box=(300, 150, 600, 500), shadow=False
    )
    inputs = HarmonizationInput(pasted.scene, pasted.pasted_layer)
    window = CropWindow.from_input(inputs, pasted.layers, 256, 8)
    color_shifted = (window.image * 0.9 + [14, 8, 2]).round().astype(np.uint8)
    layer = window.upsample_to_layer(color_shifted, window.area_mask, 1)
    restored = flatten_layers(pasted.scene, [*pasted.layers, layer])
    assert np.abs(restored.pixels - convert_to_int_array(pasted.image)).max() <= 3


def test_harmonize_changes_only_the_mask(sd15_pipeline):
    scene, mask = create_noise_image(200, 150), create_disk_mask((200, 150), (100, 75), 40)
    result = sd15_pipeline.harmonize(scene, mask, steps=1)
    differs = (convert_to_int_array(result.image) != convert_to_int_array(scene)).any(2)
    assert differs.any() and not differs[convert_to_int_array(mask) == 0].any()


def test_each_setting_changes_output_and_concurrent_runs_are_deterministic(sd15_pipeline):
    cases = [
        {},
        {"preset": "fast"},
        {"seed": 1},
        {"steps": 3},
        {"strength": 0.5},
        {"prompt": "a"},
        {"prompt": "a", "guidance": 2},
        {"prompt": "a", "negative_prompt": "b"},
        {"prompt": "a", "method": "inpaint"},
        {"prompt": "a", "method": "inpaint-empty"},
        {"method": "img2img"},
        *({"connections": count} for count in (3, 6, 9, 12)),
    ]

    def render_case(case):
        return compose_sample(sd15_pipeline, **case).image.tobytes()

    serial_results = list(map(render_case, cases))
    assert len(set(serial_results)) == len(cases)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(render_case, cases[:4])) == serial_results[:4]


def test_variations_use_successive_seeds_and_record_weights(sd15_pipeline, tiny_models):
    result = compose_sample(sd15_pipeline, variations=2, seed=7, preset="fast")
    next_seed_image = compose_sample(sd15_pipeline, seed=8, preset="fast").image
    assert result.variations[1].image == next_seed_image != result.image
    assert result.engine == "sd15"
    assert all(source in result.weights for source in (*tiny_models.values(), "compact"))


def test_generate_fills_canvas_using_prompt_template(tiny_models, tmp_path, monkeypatch):
    jobs = []

    def record_job(models, job):
        jobs.append(job)
        return inference.run_diffusion(models, job)

    monkeypatch.setattr("phd_demo.engines.sd15.engine.run_diffusion", record_job)
    prompt_flags = ["--prompt", "a park", "--subject-name", "a bird", "--style", "ink"]
    model_flags = ["--model", tiny_models["model"], "--module", tiny_models["module"]]
    output_flags = ["-o", str(tmp_path / "out.png"), "--variations", "2", "--steps", "1"]
    main(["generate", str(PENGUIN_PATH), *output_flags, *prompt_flags, *model_flags])
    assert jobs[0].settings.prompt == "a photo of a bird in a park, in ink"
    assert not jobs[0].image[:8].any() and (jobs[0].strengths[:8] == 1).all()
    for name in ("out.png", "out-2.png"):
        assert convert_to_int_array(Image.open(tmp_path / name)).any(2).mean() > 0.99


def test_diffusion_settings_on_compact_raise_error_that_names_sd15(pipeline):
    for call in (
        lambda: pipeline.compose(MARSH_PATH, PENGUIN_PATH, prompt="at night"),
        lambda: pipeline.generate(PENGUIN_PATH, prompt="a park"),
        lambda: Pipeline(engine="compact", module="some/module"),
    ):
        with pytest.raises(InputError, match=r"compact engine cannot use .*choose the sd15 engine"):
            call()


def raise_out_of_memory(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("fault", "message"),
    [("flagged", "safety checker"), ("overflow", "overflowed"), ("memory", "out of memory")],
)
def test_failure_raises_model_error_and_next_request_succeeds(
    sd15_pipeline, monkeypatch, fault, message
):
    expected, backbone = compose_sample(sd15_pipeline).image, sd15_pipeline.engine.models.backbone
    with monkeypatch.context() as patch:
        if fault == "flagged":  # with negative thresholds, every image matches a concept
            patch.setattr(backbone.safety_checker.concept_embeds_weights, "data", -torch.ones(17))
        elif fault == "overflow":
            patch.setattr(backbone.unet.conv_out.bias, "data", torch.full((4,), torch.inf))
        else:
            patch.setattr(backbone.unet, "forward", raise_out_of_memory)
        with pytest.raises(ModelError, match=message):
            compose_sample(sd15_pipeline)
    assert compose_sample(sd15_pipeline).image == expected


@pytest.mark.parametrize("failure", inference.DiffusionFailure)
def test_diffusion_failure_survives_pickling(failure):
    assert pickle.loads(pickle.dumps(failure)) is failure


def test_pickled_weights_are_not_loaded(sd15_pipeline, tiny_models, tmp_path):
    shutil.copy(Path(tiny_models["module"], "config.json"), tmp_path)
    state_dict = sd15_pipeline.engine.models.module.state_dict()
    torch.save(state_dict, tmp_path / "diffusion_pytorch_model.bin")
    with pytest.raises(ModelError, match="safetensors"):
        compose_sample(Pipeline(engine="sd15", **(tiny_models | {"module": tmp_path})))


def test_float16_output_is_close_to_float32(sd15_pipeline, tiny_models):
    half_pipeline = Pipeline(engine="sd15", **tiny_models)
    half_pipeline.engine.models.dtype = torch.float16
    for preset in ("quality", "fast"):
        actual, expected = (
            convert_to_int_array(compose_sample(pipeline, preset=preset, prompt="a").image)
            for pipeline in (half_pipeline, sd15_pipeline)
        )
        assert 0 < np.abs(actual - expected).mean() < 1


def test_zerogpu_job_is_picklable_and_quota_error_suggests_compact(
    sd15_pipeline, tiny_models, monkeypatch
):
    import gradio as gr

    from phd_demo.ui import zerogpu

    requested_seconds, has_quota = [], True

    def create_gpu_decorator(duration):
        def wrap_function(function):
            def run_in_worker(job):
                requested_seconds.append(duration(job))
                if not has_quota:
                    raise gr.Error("0s left", title="ZeroGPU quota exceeded")
                return pickle.loads(pickle.dumps(function(pickle.loads(pickle.dumps(job)))))

            return run_in_worker

        return wrap_function

    monkeypatch.setattr(zerogpu.spaces, "GPU", create_gpu_decorator)
    zerogpu_pipeline = zerogpu.create_zerogpu_pipeline(**tiny_models)
    loaded_attributes = dict(vars(zerogpu_pipeline.engine.models))
    actual = compose_sample(zerogpu_pipeline, preset="fast").image
    assert actual == compose_sample(sd15_pipeline, preset="fast").image
    assert vars(zerogpu_pipeline.engine.models) == loaded_attributes

    has_quota = False
    with pytest.raises(ModelError, match=r"quota exceeded.*compact"):
        compose_sample(zerogpu_pipeline, steps=50, variations=4, prompt="the largest job")
    assert compose_sample(zerogpu_pipeline.using("compact"), steps=0).engine == "compact"
    assert len(requested_seconds) == 2 and max(requested_seconds) <= 80


def test_new_seed_reuses_cached_prompt_and_image_encodings(sd15_pipeline, monkeypatch):
    first_result = compose_sample(sd15_pipeline, prompt="cached prompt")
    backbone = sd15_pipeline.engine.models.backbone
    for network, method in ((backbone, "encode_prompt"), (backbone.vae, "encode")):
        monkeypatch.setattr(network, method, lambda *_: pytest.fail("The encoder ran again."))
    assert compose_sample(sd15_pipeline, prompt="cached prompt", seed=1).image != first_result.image
    assert compose_sample(sd15_pipeline, prompt="cached prompt").image == first_result.image
