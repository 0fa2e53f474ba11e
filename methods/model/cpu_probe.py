"""A comparison of the channels-last layout and the CPU kernels with a plain pass, on a few images."""

import logging
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from paretotta.methods.errors import format_exception


class ProbeValues(NamedTuple):
    """The results of one pass. `gradient` is None if no parameter adapts."""

    logits: Tensor
    gradient: Tensor | None


class ProbeFunction(Protocol):
    """Runs the model on the probe images with or without each fast path."""

    def __call__(self, *, channels_last: bool, cpu_kernels: bool) -> ProbeValues: ...


@dataclass(frozen=True, kw_only=True)
class Rejection:
    """The reason why a fast path is not used, the level at which to log it, and whether a pass raised."""

    cause: str
    log_level: int
    is_exception: bool = False


@dataclass(frozen=True, kw_only=True)
class CpuPathRejections:
    """The rejection of each CPU fast path, or None for a path that may be used."""

    channels_last: Rejection | None
    cpu_kernels: Rejection | None


class _Tolerances(NamedTuple):
    logits: float
    gradient: float


# The gradient's tolerance is wider, because rounding can change the sign of a ReLU's input.
_KERNEL_TOLERANCES = _Tolerances(logits=1e-3, gradient=2e-2)
# A model that reads memory in the wrong order has errors as large as its values.
_LAYOUT_TOLERANCES = _Tolerances(logits=0.05, gradient=0.05)


def probe_cpu_paths(probe: ProbeFunction, channels_last_incompatibility: str | None) -> CpuPathRejections:
    """Test both fast paths together, and each alone if that fails.

    Args:
        probe: Runs the model.
        channels_last_incompatibility: A known reason not to try channels-last, or None.
    """
    try:
        expected = probe(channels_last=False, cpu_kernels=False)
    except Exception as error:  # The step reports this error if it also occurs on the full batch.
        cause = f"the reference pass raised {format_exception(error)}"
        rejection = Rejection(cause=cause, log_level=logging.INFO, is_exception=True)
        return CpuPathRejections(channels_last=rejection, cpu_kernels=rejection)

    if channels_last_incompatibility is not None:
        return CpuPathRejections(
            channels_last=Rejection(cause=channels_last_incompatibility, log_level=logging.INFO),
            cpu_kernels=_compare_pass(probe, expected, channels_last=False, cpu_kernels=True),
        )
    joint_rejection = _compare_pass(probe, expected, channels_last=True, cpu_kernels=True)
    if joint_rejection is None:
        return CpuPathRejections(channels_last=None, cpu_kernels=None)
    layout_rejection = _compare_pass(probe, expected, channels_last=True, cpu_kernels=False)
    if layout_rejection is None:
        return CpuPathRejections(channels_last=None, cpu_kernels=joint_rejection)
    kernel_rejection = _compare_pass(probe, expected, channels_last=False, cpu_kernels=True)
    return CpuPathRejections(channels_last=layout_rejection, cpu_kernels=kernel_rejection)


def _compare_pass(
    probe: ProbeFunction, expected: ProbeValues, *, channels_last: bool, cpu_kernels: bool
) -> Rejection | None:
    try:
        actual = probe(channels_last=channels_last, cpu_kernels=cpu_kernels)
    except Exception as error:  # The most common cause is a `view` of a channels-last feature map.
        cause = f"the probe raised {format_exception(error)}"
        return Rejection(cause=cause, log_level=logging.WARNING, is_exception=True)
    tolerances = _KERNEL_TOLERANCES if cpu_kernels else _LAYOUT_TOLERANCES
    for name, actual_values, expected_values, tolerance in zip(
        ProbeValues._fields, actual, expected, tolerances, strict=True
    ):
        if actual_values is None or expected_values is None:
            continue
        is_finite = expected_values.isfinite()
        error_norm = (actual_values - expected_values)[is_finite].norm()
        expected_norm = expected_values[is_finite].norm()
        if not error_norm <= tolerance * expected_norm:
            relative_error = float(error_norm / expected_norm)
            cause = f"the relative error of the probe's {name} is {relative_error:.2g}, expected at most {tolerance}"
            return Rejection(cause=cause, log_level=logging.WARNING)
    return None
