"""The statistics that need each image's outcome.

They are computed in one pass over a panel's trials, which holds one unit in memory however many trials there are.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from paretotta.orchestrator.results.measures import CONFIDENCE_BIN_COUNT, count_fixed_and_broken
from paretotta.orchestrator.results.store import Store

from .outcome_reader import CellSummary, OutcomeReader
from .pairing import RowPair
from .panels import Panel
from .statistics import BoolArray, FloatArray, ImageVarianceEstimator, add_padded

# Tables and figures name each class only up to this number of classes.
MAX_NAMED_CLASSES = 20
REMOTE_READ_THREAD_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class PerImageStatistics:
    """The per-image statistics of one panel. A value is NaN if the stored outcomes do not determine it.

    Attributes:
        image_variances: The variance over images of each compared pair's difference.
        class_accuracies: The accuracy averaged over corruptions, of shape (row_count, unit_count, class_count).
        confidence_histograms: The image count, the confidence sum and the correct count in each confidence bin, of
            shape (row_count, 3, CONFIDENCE_BINS).
        fixed_counts: The images that only the method classifies correctly, of shape (cell_count,).
        broken_counts: The images that only `source` classifies correctly, of shape (cell_count,).
        unrecorded_trial_ids: The finished trials that have no outcomes.
    """

    image_variances: dict[RowPair, ImageVarianceEstimator]
    class_accuracies: FloatArray
    confidence_histograms: FloatArray
    fixed_counts: FloatArray
    broken_counts: FloatArray
    unrecorded_trial_ids: set[str]


def compute_per_image_statistics(
    panel: Panel,
    pairs: Sequence[RowPair],
    stores: Sequence[Store],
    *,
    with_histograms: bool,
    on_cells_read: Callable[[int], object],
) -> PerImageStatistics:
    """Read the outcomes of every finished trial of `panel`, and reduce them.

    Args:
        panel: The panel whose trials are read.
        pairs: The pairs of rows whose variance over images is estimated.
        stores: The store of each study, by `study_index`.
        with_histograms: Whether to compute the confidence histograms, which are otherwise zero.
        on_cells_read: Called with the number of cells that were read since its last call.
    """
    row_count = len(panel.rows)
    statistics = PerImageStatistics(
        image_variances={pair: ImageVarianceEstimator() for pair in pairs},
        class_accuracies=np.full((row_count, len(panel.units), panel.setting["classes"]), np.nan),
        confidence_histograms=np.zeros((row_count, 3, CONFIDENCE_BIN_COUNT)),
        fixed_counts=np.full(len(panel.cells), np.nan),
        broken_counts=np.full(len(panel.cells), np.nan),
        unrecorded_trial_ids=set(),
    )
    # More threads only help to hide the latency of an object store.
    thread_count = 1 if all(store.local_path for store in stores) else REMOTE_READ_THREAD_COUNT
    with ThreadPoolExecutor(thread_count) as executor:
        reader = OutcomeReader(panel, stores, executor, with_histograms=with_histograms, on_cells_read=on_cells_read)
        for unit_index in range(len(panel.units)):
            _accumulate_unit(statistics, panel, reader, unit_index)
    return statistics


def _accumulate_unit(statistics: PerImageStatistics, panel: Panel, reader: OutcomeReader, unit_index: int) -> None:
    """Read one unit, and add it to `statistics` in place."""
    means = _RowMeans(panel, unit_index)
    source_row_index = panel.source_row_index
    # The latest cell of `source` in each column. Cells come stream by stream, so earlier ones are not needed.
    source_seeds: dict[int, int] = {}
    source_correct: dict[int, BoolArray] = {}
    for cell, summary in reader.read_unit(unit_index):
        if summary is None:
            statistics.unrecorded_trial_ids.add(cell.trial_id)
            continue
        if panel.average_mask[cell.column_index]:
            means.add_cell(cell.row_index, summary)
            if summary.confidence_histogram is not None:
                statistics.confidence_histograms[cell.row_index] += summary.confidence_histogram
        if cell.row_index == source_row_index:
            source_seeds[cell.column_index] = cell.seed
            source_correct[cell.column_index] = summary.correct
        elif source_seeds.get(cell.column_index) == cell.seed:
            fixed_count, broken_count = count_fixed_and_broken(summary.correct, source_correct[cell.column_index])
            statistics.fixed_counts[cell.cell_index] = fixed_count
            statistics.broken_counts[cell.cell_index] = broken_count

    statistics.class_accuracies[:, unit_index] = means.compute_class_accuracies()
    for (row_index, reference_index), image_variance in statistics.image_variances.items():
        if panel.get_shared_unit_mask(row_index, reference_index)[unit_index]:
            image_variance.add_unit(means.compute_influence(row_index), means.compute_influence(reference_index))


class _RowMeans:
    """Accumulates each row's mean over its cells in one unit. A row has none if a cell or a corruption is missing."""

    def __init__(self, panel: Panel, unit_index: int) -> None:
        row_count = len(panel.rows)
        class_count = panel.setting["classes"]
        cell_mask = (panel.cells["unit_index"] == unit_index) & panel.average_mask[panel.cells["column_index"]]
        planned_counts = np.bincount(panel.cells.loc[cell_mask, "row_index"], minlength=row_count)
        has_all_corruptions = panel.planned_mask[:, panel.average_mask, unit_index].all(axis=1)
        # No count reaches -1, so a row that is not planned on every corruption is never complete.
        self._expected_cell_counts = np.where(has_all_corruptions, planned_counts, -1)
        self._cell_counts = np.zeros(row_count, int)
        self._class_sums = np.zeros((row_count, class_count))
        self._class_counts = np.zeros((row_count, class_count))
        self._influence_sums = [np.zeros(0) for _ in range(row_count)]
        self._influence_counts = np.zeros(row_count, int)

    def add_cell(self, row_index: int, summary: CellSummary) -> None:
        labels = np.flatnonzero(np.isfinite(summary.class_accuracies))
        self._class_sums[row_index, labels] += summary.class_accuracies[labels]
        self._class_counts[row_index, labels] += 1
        self._cell_counts[row_index] += 1
        if summary.influence is not None:
            self._influence_sums[row_index] = add_padded(self._influence_sums[row_index], summary.influence)
            self._influence_counts[row_index] += 1

    def compute_class_accuracies(self) -> FloatArray:
        """Compute the mean accuracies, of shape (row_count, class_count), with NaN for an incomplete row."""
        is_complete = self._cell_counts == self._expected_cell_counts
        with np.errstate(invalid="ignore"):
            return np.where(is_complete[:, None], self._class_sums / self._class_counts, np.nan)

    def compute_influence(self, row_index: int) -> FloatArray | None:
        """Compute each image's influence on a row's average, or None if the row is incomplete."""
        expected_count = self._expected_cell_counts[row_index]
        if self._influence_counts[row_index] != expected_count:
            return None
        return np.asarray(self._influence_sums[row_index] / expected_count)
