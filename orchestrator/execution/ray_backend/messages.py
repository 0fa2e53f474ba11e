"""The messages that the driver sends to the scheduler. They unpickle without torch and without the user's code."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class AttemptRequest:
    """An attempt as the scheduler sees it.

    Tune retains each request until its run ends, so a request contains no model, dataset or checkpoint.

    Attributes:
        pickled_attempt: The `Attempt` without its checkpoint. Only the actor unpickles it.
        has_checkpoint: Whether the asset server holds a checkpoint under the key `trial_id`.
    """

    trial_id: str
    # Tune builds a directory name from the repr.
    pickled_attempt: bytes = field(repr=False)
    has_checkpoint: bool
    cpu_count: int
    gpu_share: float
    stall_seconds: float


@dataclass(frozen=True, kw_only=True)
class Submission:
    """A request, with the assets that must be in the asset server before it runs, by key."""

    request: AttemptRequest
    new_assets: dict[str, bytes]
