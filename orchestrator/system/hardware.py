"""The device and threads that a trial runs on, and the versions of the software that computes its result."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import psutil
import torch
from PIL import features

from paretotta.datasets.cpu_count import count_available_cpus
from paretotta.orchestrator.errors import ExecutionError, HostSetupError

from .devices import has_usable_gpu
from .memory import trim_memory
from .process_state import isolate_process_state

MIN_TF32_CAPABILITY = (8, 0)
GPU_DECODING_THREAD_COUNT = 8
RECORDED_PACKAGES = ("paretotta", "torch", "torchvision", "timm", "numpy", "scipy", "pillow")


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The compute resources of one trial.

    Attributes:
        device: The torch device type, such as `cpu` or `cuda`.
        thread_count: The number of torch's intra-op threads.
        deterministic: Whether CUDA may use only deterministic kernels.
    """

    device: str = "cpu"
    thread_count: int = 1
    deterministic: bool = True

    @property
    def name(self) -> str:
        """The `device` column of a record. A checkpoint resumes only on hardware with the same name."""
        if self.device == "cuda":
            return torch.cuda.get_device_name()
        if self.device != "cpu":
            return self.device
        return f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()}), threads: {self.thread_count}"

    @property
    def requires_determinism(self) -> bool:
        return self.device == "cuda" and self.deterministic

    @property
    def decoding_thread_count(self) -> int:
        """The number of threads that decode images. A GPU gets more, so that it does not wait for its input."""
        if self.device == "cpu":
            return self.thread_count
        return max(self.thread_count, min(GPU_DECODING_THREAD_COUNT, count_available_cpus()))

    @contextmanager
    def activate(self, precision: str) -> Iterator[torch.device]:
        """Apply the process-wide settings for a trial in `precision`, and yield the device.

        Raises:
            HostSetupError: The device is `cuda`, and torch can use no GPU.
            ExecutionError: `precision` is `tf32`, and the GPU has no TF32.
        """
        if self.device == "cuda":
            self._prepare_cuda(precision)
        else:
            # Otherwise the memory that an earlier trial has freed would count toward this trial's peak.
            trim_memory()
        with isolate_process_state(
            self.thread_count, tf32=precision == "tf32", deterministic=self.requires_determinism
        ):
            yield torch.device(self.device)

    def measure_memory_mb(self) -> float:
        """Return the peak of allocated GPU memory since `activate` on CUDA, and the resident set size elsewhere."""
        if self.device == "cuda":
            return torch.cuda.max_memory_allocated() / 1e6
        resident_bytes: int = psutil.Process().memory_info().rss
        return resident_bytes / 1e6

    def _prepare_cuda(self, precision: str) -> None:
        if not has_usable_gpu():
            raise HostSetupError(
                "The trial was given a GPU, but torch sees none. Check the driver, or set device: cpu."
            )
        if precision == "tf32" and torch.cuda.get_device_capability() < MIN_TF32_CAPABILITY:
            raise ExecutionError(f"{self.name} has no TF32. Set precision: fp32.")
        # cuBLAS is deterministic only with a fixed workspace size.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.reset_peak_memory_stats()


@cache
def get_software_versions() -> dict[str, str]:
    """Return the contents of a record's `software` column."""
    versions = {name: version(name) for name in RECORDED_PACKAGES}
    versions["python"] = platform.python_version()
    # JPEG decoders differ enough to change the accuracy on the noise corruptions of ImageNet-C.
    turbo_version = features.version("libjpeg_turbo")
    versions["jpeg"] = f"libjpeg-turbo {turbo_version}" if turbo_version else f"libjpeg {features.version('jpg')}"
    return versions
