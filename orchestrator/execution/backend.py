"""The interface between the executor and a backend.

The scheduler process imports this module, so it must not import torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

from .log_forwarding import LogForwarder, WorkerLogRecord

if TYPE_CHECKING:
    from paretotta.orchestrator.preparation.preparer import TrialPreparer
    from paretotta.orchestrator.system.hardware import Hardware
    from paretotta.orchestrator.trial.prepared import PreparedTrial


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One execution of a trial, from the start of its stream or from a checkpoint.

    Attributes:
        gpu_share: The fraction of a GPU to reserve, or 0 for none.
        checkpoint_seconds: The interval between checkpoints.
        stall_seconds: The time without progress after which the attempt fails.
        log_level: The lowest level of the `paretotta.*` log records that the worker returns.
        checkpoint: The state to resume from. If `is_extras_only`, the trial's saved weights instead, or None if its
            adapted model equals the source model.
        is_extras_only: Whether the trial is already stored, so that only its extras are computed.
    """

    trial: PreparedTrial
    hardware: Hardware
    gpu_share: float
    checkpoint_seconds: float
    stall_seconds: float
    log_level: int
    checkpoint: bytes | None = None
    is_extras_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The cause of a failed attempt, as text that any process can unpickle.

    Attributes:
        summary: The error message. Failures are grouped by it.
        location: The path, line number and source line of the innermost frame in the user's code, if there is one.
        output: The end of what the attempt wrote to stdout and stderr, if the backend captures that.
    """

    summary: str
    location: str = ""
    output: str = ""
    traceback: str = ""


type EventKind = Literal[
    "started",
    "stalled",
    "checkpoint",
    # Each of the remaining kinds ends the attempt.
    "done",
    # The trial itself caused the error, so a retry would fail too.
    "failed",
    "out-of-memory",
    # An external cause, such as the loss of a node, interrupted the trial.
    "lost",
    # The host's setup caused the error, so other trials would fail too.
    "host-error",
    # The worker's process is unusable, for example after a CUDA error.
    "worker-error",
]


@dataclass(frozen=True, kw_only=True)
class AttemptEvent:
    """A change in the state of an attempt.

    Attributes:
        payload: The pickled `Record` of a "done" event, or the state of a "checkpoint" event. The latter is None if
            the trial's state cannot be saved.
        failure: The cause, if the event ends the attempt without a result.
        log_records: The records that the worker has logged since its previous event.
    """

    trial_id: str
    kind: EventKind
    payload: bytes | None = None
    failure: Failure | None = None
    log_records: tuple[WorkerLogRecord, ...] = ()


class WorkerError(Exception):
    """An error after which the worker's process must not run another trial."""

    def __init__(self, failure: Failure, log_records: tuple[WorkerLogRecord, ...] = ()) -> None:
        super().__init__(failure, log_records)
        self.failure = failure
        self.log_records = log_records


@dataclass(frozen=True, kw_only=True, order=True)
class NodeResources:
    """The logical resources of one node."""

    cpu_count: float
    gpu_count: float


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """The live nodes of a backend, and whether an autoscaler can add more."""

    nodes: list[NodeResources]
    can_autoscale: bool

    @property
    def has_gpu(self) -> bool:
        return any(node.gpu_count for node in self.nodes)

    def can_fit(self, *, cpu_count: float, gpu_share: float) -> bool:
        """Return whether a single node has both `cpu_count` CPUs and `gpu_share` GPUs."""
        return any(node.cpu_count >= cpu_count and node.gpu_count >= gpu_share for node in self.nodes)


class Backend(Protocol):
    """A runtime that executes attempts and reports their events.

    Attributes:
        is_cluster: Whether the trials run on other machines than the driver's.
        supports_gpu_sharing: Whether several trials can run on one GPU at once.
        max_pending_attempts: The number of submitted attempts that may wait for a worker.
        log_forwarder: The emitter of the workers' log records. It belongs to the backend, so that a message is not
            repeated in each round of a search.
    """

    is_cluster: bool
    supports_gpu_sharing: bool
    max_pending_attempts: int
    log_forwarder: LogForwarder

    def start(
        self,
        trials: list[PreparedTrial],
        preparer: TrialPreparer,
        on_wait: Callable[[], object],
        on_message: Callable[[str], object],
    ) -> Capacity:
        """Prepare to run `trials`. A search calls this once for each round.

        Args:
            trials: The trials that are about to be submitted.
            preparer: The source of their models and datasets.
            on_wait: Called while the backend waits for its runtime to start, so that other work can overlap with that.
            on_message: Shows a message to the user.

        Raises:
            StudyError: If a model or method cannot be sent to the workers.
            ExecutionError: If the runtime cannot be started or reached.
        """

    def submit(self, attempt: Attempt) -> None:
        """Queue `attempt` without waiting for it to run."""

    def poll(self, timeout_seconds: float, on_event: Callable[[AttemptEvent], object]) -> bool:
        """Pass the next events to `on_event`. Return False if none occurred within `timeout_seconds`."""

    def disconnect(self) -> None:
        """Begin to shut down, without waiting. No attempt may be submitted afterwards."""

    def close(self) -> None:
        """Shut down, and wait until the backend's resources are released."""
