"""Results that consecutive trials in one process reuse. They save time and never change a record."""

from collections.abc import Callable, Hashable

import pyarrow as pa


class TrialCache:
    """The model checks and the clean evaluation that earlier trials have computed.

    Attributes:
        verified_model_keys: The models that ran the same operations in this process as on the driver.
    """

    def __init__(self) -> None:
        self.verified_model_keys: set[str] = set()
        self._source_clean_outcomes: dict[Hashable, pa.Table] = {}

    def get_source_clean_outcomes(self, key: Hashable, evaluate: Callable[[], pa.Table]) -> pa.Table:
        """Return the source model's outcomes on clean images, and call `evaluate` only if `key` is not cached.

        The outcomes are the same for every seed and corruption. Only the latest are cached, to bound the memory.
        """
        if key not in self._source_clean_outcomes:
            self._source_clean_outcomes.clear()
            self._source_clean_outcomes[key] = evaluate()
        return self._source_clean_outcomes[key]


# The default cache of `TrialRun`. It has the lifetime of the process, because an actor runs many trials.
PROCESS_CACHE = TrialCache()
