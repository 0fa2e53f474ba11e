"""Detection of collapse, in which an adapted model predicts only a few classes."""

import numpy as np
from scipy.special import entr

from paretotta.datasets.images import Indices

MIN_WINDOW_SIZE = 20
MAX_WINDOW_SIZE = 500


def is_collapsed(predictions: Indices, labels: Indices) -> bool:
    """Return whether the entropy of the predicted classes is less than half that of the labels.

    The comparison with the labels keeps label shift alone from counting as collapse.
    """
    return _compute_class_entropy(predictions) < _compute_class_entropy(labels) / 2


def is_collapsed_at_end(predictions: Indices, labels: Indices) -> bool:
    """Return whether the last window of samples is collapsed."""
    window_size = _compute_window_size(len(labels))
    return is_collapsed(predictions[-window_size:], labels[-window_size:])


def find_collapse_start(predictions: Indices, labels: Indices) -> int | None:
    """Return the number of samples before the collapse that lasts to the end of the stream, or None if none does."""
    window_size = _compute_window_size(len(labels))
    collapse_start = None
    for stop in range(len(labels), 0, -window_size):
        start = max(0, stop - window_size)
        window = slice(start, start + window_size)
        if not is_collapsed(predictions[window], labels[window]):
            break
        collapse_start = start
    return collapse_start


def _compute_class_entropy(classes: Indices) -> float:
    _, class_counts = np.unique(classes, return_counts=True)
    return float(entr(class_counts / len(classes)).sum())


def _compute_window_size(sample_count: int) -> int:
    return min(MAX_WINDOW_SIZE, max(sample_count // 4, MIN_WINDOW_SIZE))
