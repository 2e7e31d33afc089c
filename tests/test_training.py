import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from phd_demo import InputError
from phd_demo.engines.compact.color_transform_field import apply_field, fit_field
from phd_demo.engines.compact.engine import CompactEngine
from phd_demo.engines.compact.network import FieldDenoiser
from phd_demo.research.training import train_seam_repair
from phd_demo.research.training.config import (
    CompactConfig,
    MattingConfig,
    SaliencyConfig,
    SeamRepairConfig,
)
from phd_demo.research.training.data.image_dataset import load_training_images
from phd_demo.research.training.train_compact import train_compact
from phd_demo.research.training.train_matting import train_matting
from phd_demo.research.training.train_saliency import train_saliency
from phd_demo.runtime.hub_models import RESNET
from phd_demo.runtime.weights_io import get_shipped_weights_path, load_weights
from phd_demo.subject.matting.inference import MattingPredictor
from phd_demo.subject.matting.network import MattingNetwork
from phd_demo.subject.seam_repair.inference import SeamRepairer
from phd_demo.subject.segmentation.saliency import SaliencyPredictor
from tests.processes import run_command
from tests.sample_images import create_noise_image
from tests.training_helpers import interrupt_after_first_checkpoint


def assert_parameters_trained(initial_network, trained_state):
    """Assert that a few optimizer steps changed every parameter, in the files' float16."""
    has_grown = False
    for name, parameter in initial_network.named_parameters():
        initial, trained = parameter.half(), trained_state[name].half()
        # The upper bound fails if `initial_network` is not the run's initialization.
        assert 0 < (trained - initial).abs().max() < 0.02, name
        has_grown |= bool((trained.abs() > initial.abs()).any())
    assert has_grown  # weight decay alone only shrinks


def assert_weights_loaded(predictor, weights_path):
    expected_state = load_file(weights_path)
    torch.testing.assert_close(
        predictor._network.state_dict(), expected_state, atol=0, rtol=0, check_dtype=False
    )


def test_fitted_field_reproduces_affine_color_change():
    source = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    target = source * torch.tensor([0.6, 0.9, 1.1])[:, None, None] + 0.05
    field = fit_field(source, target, torch.ones(1, 1, 64, 64), 8)
    torch.testing.assert_close(apply_field(field, source), target, atol=0.01, rtol=0)


def test_resumed_run_equals_uninterrupted_run(training_data_directory, tmp_path):
    config = CompactConfig(side=64, steps=4, batch_size=2, checkpoint_every=2)
    expected_state = load_file(
        train_compact(training_data_directory, tmp_path / "uninterrupted", config)
    )
    with interrupt_after_first_checkpoint():
        train_compact(training_data_directory, tmp_path / "resumed", config)
    weights_path = train_compact(training_data_directory, tmp_path / "resumed", config)

    torch.testing.assert_close(load_file(weights_path), expected_state, atol=0, rtol=0)
    assert expected_state["to_whole.weight"].any()  # it is initialized to zero
    resnet_state = RESNET.load_with(lambda directory: load_file(directory / "model.safetensors"))
    torch.manual_seed(config.seed)
    initial_network = FieldDenoiser(config.side)
    initial_network.backbone.load_state_dict(resnet_state, strict=False)
    assert_parameters_trained(initial_network, expected_state)
    assert_weights_loaded(CompactEngine(weights_path), weights_path)
    with pytest.raises(InputError, match="other settings"):
        train_compact(training_data_directory, tmp_path / "resumed", CompactConfig(steps=9))


def test_saliency_training_learns_subject_location(training_data_directory, tmp_path, caplog):
    options = "--steps 40 --side 84 --batch-size 4"
    assert (
        run_command(f"train finder --data {training_data_directory} -o {tmp_path} {options}") == 0
    )
    image = np.asarray(create_noise_image(8, 6, 3).resize((96, 72)))
    probability_map = SaliencyPredictor(tmp_path / "finder.safetensors").predict_saliency(image)
    assert probability_map[42, 35] > 0.5 > probability_map[3, 80]
    assert "bad.png" in caplog.text


def test_seam_training_updates_generator_and_discriminator(training_data_directory, tmp_path):
    config = SeamRepairConfig(steps=2, batch_size=2)
    torch.manual_seed(config.seed)
    initial_objective = train_seam_repair.SeamGanObjective()
    dataset = train_seam_repair.SeamDataset(load_training_images(training_data_directory), 4, 0)
    batch = torch.utils.data.default_collate([dataset[index] for index in range(4)])
    initial_objective(*batch).backward()
    assert all(parameter.grad.any() for parameter in initial_objective.parameters())

    weights_path = train_seam_repair.train_seam_repair(training_data_directory, tmp_path, config)
    assert_parameters_trained(initial_objective.network, load_file(weights_path))
    # Only the checkpoint holds the discriminator.
    assert_parameters_trained(initial_objective, torch.load(tmp_path / "checkpoint.pt")["model"])
    assert_weights_loaded(SeamRepairer(weights_path), weights_path)


def test_matting_training_updates_all_parameters(training_data_directory, tmp_path):
    config = MattingConfig(steps=2, batch_size=2)
    weights_path = train_matting(training_data_directory, tmp_path, config)
    torch.manual_seed(config.seed)
    assert_parameters_trained(MattingNetwork(), load_file(weights_path))
    assert_weights_loaded(MattingPredictor(weights_path), weights_path)


def select_version_1_tensors(state):
    return {
        name: tensor
        for name, tensor in state.items()
        if "comparer." not in name and "adapters." not in name and not name.endswith("side")
    }


def test_version_1_weights_load_and_added_layers_have_no_effect(tmp_path):
    state = select_version_1_tensors(FieldDenoiser().state_dict())
    state["to_whole.weight"].normal_()
    save_file(state, tmp_path / "old.safetensors", {"version": "1"})
    image, mask, fields = torch.rand(1, 3, 128, 128), torch.rand(1, 1, 128, 128), []
    for _ in range(2):  # the added layers get a different random initialization each time
        load_weights(network := FieldDenoiser(), tmp_path / "old.safetensors")
        fields.append(network.predict_mean_field(network.encode_composite(image, mask)))
    assert network.side == 128 and fields[0].any() and torch.equal(*fields)


def downgrade_checkpoint(path):
    """Remove what version 2 added."""
    state = torch.load(path)
    for component in ("model", "ema"):
        state[component] = select_version_1_tensors(state[component])
    for parameter_index in state["optimizer"]["param_groups"].pop()["params"]:
        del state["optimizer"]["state"][parameter_index]
    del state["schedule"]["base_lrs"][-1], state["schedule"]["lr_lambdas"][-1]
    del state["plan"]["side"], state["plan"]["start_from"]
    torch.save(state | {"version": 1}, path)


def test_version_1_compact_checkpoint_resumes(training_data_directory, tmp_path):
    config = CompactConfig(side=64, steps=4, batch_size=2, checkpoint_every=2)
    with interrupt_after_first_checkpoint():
        train_compact(training_data_directory, tmp_path, config)
    downgrade_checkpoint(tmp_path / "checkpoint.pt")

    train_compact(training_data_directory, tmp_path, config)
    resumed = torch.load(tmp_path / "checkpoint.pt")
    assert (resumed["version"], resumed["optimizer"]["state"][0]["step"]) == (2, 4)


def test_version_1_saliency_checkpoint_resumes_with_stored_config(
    training_data_directory, tmp_path
):
    command = (
        f"train finder --data {training_data_directory} -o {tmp_path} --steps 2 --batch-size 1"
    )
    config = SaliencyConfig(steps=2, batch_size=1, checkpoint_every=1, learning_rate=1e-3, side=84)
    with interrupt_after_first_checkpoint():
        train_saliency(training_data_directory, tmp_path, config)
    downgrade_checkpoint(tmp_path / "checkpoint.pt")

    assert run_command(command) == 0
    resumed = torch.load(tmp_path / "checkpoint.pt")
    assert (resumed["step"], resumed["plan"]["learning_rate"]) == (2, 1e-3)
    assert load_file(tmp_path / "finder.safetensors")["side"] == 252


def test_checkpoint_with_flipped_bits_or_of_another_network_is_refused(
    training_data_directory, tmp_path
):
    config = MattingConfig(steps=2, batch_size=2, checkpoint_every=1)
    with interrupt_after_first_checkpoint():
        train_matting(training_data_directory, tmp_path, config)
    with pytest.raises(InputError, match="another network"):
        train_seam_repair.train_seam_repair(training_data_directory, tmp_path, SeamRepairConfig())
    content = bytearray((tmp_path / "checkpoint.pt").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 4096] = b"\xff" * 4096
    (tmp_path / "checkpoint.pt").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        train_matting(training_data_directory, tmp_path, MattingConfig())


@pytest.mark.parametrize(
    ("weights_path", "expected_message"),
    [
        ("missing.safetensors", "does not exist"),
        (get_shipped_weights_path("seam"), "for another network"),
    ],
)
def test_invalid_start_from_file_is_rejected(
    training_data_directory, tmp_path, weights_path, expected_message
):
    with pytest.raises(InputError, match=f"start_from .*{expected_message}"):
        train_matting(
            training_data_directory, tmp_path, MattingConfig(start_from=str(weights_path))
        )


# Preparation takes longer than the default process group's timeout, and then ends the run.
SLOW_PREPARATION_SCRIPT = """
import sys, time
from datetime import timedelta
from pathlib import Path
from accelerate import PartialState
from torch import distributed
from phd_demo.research.training import train_controlnet
from phd_demo.research.training.config import ControlNetConfig

def prepare_slowly(data_directory, cache_directory, config):
    if state.is_main_process:
        time.sleep(3)
        (data_directory / "done").touch()
    assert (data_directory / "done").exists()
    return []

state = PartialState(cpu=True)
distributed.barrier()
distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=1))
train_controlnet.prepare_dataset = prepare_slowly
train_controlnet.load_backbone = lambda source: None
directory = Path(sys.argv[1])
try:
    train_controlnet.train_controlnet(directory, directory / "run", ControlNetConfig())
except AttributeError as error:
    assert error.name == "unet"
"""


def test_dataset_preparation_can_outlast_the_collective_timeout(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    environment = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", SLOW_PREPARATION_SCRIPT, tmp_path],
            env=environment | {"RANK": rank, "LOCAL_RANK": rank, "ACCELERATE_USE_CPU": "1"},
        )
        for rank in "01"
    ]
    assert [process.wait(timeout=300) for process in processes] == [0, 0]
