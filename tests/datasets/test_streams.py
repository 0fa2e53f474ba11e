"""Tests of the sample order of each protocol."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paretotta.datasets.streams import create_stream, list_visited_domains

LABELS = np.repeat(np.arange(10), 50)


def create_test_stream(protocol, corruptions=("fog", "snow"), labels=LABELS, seed=0, repeats=1, **options):
    order = list_visited_domains(protocol, corruptions, 5, repeats)
    return create_stream(protocol, order, dict.fromkeys(order, labels), seed, **options)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    protocol=st.sampled_from(["continual", "mixed", "gradual", "correlated"]),
    labels=st.lists(st.integers(0, 6), min_size=1, max_size=60),
    batch_size=st.integers(1, 70),
    seed=st.integers(0, 2**32 - 1),
)
def test_each_image_occurs_once_per_visit(protocol, labels, batch_size, seed):
    labels = np.array(labels)
    stream = create_test_stream(protocol, labels=labels, seed=seed)
    order = list_visited_domains(protocol, ("fog", "snow"), 5)
    batches = stream.split_into_batches(batch_size)
    positions = np.concatenate([np.arange(batch.start, batch.stop) for batch in batches])
    assert positions.tolist() == list(range(len(stream.labels)))
    assert np.array_equal(stream.labels, labels[stream.image_indices])
    for index, domain in enumerate(stream.domains):
        assert (np.bincount(stream.image_indices[stream.domain_indices == index]) == order.count(domain)).all()
    if protocol != "mixed":
        assert all(len(set(stream.domain_indices[batch])) == 1 for batch in batches)


def test_order_depends_on_seed_but_not_on_corruption():
    fog_order = create_test_stream("standard", ["fog"]).image_indices
    assert np.array_equal(fog_order, create_test_stream("standard", ["snow"]).image_indices)
    assert not np.array_equal(fog_order, create_test_stream("standard", ["fog"], seed=1).image_indices)


def test_gradual_severity_increases_then_decreases():
    assert [severity for _, severity in list_visited_domains("gradual", ["fog"], 5)] == [1, 2, 3, 4, 5, 4, 3, 2, 1]


def test_repeated_visit_is_reshuffled():
    first_pass, second_pass = create_test_stream("continual", repeats=2).image_indices.reshape(2, -1)
    assert not np.array_equal(first_pass, second_pass)


def test_mixed_protocol_interleaves_domains():
    assert 0.4 < create_test_stream("mixed").domain_indices[:500].mean() < 0.6


@pytest.mark.parametrize("ratio", [1, 9, 500_000])
def test_label_shift_matches_imbalance_ratio(ratio):
    stream = create_test_stream("label-shift", ["fog"], imbalance_ratio=ratio, block_size=2000)
    class_counts = np.array([np.bincount(block, minlength=10) for block in stream.labels.reshape(10, 2000)])
    assert class_counts.max(1).mean() / 2000 == pytest.approx(ratio / (ratio + 9), abs=0.015)
    if ratio != 1:
        assert sorted(class_counts.argmax(1)) == list(range(10))
    assert len(set(stream.image_indices)) == 500


def test_smaller_dirichlet_concentration_gives_fewer_label_changes():
    def count_label_changes(concentration):
        return np.count_nonzero(np.diff(create_test_stream("correlated", ["fog"], dirichlet=concentration).labels))

    assert count_label_changes(0.01) < 30 < count_label_changes(10) <= 100


@pytest.mark.parametrize("class_order", ["shuffled", "label-shift", "correlated"])
@pytest.mark.parametrize("corruption_order", ["continual", "gradual", "mixed"])
def test_corruption_order_composes_with_class_order(corruption_order, class_order):
    protocol = f"{corruption_order}+{class_order}"
    labels = np.arange(300) % 5
    order = list_visited_domains(protocol, ["fog", "snow"], 2)
    stream = create_stream(protocol, order, dict.fromkeys(order, labels), 0, block_size=60)
    assert len(stream.labels) == 300 * len(order)
    assert stream.labels.tolist() == labels[stream.image_indices].tolist()
    assert len(order) == (6 if corruption_order == "gradual" else 2)
    assert (np.mean(np.diff(stream.labels) == 0) > 0.8) == (class_order != "shuffled")
    assert (np.mean(np.diff(stream.domain_indices) != 0) > 0.3) == (corruption_order == "mixed")
