"""The resumable loop that feeds a trial's stream to its adapter."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

from paretotta.datasets.images import Pixels
from paretotta.datasets.loader import read_batches
from paretotta.datasets.streams import create_stream
from paretotta.methods import Adapter
from paretotta.orchestrator.models.wrappers import convert_to_float_batch
from paretotta.orchestrator.results.schema import Record
from paretotta.orchestrator.system.hardware import Hardware
from paretotta.orchestrator.system.process_state import seed_python_and_numpy
from paretotta.orchestrator.user_code.loading import UserCode

from .adapter_factory import create_trial_adapter
from .assets import AssetProvider, TrialAssets
from .cache import PROCESS_CACHE, TrialCache
from .checkpoint import CheckpointSerializer, StreamState
from .extra_outputs import ExtraOutputBuilder
from .integrity import IntegrityChecker, UserCodeSnapshot, validate_code_versions, validate_images_unmodified
from .predictions import BatchPredictions, PredictionBuffer, map_labels_to_outputs
from .prepared import PreparedTrial
from .progress import TrialProgress
from .record import create_stream_record

# The outputs of this many steps stay on the device, so that a GPU is not synchronized after every batch.
MAX_PENDING_STEP_COUNT = 16


class _StepOutput(NamedTuple):
    predictions: BatchPredictions
    diagnostics: Mapping[str, Any]


class TrialRun:
    """One attempt to run a trial, from its first batch or from a checkpoint.

    Use it as a context manager, inside which the process has the trial's settings. The first call of `advance` sets
    the method up, so that the caller's watchdog also covers the setup.

    Args:
        trial: The trial to run.
        assets: The provider of the trial's models and images.
        hardware: The device and the thread count.
        checkpoint: A result of `create_checkpoint` to resume from. If it cannot be used, the trial restarts.
        cache: The results that this trial shares with the trials before and after it.
    """

    def __init__(
        self,
        trial: PreparedTrial,
        assets: AssetProvider,
        hardware: Hardware,
        checkpoint: bytes | None = None,
        *,
        cache: TrialCache = PROCESS_CACHE,
    ) -> None:
        validate_code_versions(trial)
        self.trial = trial
        self._assets = TrialAssets(trial, assets)
        self._hardware = hardware
        self._checkpoint = checkpoint
        self._cache = cache

        inputs = trial.inputs
        labels = {domain: images.labels for domain, images in self._assets.stream_images.items()}
        stream = create_stream(trial.setting.protocol, inputs.domain_order, labels, trial.seed, **inputs.stream_options)
        self._stream = map_labels_to_outputs(stream, inputs.scored_outputs)
        self._batches = self._stream.split_into_batches(trial.setting.batch_size)
        self._adapter: Adapter | None = None
        self._read_batch_count = 0

    def __enter__(self) -> Self:
        self._exit_stack = ExitStack()
        self._device = self._exit_stack.enter_context(self._hardware.activate(self.trial.setting.precision))
        self._state = StreamState(
            progress=TrialProgress.allocate(len(self._batches)),
            predictions=PredictionBuffer.allocate(len(self._stream.labels)),
        )
        self._serializer = CheckpointSerializer(trial_id=self.trial.id, hardware_name=self._hardware.name)
        self._extra_outputs = ExtraOutputBuilder(
            trial=self.trial,
            assets=self._assets,
            hardware=self._hardware,
            device=self._device,
            cache=self._cache,
            on_batch=self._count_batch,
        )
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    @property
    def is_finished(self) -> bool:
        """Whether the stream has ended or diverged."""
        progress = self._state.progress
        return progress.diverged or progress.scored_batch_count == len(self._batches)

    def get_progress_counter(self) -> int:
        """Return a number that increases with every batch that is read and every pass through the model."""
        pass_count = 0 if self._adapter is None else sum(self._adapter.counts.values())
        return self._read_batch_count + pass_count

    def advance(self, duration_seconds: float = math.inf) -> None:
        """Run until the stream ends or diverges, or until the first batch that ends after `duration_seconds`."""
        adapter = self._get_adapter()
        progress = self._state.progress
        start_seconds = time.perf_counter()
        pending_steps: list[_StepOutput] = []
        for batch_index, pixels in self._read_remaining_batches():
            pending_steps.append(self._run_step(adapter, batch_index, pixels))
            is_last_batch = batch_index == len(self._batches) - 1
            is_timed_out = time.perf_counter() - start_seconds >= duration_seconds
            if len(pending_steps) == MAX_PENDING_STEP_COUNT or is_last_batch or is_timed_out:
                self._store_steps(pending_steps)
                pending_steps.clear()
                if progress.diverged or is_timed_out:
                    break
        progress.elapsed_seconds += time.perf_counter() - start_seconds
        validate_images_unmodified(self._assets)
        if self.is_finished:
            self._integrity.validate_external_inputs()

    def create_checkpoint(self) -> bytes | None:
        """Serialize the trial after a call of `advance`.

        Returns:
            The checkpoint, or None if the user's code has state that cannot be saved. An interrupted trial then
            restarts instead of resuming.
        """
        adapter = self._get_adapter()
        if self._user_code_snapshot.has_changed():
            self._serializer.log_skipped_checkpoint("the user's code has modified a global variable or a class")
            return None
        return self._serializer.serialize(adapter, self._state)

    def create_record(self) -> Record:
        """Create the trial's record, with the extra outputs that the trial requests."""
        adapter = self._get_adapter()
        source_indices = [self._assets.stream_images[domain].source_indices for domain in self._stream.domains]
        record = create_stream_record(
            self.trial,
            stream=self._stream,
            batches=self._batches,
            progress=self._state.progress,
            outcomes_table=self._state.predictions.to_table(
                self._stream, source_indices, self.trial.inputs.scored_outputs
            ),
            adapter_columns=adapter.counts | adapter.provenance,
            hardware=self._hardware,
        )
        return self._extra_outputs.add_to_record(record, adapter.export)

    def compute_extras_only(self, weights: bytes | None) -> Record:
        """Compute the extra outputs of a stored trial, without running its stream.

        Args:
            weights: The trial's saved weights, or None if its adapted model equals the source model.
        """
        self._create_integrity_checker(self.trial.method.deserialize_user_objects()).validate_external_inputs()
        return self._extra_outputs.create_record_from_weights(weights)

    def _get_adapter(self) -> Adapter:
        """Return the adapter. The first call sets it up and restores the checkpoint."""
        if self._adapter is None:
            self._adapter = self._set_up_adapter()
            if self._checkpoint:
                self._state = self._serializer.restore(self._checkpoint, self._adapter) or self._state
        return self._adapter

    def _set_up_adapter(self) -> Adapter:
        user_objects = self.trial.method.deserialize_user_objects()
        self._integrity = self._create_integrity_checker(user_objects)
        self._integrity.validate_external_inputs()
        self._exit_stack.enter_context(self._integrity.restrict_file_access())
        adapter = create_trial_adapter(
            self.trial, self._assets, user_objects=user_objects, device=self._device, on_batch=self._count_batch
        )
        self._user_code_snapshot = UserCodeSnapshot(
            model=adapter.model, model_packages=self._assets.source_model.packages, user_objects=user_objects
        )
        return adapter

    def _create_integrity_checker(self, user_objects: Mapping[UserCode, Any]) -> IntegrityChecker:
        return IntegrityChecker(
            self.trial,
            model=self._assets.source_model,
            user_objects=user_objects,
            verified_model_keys=self._cache.verified_model_keys,
        )

    def _count_batch(self) -> None:
        self._read_batch_count += 1

    def _read_remaining_batches(self) -> Iterator[tuple[int, Pixels]]:
        """Return an iterator over the index and the pixels of each batch that has not been scored."""
        first_index = self._state.progress.scored_batch_count
        pixel_batches = read_batches(
            self._stream, self._assets.stream_images, self._batches[first_index:], self._hardware.decoding_thread_count
        )
        return enumerate(pixel_batches, start=first_index)

    def _run_step(self, adapter: Adapter, batch_index: int, pixels: Pixels) -> _StepOutput:
        self._count_batch()
        # Only the last `trial.cosines` batches record their cosines.
        adapter.record_cosines = len(self._batches) - batch_index <= self.trial.cosines
        # The method's setup is step 0.
        seed_python_and_numpy(self.trial.seed, batch_index + 1)
        logits = adapter(convert_to_float_batch(pixels, self._device))
        return _StepOutput(
            predictions=BatchPredictions.from_logits(logits, len(pixels)), diagnostics=adapter.diagnostics
        )

    def _store_steps(self, steps: Sequence[_StepOutput]) -> None:
        """Copy the outputs of `steps` from the device, up to but not including the first step that diverged."""
        progress = self._state.progress
        progress.peak_memory_mb = max(progress.peak_memory_mb, self._hardware.measure_memory_mb())
        start = self._batches[progress.scored_batch_count].start
        stored_count = self._state.predictions.add(start, [step.predictions for step in steps], self._stream.labels)
        progress.diverged = stored_count < len(steps)
        # Copying the predictions has synchronized the device, so reading the diagnostics does not block.
        for step in steps[:stored_count]:
            progress.add_batch(step.diagnostics)
