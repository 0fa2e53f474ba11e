"""Metrics that are computed from per-image outcomes.

Each metric is a sum with one term for each image. The store holds the sum, and the report resamples the terms.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .outcomes import Outcomes

type FloatArray = NDArray[np.float64]

CONFIDENCE_BIN_COUNT = 15


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """The value of a metric, with the contribution of each image.

    Attributes:
        value: The metric. It is NaN if it needs probabilities and an image has none, as after divergence.
        influence: The increase of `value` if an image is counted once more, of shape (image_count,).
    """

    value: float
    influence: FloatArray


def _measure_mean(values: FloatArray) -> Measurement:
    mean = float(values.mean())
    # An infinite loss makes the subtraction invalid.
    with np.errstate(invalid="ignore"):
        return Measurement(value=mean, influence=(values - mean) / len(values))


def compute_accuracy(outcomes: Outcomes) -> Measurement:
    """Compute the accuracy in percent."""
    return _measure_mean(100 * outcomes.correct.astype(np.float64))


def compute_negative_log_likelihood(outcomes: Outcomes) -> Measurement:
    """Compute the mean negative log-probability of the label, in nats."""
    return _measure_mean(outcomes.loss)


def compute_class_accuracies(outcomes: Outcomes) -> FloatArray:
    """Compute the accuracy of each class in percent, indexed by label. A class without images has NaN."""
    labels = outcomes.label
    with np.errstate(invalid="ignore"):
        return np.asarray(100 * np.bincount(labels, outcomes.correct) / np.bincount(labels))


def compute_balanced_accuracy(outcomes: Outcomes) -> Measurement:
    """Compute the mean accuracy of the classes that have images, in percent."""
    labels = outcomes.label
    class_accuracies = compute_class_accuracies(outcomes)
    class_sizes = np.bincount(labels)
    class_count = np.count_nonzero(class_sizes)
    influence = (100.0 * outcomes.correct - class_accuracies[labels]) / (class_sizes[labels] * class_count)
    return Measurement(value=float(np.nanmean(class_accuracies)), influence=influence)


def assign_confidence_bins(confidence: FloatArray) -> NDArray[np.int64]:
    """Return the bin index of each confidence. The bins have equal width, and each includes its upper edge."""
    bin_numbers = np.ceil(np.nan_to_num(confidence) * CONFIDENCE_BIN_COUNT).clip(1, CONFIDENCE_BIN_COUNT)
    return np.asarray(bin_numbers - 1, np.int64)


def compute_calibration_error(outcomes: Outcomes) -> Measurement:
    """Compute the expected calibration error (ECE) in percent.

    The ECE is the absolute difference between accuracy and confidence in each bin, weighted by the bin's image count.
    """
    confidence = outcomes.confidence
    bin_indices = assign_confidence_bins(confidence)
    gaps = 100 * (outcomes.correct - confidence)
    bin_signs = np.sign(np.bincount(bin_indices, gaps))
    return _measure_mean(bin_signs[bin_indices] * gaps)


# The keys are column names in trials/.
MEASURES: dict[str, Callable[[Outcomes], Measurement]] = {
    "ece": compute_calibration_error,
    "nll": compute_negative_log_likelihood,
    "balanced_accuracy": compute_balanced_accuracy,
}


def compute_percent_correct(outcomes: Outcomes) -> float:
    """Compute the accuracy in percent from integer counts, so that equal counts give identical values."""
    correct = outcomes.correct
    return 100 * int(correct.sum()) / len(correct)


def count_fixed_and_broken(correct: NDArray[np.bool_], source_correct: NDArray[np.bool_]) -> tuple[int, int]:
    """Count the images that only the method classifies correctly, and those that only the source model does."""
    fixed_count = int(np.count_nonzero(correct & ~source_correct))
    broken_count = int(np.count_nonzero(source_correct & ~correct))
    return fixed_count, broken_count
