"""`phd-demo train module`, on tiny random weights."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import ControlNetModel, StableDiffusionControlNetPipeline
from PIL import Image
from safetensors.torch import load_file
from transformers import (
    Blip2Config,
    Blip2ForConditionalGeneration,
    Blip2Processor,
    BlipImageProcessor,
    GPT2Tokenizer,
)

from phd_demo import Pipeline
from phd_demo.research.training import train_controlnet
from phd_demo.research.training.config import ControlNetConfig
from phd_demo.research.training.data import preprocessing
from phd_demo.research.training.data.controlnet_dataset import ControlNetDataset
from tests.processes import run_command
from tests.sample_images import DOG_PATH, create_noise_image, create_two_color_cutout
from tests.training_helpers import interrupt_after_first_checkpoint

WEIGHTS_FILENAME = "diffusion_pytorch_model.safetensors"


@pytest.fixture(scope="module")
def config(tiny_models):
    return ControlNetConfig(
        model=tiny_models["model"], captioner="none", steps=4, batch_size=2, checkpoint_every=2
    )


def test_backbone_stays_frozen_and_diffusers_loads_trained_controlnet(
    training_data_directory, config, tmp_path, monkeypatch, caplog
):
    backbone = train_controlnet.load_backbone(config.model)
    monkeypatch.setattr(train_controlnet, "load_backbone", lambda _: backbone)
    controlnet_directory = train_controlnet.train_controlnet(
        training_data_directory, tmp_path, config
    )

    reference = StableDiffusionControlNetPipeline.from_pretrained(
        config.model, controlnet=ControlNetModel.from_pretrained(controlnet_directory)
    )
    for name in ("unet", "vae", "text_encoder"):
        states = (getattr(pipeline, name).state_dict() for pipeline in (backbone, reference))
        torch.testing.assert_close(*states, atol=0, rtol=0)
    assert reference.controlnet.controlnet_mid_block.weight.any()  # it is initialized to zero
    output = reference("a", torch.rand(1, 4, 64, 64), num_inference_steps=1)
    assert output.images[0].size == (64, 64)
    result = Pipeline(engine="sd15", model=config.model, module=controlnet_directory).compose(
        create_noise_image(90, 70), create_two_color_cutout(), steps=1
    )
    assert str(controlnet_directory) in result.weights
    sample_names = sorted(path.name for path in (tmp_path / "samples").iterdir())
    assert sample_names == ["000002.png", "000004.png"]
    assert "bad.png" in caplog.text


def test_resumed_run_equals_uninterrupted_run(training_data_directory, config, tmp_path):
    config = config.model_copy(update={"accumulate": 2, "gradient_checkpointing": True})
    expected_directory = train_controlnet.train_controlnet(
        training_data_directory, tmp_path / "uninterrupted", config
    )
    with interrupt_after_first_checkpoint():
        train_controlnet.train_controlnet(training_data_directory, tmp_path / "resumed", config)
    resumed_directory = train_controlnet.train_controlnet(
        training_data_directory, tmp_path / "resumed", config
    )
    torch.testing.assert_close(
        load_file(resumed_directory / WEIGHTS_FILENAME),
        load_file(expected_directory / WEIGHTS_FILENAME),
        atol=0,
        rtol=0,
    )


def test_two_processes_in_mixed_precision_end_with_equal_weights(
    training_data_directory, config, tmp_path
):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    launcher = f"launch --multi_gpu --num_processes 2 --main_process_port {port}"  # on loopback
    trainer = "-m phd_demo train module --captioner none --steps 2 --batch-size 4 --precision bf16"
    command = [Path(sys.executable).with_name("accelerate"), *launcher.split(), *trainer.split()]
    command += ["--data", training_data_directory, "--model", config.model, "-o", tmp_path]
    environment = os.environ | {"ACCELERATE_USE_CPU": "1", "OMP_NUM_THREADS": "1"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    checksums = dict(
        re.findall(r"Process (\d) ends with weights that sum to ([\d.]+\d)", process.stdout)
    )
    assert checksums.keys() == {"0", "1"}, process.stderr
    assert checksums["0"] == checksums["1"]
    assert load_file(tmp_path / "module" / WEIGHTS_FILENAME)["controlnet_mid_block.weight"].any()


def test_augmentation_rates_match_the_paper(training_data_directory, config, tmp_path):
    images = [
        preprocessing.PreparedImage(image.image_path, image.subject_masks_path, "a disc")
        for image in preprocessing.prepare_dataset(training_data_directory, tmp_path, config)
    ]

    def measure_rates(augment):
        """Return the fractions with no caption, an augmented subject, and an irregular mask."""
        dataset, flags = ControlNetDataset(images, 64, None, 200, 0, augment), []
        for sample in map(dataset.create_sample, range(200)):
            mask = sample.editing_mask
            assert mask[sample.subject_mask | (sample.alpha > 0)].all()
            is_augmented = (sample.composite != sample.target).any()
            is_irregular = mask.sum() < mask.any(0).sum() * mask.any(1).sum()
            flags.append((not sample.caption, is_augmented, is_irregular))
        return np.mean(flags, 0)

    assert measure_rates(augment=True) == pytest.approx([0.5, 0.41, 0.5], abs=0.11)
    assert measure_rates(augment=False) == pytest.approx([0.5, 0, 0], abs=0.11)


def save_tiny_blip2(directory):
    dimensions = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    vocabulary = ["<|endoftext|>", *(f"word{index}" for index in range(8))]
    processor = Blip2Processor(
        BlipImageProcessor(size={"height": 28, "width": 28}),
        GPT2Tokenizer({word: index for index, word in enumerate(vocabulary)}, []),
        num_query_tokens=2,
    )
    blip2_config = Blip2Config(
        vision_config=dimensions | {"intermediate_size": 16, "image_size": 28},
        qformer_config=dimensions | {"intermediate_size": 16},
        text_config=dimensions
        | {"model_type": "opt", "ffn_dim": 16, "vocab_size": 10, "word_embed_proj_dim": 16},
        num_query_tokens=2,
        image_token_index=9,
    )
    torch.manual_seed(0)
    model = Blip2ForConditionalGeneration(blip2_config)
    model.language_model.generation_config.suppress_tokens = [0, 2, 9]
    for component in (processor, model):
        component.save_pretrained(directory)


def test_coco_open_images_and_text_annotations_are_parsed_and_cached(config, tmp_path, monkeypatch):
    (data_directory := tmp_path / "data").mkdir()
    for seed, name in enumerate(("coco", "plain")):
        create_noise_image(100, 80, seed).save(data_directory / f"{name}.jpg")
    Image.open(DOG_PATH).save(data_directory / "0a1b.jpg")
    images = [{"id": 7, "file_name": "coco.jpg"}, {"id": 8, "file_name": "plain.jpg"}]
    square = [10, 10, 49, 10, 49, 49, 10, 49]
    instances = [
        {"image_id": image_id, "iscrowd": 0, "segmentation": [square]} for image_id in (7, 8)
    ]
    (data_directory / "instances_val.json").write_text(
        json.dumps({"images": images, "annotations": instances})
    )
    (data_directory / "captions_val.json").write_text(
        json.dumps({"images": images, "annotations": [{"image_id": 7, "caption": "A square."}]})
    )
    (data_directory / "plain.txt").write_text("\ufeffIts own words.\r\n", "utf-8")
    (data_directory / "oidv6-train-annotations-bbox.csv").write_text(
        "ImageID,XMin,XMax,YMin,YMax,IsGroupOf\n0a1b,0.66,0.9,0.02,0.45,0\n"
    )
    save_tiny_blip2(tmp_path / "blip2")
    config = config.model_copy(update={"captioner": str(tmp_path / "blip2")})

    dog, coco, plain = preprocessing.prepare_dataset(data_directory, tmp_path / "run", config)

    assert (coco.caption, plain.caption) == ("A square.", "Its own words.")
    assert dog.caption.startswith("word")
    assert Image.open(coco.subject_masks_path).getbbox() == (10, 10, 50, 50)
    assert Image.open(dog.subject_masks_path).getbbox()[0] > 600  # the box covers only its head
    for function_name in ("_load_captioner", "_compute_subject_masks"):
        monkeypatch.setattr(preprocessing, function_name, lambda *_: pytest.fail("not cached"))
    cached_images = preprocessing.prepare_dataset(data_directory, tmp_path / "run", config)
    assert cached_images == [dog, coco, plain]


def test_tiny_sd_trains_unet_and_writes_comparison(training_data_directory, tmp_path):
    options = "--steps 2 --batch-size 2"
    assert (
        run_command(f"train miniature --data {training_data_directory} -o {tmp_path} {options}")
        == 0
    )
    initial_state, trained_state = (
        load_file(tmp_path / stage / "model/unet" / WEIGHTS_FILENAME)
        for stage in ("autoencoder", "backbone")
    )
    assert not torch.equal(initial_state["conv_in.weight"], trained_state["conv_in.weight"])
    column_count = json.loads((tmp_path / "comparison.json").read_text())["photos"]
    assert Image.open(tmp_path / "comparison.png").size == (64 * column_count, 64 * 4)
