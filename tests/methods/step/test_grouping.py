"""The random partition of a batch."""

import numpy as np
import pytest

from paretotta.methods.step.grouping import SampleGroups


@pytest.mark.parametrize("seed", range(30))
def test_groups_are_balanced_and_contain_only_kept_samples(seed):
    rng = np.random.default_rng(seed)
    keep = rng.random(rng.integers(1, 40)) < rng.random()
    group_count = int(rng.integers(1, 50))
    group_indices = SampleGroups.draw_partition(keep, group_count, rng).group_indices
    sizes = np.bincount(group_indices[keep])
    assert np.array_equal(group_indices >= 0, keep)
    assert len(sizes) == min(group_count, keep.sum())
    assert not keep.any() or np.ptp(sizes) <= 1
