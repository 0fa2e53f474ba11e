"""Serialization of an unfinished trial. A checkpoint that cannot be used restarts the trial, and never fails it."""

import logging
import pickle
from dataclasses import dataclass
from io import BytesIO
from typing import Any, TypedDict
from zipfile import BadZipFile, ZipFile

import torch

from paretotta.methods import Adapter
from paretotta.methods.errors import MethodError

from .predictions import PredictionBuffer
from .progress import TrialProgress

logger = logging.getLogger(__name__)

# Increment it when a key of `_CheckpointContent`, or a field of `TrialProgress` or `PredictionBuffer`, changes.
# The adapter's state has a separate format number. The checkpoints of paretotta 0.2.0 have neither.
CHECKPOINT_FORMAT = 1


class _CheckpointContent(TypedDict):
    format: int
    trial_id: str
    hardware_name: str
    adapter: dict[str, Any]
    progress: dict[str, Any]
    predictions: dict[str, Any]


class _UnusableCheckpointError(Exception):
    """The trial cannot resume from a checkpoint. The message is the cause."""


class _DamagedCheckpointError(_UnusableCheckpointError):
    """The bytes of a checkpoint differ from those that were written."""


@dataclass(frozen=True, kw_only=True)
class StreamState:
    """The results of a trial's stream so far."""

    progress: TrialProgress
    predictions: PredictionBuffer


class CheckpointSerializer:
    """Writes and restores the checkpoints of one trial on one kind of hardware."""

    def __init__(self, *, trial_id: str, hardware_name: str) -> None:
        self._trial_id = trial_id
        self._hardware_name = hardware_name
        self._has_logged_skip = False

    def serialize(self, adapter: Adapter, state: StreamState) -> bytes | None:
        """Return a checkpoint, or None if the adapter's state cannot be pickled."""
        content = _CheckpointContent(
            format=CHECKPOINT_FORMAT,
            trial_id=self._trial_id,
            hardware_name=self._hardware_name,
            adapter=adapter.state_dict(),
            progress=vars(state.progress),
            predictions=vars(state.predictions),
        )
        buffer = BytesIO()
        try:
            torch.save(content, buffer)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            self.log_skipped_checkpoint(f"the adapter's state cannot be pickled ({error})")
            return None
        return buffer.getvalue()

    def log_skipped_checkpoint(self, cause: str) -> None:
        """Log that no checkpoint was written because of `cause`, on the first call only."""
        if not self._has_logged_skip:
            self._has_logged_skip = True
            logger.info("Trial %s writes no checkpoint, and restarts if interrupted: %s.", self._trial_id, cause)

    def restore(self, checkpoint: bytes, adapter: Adapter) -> StreamState | None:
        """Load `checkpoint` into `adapter`, and return the results of the stream up to that checkpoint.

        Returns:
            None, with `adapter` unchanged and the cause logged, if the checkpoint is damaged, holds more than tensors
            and plain values, has another format, or was written by another trial or on other hardware.
        """
        try:
            content = _load_content(checkpoint)
            self._validate_header(content)
            _load_adapter_state(adapter, content["adapter"])
        except _UnusableCheckpointError as error:
            level = logging.WARNING if isinstance(error, _DamagedCheckpointError) else logging.INFO
            logger.log(level, "Trial %s restarts from its first batch: %s.", self._trial_id, error)
            return None
        return StreamState(
            progress=TrialProgress(**content["progress"]), predictions=PredictionBuffer(**content["predictions"])
        )

    def _validate_header(self, content: _CheckpointContent) -> None:
        expected_header = {
            "format": CHECKPOINT_FORMAT,
            "trial_id": self._trial_id,
            "hardware_name": self._hardware_name,
        }
        for key, expected in expected_header.items():
            actual = content.get(key) if isinstance(content, dict) else None
            if actual != expected:
                raise _UnusableCheckpointError(f"its checkpoint has {key}={actual!r}, expected {expected!r}")


def _load_content(checkpoint: bytes) -> _CheckpointContent:
    _validate_checksums(checkpoint)
    try:
        content: _CheckpointContent = torch.load(BytesIO(checkpoint), weights_only=True)
    except Exception as error:
        # The archive is intact, so it holds an object of a user's class or a tensor of an absent device.
        raise _UnusableCheckpointError(
            f"its checkpoint cannot be loaded here with weights_only=True ({error})"
        ) from error
    return content


def _validate_checksums(checkpoint: bytes) -> None:
    """Verify the checksums of the zip archive that `torch.save` wrote, because `torch.load` ignores them."""
    try:
        with ZipFile(BytesIO(checkpoint)) as archive:
            if damaged_member := archive.testzip():
                raise BadZipFile(f"{damaged_member} fails its checksum")
    except Exception as error:  # A damaged archive can raise any exception.
        raise _DamagedCheckpointError(f"its checkpoint is damaged ({error})") from error


def _load_adapter_state(adapter: Adapter, state: dict[str, Any]) -> None:
    try:
        adapter.load_state_dict(state)
    except MethodError as error:
        # The adapter rejects a state of another format before it modifies anything.
        raise _UnusableCheckpointError(f"the adapter rejects its checkpoint's state ({error})") from error
