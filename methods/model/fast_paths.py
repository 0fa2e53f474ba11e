"""The record of which fast paths an adapter uses. A fast path changes the time and the rounding, and nothing else."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from paretotta.methods.errors import FastPathError, format_exception
from paretotta.methods.step.state import Stateful

from .memory_errors import is_out_of_memory


class FastPathState(Stateful):
    """The decisions about each fast path. Other classes read the attributes and never assign them.

    The decisions are part of the adapter's state, so that a resumed run rounds as an uninterrupted one does.

    Attributes:
        is_enabled: Whether any fast path may be used. If it is False, the model runs as in a plain PyTorch loop.
        uses_channels_last: Whether the channels-last layout passed its probe.
        uses_cpu_kernels: Whether the CPU kernels apply to the model and passed their probe.
        is_sample_independent: Whether the model processes each sample independently, or None until that is checked.
        kept_fraction: The fraction of the previous batch that the objective kept.
        is_batched_backward_valid: Whether one backward pass can serve all groups, or None until that is checked.
        is_one_pass_enabled: False after the model or the objective has failed a check of the one-pass path.
        verified_checksums: The checksums of the operation sequences for which the one-pass path is verified.
        has_computed_group_gradients: Whether any step has needed group gradients.
    """

    constants = frozenset({"_is_retryable"})

    def __init__(self) -> None:
        self.is_enabled = False
        self.uses_channels_last = False
        self.uses_cpu_kernels = False
        self.is_sample_independent: bool | None = None
        self.kept_fraction = 1.0
        self.is_batched_backward_valid: bool | None = None
        self.is_one_pass_enabled = True
        self.verified_checksums: list[int] = []
        self.has_computed_group_gradients = False
        self._is_retryable = False

    @property
    def gradient_path(self) -> Literal["one-pass", "general"] | None:
        """The path that computes the group gradients, or None if no step has needed them."""
        if not self.has_computed_group_gradients:
            return None
        return "one-pass" if self.is_enabled and self.is_one_pass_enabled and self.verified_checksums else "general"

    @property
    def memory_layout(self) -> Literal["channels-last", "contiguous"]:
        return "channels-last" if self.is_enabled and self.uses_channels_last else "contiguous"

    def set_enabled(self, is_enabled: bool) -> None:
        self.is_enabled = is_enabled

    def set_cpu_paths(self, *, uses_channels_last: bool, uses_cpu_kernels: bool) -> None:
        self.uses_channels_last = uses_channels_last
        self.uses_cpu_kernels = uses_cpu_kernels

    def record_sample_independence(self, is_independent: bool) -> None:
        self.is_sample_independent = is_independent

    def record_kept_fraction(self, fraction: float) -> None:
        self.kept_fraction = fraction

    def record_batched_backward_check(self, is_valid: bool) -> None:
        self.is_batched_backward_valid = is_valid

    def record_group_gradients(self) -> None:
        self.has_computed_group_gradients = True

    def record_verified_checksum(self, checksum: int) -> None:
        self.verified_checksums.append(checksum)

    def disable_one_pass(self) -> None:
        self.is_one_pass_enabled = False

    @contextmanager
    def mark_retryable(self) -> Iterator[None]:
        """Declare that the caller repeats the block without fast paths if it raises `FastPathError`."""
        self._is_retryable = True
        try:
            yield
        finally:
            self._is_retryable = False

    @contextmanager
    def wrap_fast_path_errors(self) -> Iterator[None]:
        """Convert an error of a forward or backward pass to `FastPathError`, if it occurs inside `mark_retryable`.

        An out-of-memory error is not converted, because no fast path causes it.
        """
        try:
            yield
        except FastPathError:
            raise
        except Exception as error:
            if self._is_retryable and not is_out_of_memory(error):
                raise FastPathError(format_exception(error)) from error
            raise
