"""The backend of `--local`."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from paretotta.orchestrator.errors import ExecutionError
from paretotta.orchestrator.system.memory import suspend_memory_trimming

from .backend import Attempt, AttemptEvent, Capacity, NodeResources, WorkerError
from .log_forwarding import LogForwarder, suspend_log_handlers

if TYPE_CHECKING:
    from paretotta.orchestrator.preparation.preparer import TrialPreparer
    from paretotta.orchestrator.trial.prepared import PreparedTrial

    from .worker import Worker


class LocalBackend:
    """A `Backend` that runs trials sequentially in this process, so that `print` and `breakpoint()` work."""

    is_cluster = False
    supports_gpu_sharing = False
    max_pending_attempts = 1

    def __init__(self) -> None:
        self.log_forwarder = LogForwarder()
        self._pending_attempts: deque[Attempt] = deque()
        self._preparer: TrialPreparer | None = None
        self._worker: Worker | None = None

    def start(
        self,
        trials: list[PreparedTrial],
        preparer: TrialPreparer,
        on_wait: Callable[[], object],
        on_message: Callable[[str], object],
    ) -> Capacity:
        import torch

        self._preparer = preparer
        node = NodeResources(cpu_count=math.inf, gpu_count=torch.cuda.device_count())
        return Capacity(nodes=[node], can_autoscale=False)

    def submit(self, attempt: Attempt) -> None:
        self._pending_attempts.append(attempt)

    def poll(self, timeout_seconds: float, on_event: Callable[[AttemptEvent], object]) -> bool:
        """Run the current attempt until its next event, regardless of `timeout_seconds`.

        Raises:
            ExecutionError: After a CUDA error, because this process cannot be replaced as an actor can.
        """
        if self._worker is None:
            self._worker = self._create_worker(self._pending_attempts.popleft(), on_event)
            on_event(AttemptEvent(trial_id=self._worker.trial_id, kind="started"))
        trial_id = self._worker.trial_id
        try:
            with suspend_memory_trimming(), suspend_log_handlers():
                event = self._worker.advance()
        except WorkerError as error:
            self._worker = None
            on_event(
                AttemptEvent(trial_id=trial_id, kind="failed", failure=error.failure, log_records=error.log_records)
            )
            lines = [
                f"Trial {trial_id} failed, and this process can no longer use the GPU. Finished trials are kept.",
                error.failure.summary,
            ]
            if error.failure.location:
                lines.append(f"At {error.failure.location}")
            raise ExecutionError("\n".join(lines)) from error
        if event.kind != "checkpoint":
            self._worker = None
        on_event(event)
        return True

    def _create_worker(self, attempt: Attempt, on_event: Callable[[AttemptEvent], object]) -> Worker:
        from .worker import Worker

        assert self._preparer is not None
        stall_event = AttemptEvent(trial_id=attempt.trial.id, kind="stalled")
        return Worker(attempt, self._preparer, on_stall=partial(on_event, stall_event))

    def disconnect(self) -> None:
        if self._worker is not None:
            self._worker.close()

    def close(self) -> None:
        self.disconnect()
