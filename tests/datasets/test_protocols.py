"""Tests of protocol names."""

import pytest

from paretotta.datasets.protocols import get_canonical_name


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("reset", "standard"),
        ("reset+label-shift", "label-shift"),
        ("continual+correlated", "correlated"),
        ("mixed+shuffled", "mixed"),
        ("reset+correlated", "reset+correlated"),
    ],
)
def test_alias_resolves_to_canonical_name(protocol, expected):
    assert get_canonical_name(protocol) == expected
