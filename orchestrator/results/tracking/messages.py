"""The messages between the driver and the mirror process.

The driver sends a `StartRequest`, then the id of each trial that it stores, then `FINISH_REQUEST`. The mirror replies
with one `MirrorResult`.
"""

from dataclasses import dataclass

FINISH_REQUEST = "finish"


@dataclass(frozen=True, kw_only=True)
class StartRequest:
    """The store to mirror, and the study name that its new runs are tagged with."""

    store_location: str
    study_name: str


@dataclass(frozen=True, kw_only=True)
class MirrorResult:
    """The outcome of mirroring. Its strings may contain secrets, which the driver redacts.

    Attributes:
        error: The cause of the final attempt's failure, or None if there was none.
        retry_causes: The distinct causes of the earlier attempts' failures, in order of first occurrence.
    """

    error: str | None
    retry_causes: tuple[str, ...]
