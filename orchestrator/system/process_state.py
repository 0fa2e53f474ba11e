"""The process-wide settings that a trial's result depends on. User code may change them, but only for one trial."""

import logging
import os
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

logger = logging.getLogger(__name__)

# These are the standard values of attributes of `torch.backends`. Those that the installed torch lacks are skipped.
_BACKEND_FLAGS = {
    "mkldnn.enabled": True,
    "mkldnn.deterministic": False,
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "fp32_precision": "none",
    "cudnn.fp32_precision": "none",
    "mkldnn.fp32_precision": "none",
    "mkldnn.conv.fp32_precision": "none",
    "mkldnn.matmul.fp32_precision": "none",
}
# torch refuses to read its older precision flags while the newer ones contradict them.
_UNREADABLE = object()


@dataclass(frozen=True, kw_only=True)
class _TorchSetting:
    """One process-wide setting of torch, with the value that it has at the start of a trial."""

    getter: Callable[[], Any]
    setter: Callable[[Any], object]
    value: Any

    def read_current_value(self) -> Any:
        """Return the current value, or `_UNREADABLE` if torch refuses to read it."""
        try:
            return self.getter()
        except RuntimeError as error:
            _log_debug_once(f"A torch setting is unreadable: {error}")
            return _UNREADABLE

    def restore_value(self, saved_value: Any) -> None:
        # A redundant write has side effects: `allow_tf32 = True` changes the matmul precision from "medium" to "high".
        if self.read_current_value() != saved_value:
            self.setter(saved_value)


@contextmanager
def isolate_process_state(
    thread_count: int | None = None, tf32: bool = False, deterministic: bool = False
) -> Iterator[None]:
    """Run the enclosed code with torch's standard settings and seed 0, whatever ran before it.

    On exit, the torch settings, the CPU random generators, the environment and the working directory are restored.

    Args:
        thread_count: The number of torch's intra-op threads. None keeps the current number.
        tf32: Whether CUDA may use TF32 for matrix products and convolutions.
        deterministic: Whether an operation without a deterministic kernel raises an error.
    """
    settings = _list_standard_settings(tf32, deterministic)
    device_types = ("cpu", "cuda") if torch.cuda.is_initialized() else ("cpu",)
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        for device_type in device_types:
            stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(chdir(Path.cwd()))
        stack.callback(_restore_environment, dict(os.environ))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        # Callbacks run in reverse order, and a later setting must override an earlier one when it is restored too.
        for setting in reversed(settings):
            saved_value = setting.read_current_value()
            if saved_value is not _UNREADABLE:
                stack.callback(setting.restore_value, saved_value)
        for setting in settings:
            setting.setter(setting.value)
        torch.set_num_threads(thread_count or torch.get_num_threads())
        torch.default_generator.manual_seed(0)
        seed_python_and_numpy(0, 0)
        yield


def seed_python_and_numpy(seed: int, step: int) -> None:
    """Seed the global generators of Python and NumPy, which user code may draw from, for one step of a trial."""
    random.seed(seed << 32 | step)
    np.random.seed([seed, step])


@cache
def _list_standard_settings(tf32: bool, deterministic: bool) -> list[_TorchSetting]:
    """Return the settings in the order in which they are applied. A later one may override an earlier one."""
    cuda = torch.backends.cuda
    mha = torch.backends.mha
    # Unlike `use_deterministic_algorithms`, the debug mode does not import the compiler. Mode 2 raises errors.
    debug_mode = 2 if deterministic else 0
    return [
        _TorchSetting(getter=torch.get_default_dtype, setter=torch.set_default_dtype, value=torch.float32),
        _TorchSetting(getter=_get_default_device, setter=_set_default_device, value=torch.device("cpu")),
        _TorchSetting(
            getter=torch.get_float32_matmul_precision, setter=torch.set_float32_matmul_precision, value="highest"
        ),
        *_list_backend_settings(tf32),
        _TorchSetting(
            getter=torch.get_deterministic_debug_mode, setter=torch.set_deterministic_debug_mode, value=debug_mode
        ),
        _TorchSetting(getter=torch.is_anomaly_enabled, setter=torch.set_anomaly_enabled, value=False),
        _TorchSetting(getter=torch.is_grad_enabled, setter=torch.set_grad_enabled, value=True),
        _TorchSetting(getter=_is_flush_denormal_enabled, setter=torch.set_flush_denormal, value=False),
        _TorchSetting(getter=cuda.flash_sdp_enabled, setter=cuda.enable_flash_sdp, value=True),
        _TorchSetting(getter=cuda.mem_efficient_sdp_enabled, setter=cuda.enable_mem_efficient_sdp, value=True),
        _TorchSetting(getter=cuda.math_sdp_enabled, setter=cuda.enable_math_sdp, value=True),
        _TorchSetting(getter=mha.get_fastpath_enabled, setter=mha.set_fastpath_enabled, value=True),
    ]


def _list_backend_settings(tf32: bool) -> list[_TorchSetting]:
    flags = _BACKEND_FLAGS | {"cudnn.allow_tf32": tf32, "cuda.matmul.allow_tf32": tf32}
    for operation in ("cudnn.conv", "cudnn.rnn", "cuda.matmul"):
        flags[f"{operation}.fp32_precision"] = "tf32" if tf32 else "ieee"
    settings = []
    for path, value in flags.items():
        *parent_names, name = path.split(".")
        try:
            backend = reduce(getattr, parent_names, torch.backends)
            setting = _TorchSetting(
                getter=partial(getattr, backend, name), setter=partial(setattr, backend, name), value=value
            )
            setting.read_current_value()
        except AttributeError as error:
            _log_debug_once(f"torch.backends.{path} is skipped: {error}")
        else:
            settings.append(setting)
    return settings


def _is_flush_denormal_enabled() -> bool:
    # torch has no getter for this setting. The product, 1e-40, is denormal in float32.
    return float(torch.tensor(1e-30, dtype=torch.float32, device="cpu") * 1e-10) == 0


def _get_default_device() -> torch.device:
    # In torch 2.8, `get_default_device` fails after `set_default_device(None)`.
    return torch.empty(0).device


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


def _restore_environment(saved_environment: dict[str, str]) -> None:
    for name in os.environ.keys() - saved_environment.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in saved_environment.items() if os.environ.get(name) != value})


@cache
def _log_debug_once(message: str) -> None:
    logger.debug(message)
