"""Device selection for Stable Diffusion. All other inference runs on the CPU."""

import re

import torch


def select_device() -> str:
    if has_usable_cuda_device():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def has_usable_cuda_device(min_memory_bytes: float = 0) -> bool:
    """Whether this torch build has kernels for device 0, which `is_available` does not check.

    It launches no kernel, because ZeroGPU emulates only the property queries outside its worker.
    """
    if not torch.cuda.is_available():
        return False
    properties, targets = torch.cuda.get_device_properties(0), torch.cuda.get_arch_list()
    if properties.total_memory < min_memory_bytes:
        return False
    if not targets:  # the build does not report its targets
        return True
    if torch.version.hip:
        return any(_matches_rocm_target(target, properties.gcnArchName) for target in targets)
    capability = properties.major, properties.minor
    return any(_matches_cuda_target(target, capability) for target in targets)


def _matches_cuda_target(target: str, capability: tuple[int, int]) -> bool:
    """`target` is a cubin (`sm_86`) or PTX (`compute_86`), with an optional suffix."""
    match = re.fullmatch(r"(sm|compute)_(\d+)(\d)([af]?)", target)
    if match is None:
        return False
    code_type, major, minor, suffix = match.groups()
    target_capability = int(major), int(minor)
    if suffix == "a":  # architecture-specific code has no forward compatibility
        return target_capability == capability
    if code_type == "compute" and not suffix:  # the driver compiles PTX for any later device
        return target_capability <= capability
    return target_capability[0] == capability[0] and target_capability <= capability


def _matches_rocm_target(target: str, device_name: str) -> bool:
    """Names may carry feature flags (`gfx90a:xnack-`). `gfx10-3-generic` covers all `gfx103*`."""
    target, architecture = target.partition(":")[0], device_name.partition(":")[0]
    if target.endswith("-generic"):
        return architecture.startswith(target.removesuffix("-generic").replace("-", ""))
    return target == architecture
