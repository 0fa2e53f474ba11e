"""Statistical tests on differences that are paired by unit, and by image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]

ALPHA = 0.05
POWER = 0.8
# The smallest p-value of the sign-flip test is 2 / 2ⁿ, which is below ALPHA from n = 6.
MIN_UNIT_COUNT = 6
MAX_EXACT_UNIT_COUNT = 40
# A difference that is smaller than this is a rounding error.
TOLERANCE = 1e-9
MIN_P_VALUE = 1e-15
MIN_EFFECT_SIZE = 0.01


class SampleStatistics(NamedTuple):
    """The mean, the sample standard deviation and the number of values along one axis of an array."""

    mean: FloatArray
    std: FloatArray
    value_count: NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """The result of the tests over units.

    The fields are columns of `significance.parquet`. A field is None if the data does not determine it.
    """

    mean_diff: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_t: float | None = None
    p_exact: float | None = None
    effect_size: float | None = None  # Cohen's d_z
    seeds_needed: int | None = None


@dataclass(frozen=True, kw_only=True)
class ImageTest:
    """The result of the test over both the units and the sampling of the test images.

    The fields are columns of `significance.parquet`. A field is None if the data does not determine it.
    """

    ci_images_low: float | None = None
    ci_images_high: float | None = None
    p_images: float | None = None


def compute_sample_statistics(values: FloatArray, axis: int) -> SampleStatistics:
    """Reduce `values` along `axis`, ignoring NaN. A statistic is NaN if it has too few values."""
    value_count = (~np.isnan(values)).sum(axis)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.nansum(values, axis) / value_count
        sum_of_squares = np.nansum((values - np.expand_dims(mean, axis)) ** 2, axis)
        std = np.where(value_count > 1, np.sqrt(sum_of_squares / (value_count - 1)), np.nan)
    return SampleStatistics(mean=mean, std=std, value_count=value_count)


def add_padded(first: FloatArray, second: FloatArray) -> FloatArray:
    """Add two vectors, padding the shorter one with zeros."""
    shorter, longer = sorted((first, second), key=len)
    total = longer.copy()
    total[: len(shorter)] += shorter
    return total


class ImageVarianceEstimator:
    """Estimates how much a paired difference would vary if the test images were resampled with replacement.

    Over all resamples, the variance of a sum is the sum of its images' squared influences, so no resample is drawn.
    Only products between different units count. The other products are noise that the variance over units includes.
    """

    def __init__(self) -> None:
        self._influence_sum = np.zeros(0)
        self._within_unit_squares = 0.0
        self._unit_count = 0
        self._is_complete = True

    def add_unit(self, influence: FloatArray | None, reference_influence: FloatArray | None) -> None:
        """Add one unit.

        Args:
            influence: Each image's influence on the method's average, summed over the corruptions, of shape
                (image_count,). None if it was not recorded, which leaves `standard_error` undetermined.
            reference_influence: The same for the method that it is compared with.
        """
        if influence is None or reference_influence is None:
            self._is_complete = False
            return
        difference = add_padded(influence, -reference_influence)
        self._influence_sum = add_padded(self._influence_sum, difference)
        self._within_unit_squares += float(np.square(difference).sum())
        self._unit_count += 1

    @property
    def image_count(self) -> int:
        """The number of distinct images."""
        return len(self._influence_sum)

    @property
    def standard_error(self) -> float | None:
        """The standard error over images, or None if the recorded units do not determine it."""
        has_enough_data = self._is_complete and self._unit_count >= 2 and self.image_count >= 2
        if not has_enough_data or not math.isfinite(self._within_unit_squares):
            return None
        between_unit_products = float(np.square(self._influence_sum).sum()) - self._within_unit_squares
        variance = between_unit_products / (self._unit_count * (self._unit_count - 1))
        return math.sqrt(max(0, variance) * self.image_count / (self.image_count - 1))


def run_image_test(differences: FloatArray, image_variance: ImageVarianceEstimator) -> ImageTest:
    """Test the mean of `differences`, of shape (unit_count,), against the variance over both units and images.

    The two margins add in quadrature, each with its own degrees of freedom (Banerjee's interval).
    """
    unit_count = len(differences)
    image_error = image_variance.standard_error
    if image_error is None or unit_count < 2:
        return ImageTest()
    mean = float(differences.mean())
    unit_error = float(differences.std(ddof=1)) / math.sqrt(unit_count)
    if max(unit_error, image_error) < TOLERANCE:
        return ImageTest()

    def compute_margin(alpha: float) -> float:
        unit_quantile, image_quantile = special.stdtrit([unit_count - 1, image_variance.image_count - 1], alpha / 2)
        return math.hypot(unit_quantile * unit_error, image_quantile * image_error)

    # The p-value is the significance level at which the interval just reaches zero.
    if abs(mean) < TOLERANCE:
        p_value = 1.0
    elif compute_margin(MIN_P_VALUE) > abs(mean):
        log_p_value = optimize.brentq(
            lambda log_alpha: compute_margin(math.exp(log_alpha)) - abs(mean), math.log(MIN_P_VALUE), 0
        )
        p_value = math.exp(log_p_value)
    else:
        p_value = MIN_P_VALUE
    margin = compute_margin(ALPHA)
    return ImageTest(ci_images_low=mean - margin, ci_images_high=mean + margin, p_images=p_value)


def _enumerate_signed_sums(values: FloatArray) -> FloatArray:
    """Return the sum of `values` under each of the 2ⁿ assignments of signs."""
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums - value, sums + value])
    return sums


def compute_sign_flip_p_value(differences: FloatArray) -> float | None:
    """Compute the exact two-sided p-value of the sign-flip test, or None above `MAX_EXACT_UNIT_COUNT` differences.

    The 2ⁿ sums are counted as pairs of sums over each half of the differences (meet in the middle).
    """
    threshold = abs(differences.sum()) - TOLERANCE
    if threshold <= 0:
        return 1.0
    if len(differences) > MAX_EXACT_UNIT_COUNT:
        return None
    left_sums = _enumerate_signed_sums(differences[::2])
    right_sums = np.sort(_enumerate_signed_sums(differences[1::2]))
    extreme_count = (len(right_sums) - np.searchsorted(right_sums, threshold - left_sums)).sum()
    return float(2 * extreme_count / 2 ** len(differences))


def estimate_sample_size(effect_size: float) -> int | None:
    """Estimate the number of units that give a two-sided t-test `POWER`, by Guenther's approximation.

    The estimate assumes that `effect_size` is the true effect. It is None for a negligible effect.
    """
    if abs(effect_size) < MIN_EFFECT_SIZE:
        return None
    critical_value = special.ndtri(1 - ALPHA / 2)
    sample_size = ((critical_value + special.ndtri(POWER)) / effect_size) ** 2 + critical_value**2 / 2
    return max(MIN_UNIT_COUNT, math.ceil(sample_size))


def run_paired_test(differences: FloatArray) -> PairedTest:
    """Run the paired t-test and the sign-flip test on `differences`, of shape (unit_count,)."""
    unit_count = len(differences)
    if unit_count == 0:
        return PairedTest()
    mean = float(differences.mean())
    if abs(mean) < TOLERANCE:
        # A rounding error must not give a tie a sign.
        mean = 0.0
    if unit_count == 1:
        return PairedTest(mean_diff=mean)
    std = float(differences.std(ddof=1))
    if std < TOLERANCE:
        return PairedTest(mean_diff=mean, p_exact=compute_sign_flip_p_value(differences))
    standard_error = std / math.sqrt(unit_count)
    margin = float(special.stdtrit(unit_count - 1, 1 - ALPHA / 2)) * standard_error
    effect_size = mean / std
    return PairedTest(
        mean_diff=mean,
        ci_low=mean - margin,
        ci_high=mean + margin,
        p_t=2 * float(special.stdtr(unit_count - 1, -abs(mean) / standard_error)),
        p_exact=compute_sign_flip_p_value(differences),
        effect_size=effect_size,
        seeds_needed=estimate_sample_size(effect_size),
    )


def apply_holm_correction(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust `p_values` by Holm's method. An entry that is None stays None, and is not part of the family."""
    ranked = sorted((p_value, index) for index, p_value in enumerate(p_values) if p_value is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    running_maximum = 0.0
    for rank, (p_value, index) in enumerate(ranked):
        running_maximum = max(running_maximum, min(1.0, p_value * (len(ranked) - rank)))
        adjusted[index] = running_maximum
    return adjusted
