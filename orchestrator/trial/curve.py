"""Aggregation of accuracy and step diagnostics over ranges of batches."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paretotta.datasets.images import Indices
from paretotta.datasets.streams import SampleStream
from paretotta.orchestrator.results.schema import DIAGNOSTIC_COLUMNS

TARGET_POINT_COUNT = 40
# A figure cannot show more segments than this.
MAX_SEGMENT_COUNT = 5 * TARGET_POINT_COUNT


def summarize_diagnostics(diagnostics: NDArray[np.float32]) -> dict[str, float | None]:
    """Reduce `diagnostics` of shape (batch_count, len(DIAGNOSTIC_COLUMNS)) to one value for each column.

    The conflict fractions get the mean. The two ratios have heavy tails, so they get the median. A column without a
    finite value gets None.
    """
    summary: dict[str, float | None] = {}
    for name, column in zip(DIAGNOSTIC_COLUMNS, diagnostics.T, strict=True):
        values = column[np.isfinite(column)]
        if len(values) == 0:
            summary[name] = None
        elif "conflict" in name:
            summary[name] = float(values.mean())
        else:
            summary[name] = float(np.median(values))
    return summary


def compute_curve(
    stream: SampleStream, batches: Sequence[slice], is_correct: NDArray[np.bool_], diagnostics: NDArray[np.float32]
) -> list[dict[str, Any]]:
    """Compute the rows of a trial's curve, with the columns of `CURVES_SCHEMA`.

    Args:
        stream: The trial's stream.
        batches: The positions of each batch in the stream.
        is_correct: Shape (sample_count,). Whether each prediction equals its label.
        diagnostics: Shape (batch_count, len(DIAGNOSTIC_COLUMNS)).
    """
    cumulative_correct = np.cumsum(is_correct)
    points = []
    for start_batch, stop_batch in pairwise(_compute_point_boundaries(stream, batches)):
        start = batches[start_batch].start
        stop = batches[stop_batch - 1].stop
        points.append(
            {
                "seen": stop,
                "accuracy": 100 * is_correct[start:stop].mean(),
                "running_accuracy": 100 * cumulative_correct[stop - 1] / stop,
                **summarize_diagnostics(diagnostics[start_batch:stop_batch]),
            }
        )
    return points


def _compute_point_boundaries(stream: SampleStream, batches: Sequence[slice]) -> Indices:
    """Return the sorted batch indices that delimit the curve's points, from 0 to `len(batches)`.

    No point spans two segments, unless the stream has more than `MAX_SEGMENT_COUNT` segments.
    """
    segment_stops = np.searchsorted([batch.stop for batch in batches], stream.segment_ends) + 1
    if len(segment_stops) > MAX_SEGMENT_COUNT:
        segment_stops = segment_stops[np.linspace(0, len(segment_stops) - 1, MAX_SEGMENT_COUNT).astype(int)]
    segment_boundaries = [0, *segment_stops]
    points_per_segment = math.ceil(TARGET_POINT_COUNT / len(segment_stops))
    boundaries_by_segment = [
        np.linspace(start, stop, points_per_segment + 1).round().astype(int)
        for start, stop in pairwise(segment_boundaries)
    ]
    # A segment's short last batch would be a noisy point, so it is merged into the preceding point of that segment.
    last_batch_indices = segment_stops - 1
    first_batch_size = batches[0].stop
    is_short = [batches[index].stop - batches[index].start < first_batch_size for index in last_batch_indices.tolist()]
    merged_boundaries = np.setdiff1d(last_batch_indices[is_short], segment_boundaries)
    return np.setdiff1d(np.unique(boundaries_by_segment), merged_boundaries)
