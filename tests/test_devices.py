"""Device selection, with torch's CUDA queries mocked."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from phd_demo import Pipeline
from tests.sample_images import create_noise_image, create_two_color_cutout

CUDA_13_TARGETS = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"


def install_mock_gpu(monkeypatch, targets, capability, total_memory=8 * 10**9, rocm_name=None):
    properties = SimpleNamespace(
        major=capability[0], minor=capability[1], total_memory=total_memory, gcnArchName=rocm_name
    )
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: properties)
    monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
    monkeypatch.setattr(torch.version, "hip", rocm_name and "7.0")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("targets", "capability", "expected_engine"),
    [
        (CUDA_13_TARGETS, (6, 1), "compact"),
        (CUDA_13_TARGETS, (7, 0), "compact"),
        (CUDA_13_TARGETS, (7, 5), "sd15"),
        (CUDA_13_TARGETS, (8, 9), "sd15"),
        (CUDA_13_TARGETS, (10, 3), "sd15"),
        (CUDA_13_TARGETS, (11, 0), "compact"),
        (CUDA_13_TARGETS, (13, 0), "sd15"),
        ("sm_50 sm_60 sm_70", (6, 1), "sd15"),
        ("sm_80 sm_90", (12, 0), "compact"),
        ("sm_80 compute_90", (12, 0), "sd15"),
        ("sm_90a", (9, 0), "sd15"),
        ("sm_100a", (10, 3), "compact"),
        ("compute_90a", (10, 0), "compact"),
        ("sm_100f", (10, 3), "sd15"),
        ("compute_100f", (12, 0), "compact"),
        ("", (8, 6), "sd15"),
    ],
)
def test_auto_requires_cuda_kernels(monkeypatch, targets, capability, expected_engine):
    install_mock_gpu(monkeypatch, targets, capability)
    assert Pipeline().engine_name == expected_engine


@pytest.mark.parametrize(
    ("device_name", "expected_engine"),
    [
        ("gfx90a:sramecc+:xnack-", "sd15"),
        ("gfx1100", "sd15"),
        ("gfx1031", "sd15"),
        ("gfx1010:xnack-", "compact"),
    ],
)
def test_auto_requires_rocm_kernels(monkeypatch, device_name, expected_engine):
    install_mock_gpu(monkeypatch, "gfx90a gfx1100 gfx10-3-generic", (9, 0), rocm_name=device_name)
    assert Pipeline().engine_name == expected_engine


def test_explicit_sd15_uses_the_cpu_if_the_gpu_has_no_kernels(monkeypatch, tiny_models):
    install_mock_gpu(monkeypatch, CUDA_13_TARGETS, (6, 1))
    pipeline = Pipeline(engine="sd15", **tiny_models)
    result = pipeline.compose(create_noise_image(200, 150), create_two_color_cutout(), steps=1)
    assert result.engine == "sd15"
    assert pipeline.engine.models.device == "cpu"


@pytest.mark.skipif(not torch.version.cuda, reason="spaces patches only CUDA builds of torch")
def test_zero_gpu_emulation_selects_cuda_without_initializing_it():
    script = (
        "from spaces.zero.torch import patching; patching.patch()\n"
        "from phd_demo.engines.table import PROMPT_ENGINE\n"
        "from phd_demo.runtime.devices import has_usable_cuda_device, select_device\n"
        "print(select_device(), has_usable_cuda_device(PROMPT_ENGINE.auto_min_gpu_bytes))"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.split() == ["cuda", "True"]
