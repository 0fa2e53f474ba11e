"""The counts of the passes and recoveries that a trial records."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager


class WorkCounter:
    """Counts the passes that a plain implementation of the method would run, and the recoveries.

    Attributes:
        counts: The values of `forward_passes`, `backward_passes` and `recoveries`.
    """

    def __init__(self) -> None:
        self.counts = {"forward_passes": 0, "backward_passes": 0, "recoveries": 0}

    def add_forward_passes(self, count: int = 1) -> None:
        self.counts["forward_passes"] += count

    def add_backward_passes(self, count: int = 1) -> None:
        self.counts["backward_passes"] += count

    def add_recovery(self) -> None:
        self.counts["recoveries"] += 1

    def reset(self) -> None:
        self.counts.update(dict.fromkeys(self.counts, 0))

    @contextmanager
    def discard_counts(self) -> Iterator[None]:
        """Restore the counts on exit, for work that is not part of the method."""
        saved_counts = self.state_dict()
        try:
            yield
        finally:
            self.load_state_dict(saved_counts)

    def state_dict(self) -> dict[str, int]:
        return dict(self.counts)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.counts.update(state)
