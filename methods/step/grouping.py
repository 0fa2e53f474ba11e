"""The random partition of a batch into `ng` groups."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

# The group index of a sample that the objective dropped.
DROPPED = -1


@dataclass(frozen=True, kw_only=True)
class SampleGroups:
    """The assignment of each sample of a batch to a group.

    Attributes:
        group_indices: The group index of each sample, or `DROPPED`, of shape (batch_size,).
        rng: The generator that drew the assignment. Random directions continue to draw from it.
    """

    group_indices: NDArray[np.int64]
    rng: np.random.Generator

    @classmethod
    def draw_partition(cls, keep: NDArray[np.bool_], group_count: int, rng: np.random.Generator) -> Self:
        """Split the samples in the mask `keep` into at most `group_count` groups whose sizes differ by at most 1."""
        group_indices = np.full(len(keep), DROPPED)
        sample_indices = rng.permutation(np.flatnonzero(keep))
        group_indices[sample_indices] = np.arange(len(sample_indices)) % min(group_count, len(keep))
        return cls(group_indices=group_indices, rng=rng)

    def filter_samples(self, keep: NDArray[np.bool_]) -> Self:
        """Return the same groups without the samples for which `keep` is False."""
        return replace(self, group_indices=np.where(keep, self.group_indices, DROPPED))

    @property
    def keep(self) -> NDArray[np.bool_]:
        """The mask of the samples that belong to a group, of shape (batch_size,)."""
        return np.not_equal(self.group_indices, DROPPED)

    @property
    def is_empty(self) -> bool:
        return not self.keep.any()

    @property
    def membership(self) -> NDArray[np.bool_]:
        """The mask of each non-empty group's samples, of shape (group_count, batch_size)."""
        return np.equal(np.unique(self.group_indices[self.keep])[:, None], self.group_indices)
