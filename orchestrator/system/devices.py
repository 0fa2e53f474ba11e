"""Checks that torch can use this host's GPU, and explanations of GPU errors."""

import logging
import os
import shutil
import subprocess
import warnings
from collections.abc import Sequence

import torch

from paretotta.orchestrator.commands import format_install_command
from paretotta.orchestrator.errors import HostSetupError

logger = logging.getLogger(__name__)

# The builds for CUDA 12.6 support drivers from version 525, and the V100 and older GPUs.
INSTALL_CUDA_12_COMMAND = format_install_command(
    "--force-reinstall", "torch", "torchvision", "--index-url", "https://download.pytorch.org/whl/cu126"
)
UPGRADE_TORCH_COMMAND = format_install_command("--upgrade", "torch", "torchvision")
USE_CPU_HINT = "To use the CPU instead, set device: cpu."


def list_nvidia_gpus() -> list[str]:
    """Return the name and driver version of each GPU that nvidia-smi reports, or its version mismatch error."""
    executable_path = shutil.which("nvidia-smi")
    if not executable_path:
        return []
    command = [executable_path, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    if "mismatch" in result.stdout:
        return [result.stdout.strip().splitlines()[0]]
    if result.returncode != 0:
        logger.debug("Assuming no GPU, because nvidia-smi exited with %d: %s", result.returncode, result.stdout.strip())
        return []
    return [line.strip().replace(", ", ", driver ") for line in result.stdout.splitlines()]


def has_usable_gpu() -> bool:
    """Return True if torch can use a GPU, and False if the host has no NVIDIA GPU or the user has hidden it.

    Raises:
        HostSetupError: The host has a GPU that this build of torch cannot use.
    """
    with warnings.catch_warnings(record=True) as torch_warnings:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            _validate_kernel_support()
            return True
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return False
    messages = [str(warning.message) for warning in torch_warnings]
    driver_warnings = [message.split(". ")[0] for message in messages if "driver" in message]
    gpus = list_nvidia_gpus()
    if not gpus and not any("too old" in message for message in driver_warnings):
        return False
    raise _create_unusable_gpu_error(gpus, driver_warnings)


def _create_unusable_gpu_error(gpus: Sequence[str], driver_warnings: Sequence[str]) -> HostSetupError:
    if torch.version.cuda is None:
        cause = "it is a build for CPUs only"
        remedy = f"Install one for CUDA: {INSTALL_CUDA_12_COMMAND}"
    else:
        cause = f"it is built for CUDA {torch.version.cuda}, which needs a newer driver"
        if driver_warnings:
            cause = driver_warnings[0]
        remedy = f"Update the driver, or install a build for an older CUDA: {INSTALL_CUDA_12_COMMAND}"
    gpu = f"an NVIDIA GPU ({gpus[0]})" if gpus else "an NVIDIA GPU"
    return HostSetupError(
        f"This machine has {gpu} that torch {torch.__version__} cannot use: {cause}.\n{remedy}\n{USE_CPU_HINT}"
    )


def _validate_kernel_support() -> None:
    """Raise `HostSetupError` if this build of torch has no kernels for one of the visible GPUs."""
    # A build for AMD GPUs also uses `torch.cuda`, but its architectures have other names.
    architectures = [name for name in torch.cuda.get_arch_list() if name.startswith(("sm_", "compute_"))]
    if not architectures:
        return
    for device_index in range(torch.cuda.device_count()):
        major, minor = torch.cuda.get_device_capability(device_index)
        capability = 10 * major + minor
        if not any(_is_architecture_compatible(name, capability) for name in architectures):
            is_gpu_too_old = capability < min(map(_parse_capability, architectures))
            command = INSTALL_CUDA_12_COMMAND if is_gpu_too_old else UPGRADE_TORCH_COMMAND
            raise HostSetupError(
                f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device_index)}, whose "
                f"compute capability is {major}.{minor}.\nInstall a build that has: {command}\n{USE_CPU_HINT}"
            )


def _parse_capability(architecture: str) -> int:
    """Return the compute capability in a name such as `sm_90a` or `compute_120`, as 10 × major + minor."""
    return int(architecture.partition("_")[2].rstrip("af"))


def _is_architecture_compatible(architecture: str, device_capability: int) -> bool:
    """Return whether code compiled for `architecture` runs on a GPU with `device_capability`.

    Binary code (`sm_`) runs on later GPUs of the same major version, and PTX (`compute_`) runs on all later GPUs.
    """
    capability = _parse_capability(architecture)
    is_same_major_version = capability // 10 == device_capability // 10
    return capability <= device_capability and (architecture.startswith("compute_") or is_same_major_version)


def format_nondeterminism_error(operation: str) -> str:
    return (
        f"{operation} has no deterministic CUDA kernel, so a rerun could give other numbers. "
        "To accept that, set `deterministic: false` in the study."
    )


def explain_gpu_error(error: BaseException) -> str | None:
    """Return the cause and the remedy if every trial with this model would raise `error`, and None otherwise."""
    message = str(error)
    operation, separator, _ = message.partition(" does not have a deterministic implementation")
    if separator:
        return format_nondeterminism_error(operation)
    if "no kernel image is available" in message:
        return f"torch {torch.__version__} has no kernels for this GPU. For an older card: {INSTALL_CUDA_12_COMMAND}"
    return None
