"""Tests the difference between each pair of rows, and gives it a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .metrics import ACCURACY
from .pairing import ComparisonKind, RowPair, select_pairs
from .panels import Panel, ReplicationUnit
from .statistics import (
    ALPHA,
    MIN_UNIT_COUNT,
    TOLERANCE,
    ImageTest,
    ImageVarianceEstimator,
    PairedTest,
    apply_holm_correction,
    run_image_test,
    run_paired_test,
)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The difference between the averages of two rows of a panel.

    Attributes:
        row_index: The index of the row.
        reference_index: The index of the row that is subtracted from it.
        kind: Why this reference was selected.
        unit: The unit of replication.
        unit_count: The number of units in which both rows have an average.
        direction: Whether the row is better or worse than the reference.
        win_count: The number of corruptions on which the row is better.
        loss_count: The number of corruptions on which the row is worse.
        untested_reason: Why the tests were not run, or None if they were.
        paired_test: The tests over units.
        image_test: The test over units and images.
        p_holm: The p-value of the t-test, after Holm's correction within the panel.
        p_images_holm: The p-value of `image_test`, after the same correction.
    """

    row_index: int
    reference_index: int
    kind: ComparisonKind
    unit: ReplicationUnit
    unit_count: int
    direction: Literal["better", "worse"]
    win_count: int
    loss_count: int
    untested_reason: str | None
    paired_test: PairedTest
    image_test: ImageTest
    p_holm: float | None = None
    p_images_holm: float | None = None

    @property
    def is_testable(self) -> bool:
        """Whether there is a p-value from enough units to decide significance."""
        return self.p_holm is not None and self.unit_count >= MIN_UNIT_COUNT

    @property
    def is_significant_over_units(self) -> bool:
        """Whether the corrected t-test rejects, regardless of the images."""
        return self.p_holm is not None and self.is_testable and self.p_holm < ALPHA

    @property
    def is_significant(self) -> bool:
        """Whether the difference is significant over units, and over images if those were recorded.

        Every significance mark and verdict derives from this property.
        """
        return self.is_significant_over_units and (self.p_images_holm is None or self.p_images_holm < ALPHA)

    @property
    def verdict(self) -> str:
        """The conclusion as text, or the reason why there is none."""
        unit = self.unit
        required_count = self.paired_test.seeds_needed
        if self.is_significant and self.p_images_holm is None:
            return f"significantly {self.direction} over {unit}s; the images were not recorded"
        if self.is_significant:
            return f"significantly {self.direction} over {unit}s and images"
        if self.is_significant_over_units:
            return f"not significant: {self.direction} over {unit}s, but not over images"
        if self.untested_reason:
            return f"no verdict: {self.untested_reason}"
        if self.unit_count == 1:
            return f"no verdict from one {unit}; at least {MIN_UNIT_COUNT} are needed"
        if self.paired_test.p_t is None and not self.paired_test.mean_diff:
            return f"identical in every {unit}"
        if self.paired_test.p_t is None:
            return f"the same difference in every {unit}, so no t-test applies"
        if self.unit_count < MIN_UNIT_COUNT:
            amount = f"about {required_count:,}" if required_count else f"at least {MIN_UNIT_COUNT}"
            return f"{self.unit_count} {unit}s are too few for a verdict; {amount} are needed"
        if required_count and required_count > self.unit_count:
            return f"not significant over {unit}s; it would take about {required_count:,} {unit}s"
        return f"not significant over {unit}s"


def compare_rows(
    panel: Panel, baseline: str | None, image_variances: Mapping[RowPair, ImageVarianceEstimator]
) -> list[Comparison]:
    """Compare each pair of `select_pairs(panel, baseline)`, and apply Holm's correction over all of them."""
    comparisons = [
        _compare_pair(panel, pair, kind, image_variances[pair]) for pair, kind in select_pairs(panel, baseline).items()
    ]
    unit_p_values = apply_holm_correction([comparison.paired_test.p_t for comparison in comparisons])
    image_p_values = apply_holm_correction([comparison.image_test.p_images for comparison in comparisons])
    return [
        replace(comparison, p_holm=p_holm, p_images_holm=p_images_holm)
        for comparison, p_holm, p_images_holm in zip(comparisons, unit_p_values, image_p_values, strict=True)
    ]


def _compare_pair(
    panel: Panel, pair: RowPair, kind: ComparisonKind, image_variance: ImageVarianceEstimator
) -> Comparison:
    with np.errstate(invalid="ignore"):
        all_differences = (panel.values[pair.row_index] - panel.values[pair.reference_index])[panel.average_mask]
    # The shape is (corruption_count, unit_count), over the units that have a difference on every corruption.
    differences = all_differences[:, np.isfinite(all_differences).all(axis=0)]
    unit_differences = differences.mean(axis=0)
    corruption_gains = panel.metric.sign * differences.sum(axis=1)

    paired_test = run_paired_test(unit_differences)
    untested_reason = _find_untested_reason(panel, pair)
    if untested_reason:
        # Trials may fail for reasons that correlate with their outcome, so the remaining ones are not tested.
        paired_test = PairedTest(mean_diff=paired_test.mean_diff)
        image_test = ImageTest()
    else:
        image_test = run_image_test(unit_differences, image_variance)
    return Comparison(
        row_index=pair.row_index,
        reference_index=pair.reference_index,
        kind=kind,
        unit=panel.unit,
        unit_count=len(unit_differences),
        direction="better" if corruption_gains.sum() > 0 else "worse",
        win_count=int((corruption_gains > TOLERANCE).sum()),
        loss_count=int((corruption_gains < -TOLERANCE).sum()),
        untested_reason=untested_reason,
        paired_test=paired_test,
        image_test=image_test,
    )


def _find_untested_reason(panel: Panel, pair: RowPair) -> str | None:
    row_indices = list(pair)
    shared_mask = panel.get_shared_unit_mask(pair.row_index, pair.reference_index)
    if not shared_mask.any():
        return f"they share no {panel.unit}"
    if np.isnan(panel.with_metric(ACCURACY).unit_averages[row_indices][:, shared_mask]).any():
        return "trials are missing or failed"
    if not np.isfinite(panel.unit_averages[row_indices][:, shared_mask]).all():
        return f"some trials have no {panel.metric.display_name}"
    return None
