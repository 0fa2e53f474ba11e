"""Reads the per-image outcomes of a panel's trials, and reduces those of each cell to a summary."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import batched, zip_longest

import numpy as np

from paretotta.datasets.protocols import parse_protocol
from paretotta.orchestrator.results.measures import (
    CONFIDENCE_BIN_COUNT,
    assign_confidence_bins,
    compute_class_accuracies,
)
from paretotta.orchestrator.results.outcomes import Outcomes
from paretotta.orchestrator.results.store import Store

from .metrics import CLEAN_ACCURACY
from .panels import Panel
from .statistics import BoolArray, FloatArray

# The number of trials that are submitted to the executor at once, which bounds the memory in use.
READ_BATCH_SIZE = 64
_LOCATION_COLUMNS = ["row_index", "column_index", "study_index", "seed", "corruption", "trial_id", "clean_id"]


@dataclass(frozen=True, kw_only=True)
class CellLocation:
    """Where a cell is in its panel and in the stores."""

    cell_index: int  # The position in `Panel.cells`.
    row_index: int
    column_index: int
    study_index: int
    seed: int
    corruption: str
    trial_id: str
    clean_id: str | float | None  # NaN or None if the study has no `clean_data`.


@dataclass(frozen=True, kw_only=True)
class CellSummary:
    """The reduced outcomes of one cell.

    Attributes:
        correct: Whether each prediction is correct, in the order of the stream.
        class_accuracies: The accuracy by label, in percent.
        confidence_histogram: The image count, the confidence sum and the correct count in each confidence bin, of
            shape (3, CONFIDENCE_BINS). None if histograms were not requested.
        influence: Each image's influence on the panel's metric. None if the metric's outcomes are not stored.
    """

    correct: BoolArray
    class_accuracies: FloatArray
    confidence_histogram: FloatArray | None
    influence: FloatArray | None


class OutcomeReader:
    """Reads and summarizes the outcomes of a panel, one unit at a time.

    Args:
        panel: The panel whose trials are read.
        stores: The store of each study, by `study_index`.
        executor: Runs the reads.
        with_histograms: Whether to compute confidence histograms.
        on_cells_read: Called with the number of cells that were read since its last call.
    """

    def __init__(
        self,
        panel: Panel,
        stores: Sequence[Store],
        executor: Executor,
        *,
        with_histograms: bool,
        on_cells_read: Callable[[int], object],
    ) -> None:
        self._panel = panel
        self._stores = stores
        self._executor = executor
        self._with_histograms = with_histograms
        self._on_cells_read = on_cells_read
        self._has_single_corruption = "order" not in panel.setting["stream"]
        columns = ["image", "label", "prediction", *panel.metric.outcome_columns]
        if with_histograms:
            columns.append("confidence")
        if not self._has_single_corruption:
            columns.append("corruption")
        self._columns = list(dict.fromkeys(columns))

    def read_unit(self, unit_index: int) -> Iterator[tuple[CellLocation, CellSummary | None]]:
        """Yield each finished cell of a unit with its summary, or with None if its trial has no outcomes.

        The cells come stream by stream, and within a stream those of `source` come first.
        """
        for trials in batched(self._list_trials(unit_index), READ_BATCH_SIZE, strict=False):
            for cells, summaries in zip(trials, self._executor.map(self._read_trial, trials), strict=True):
                yield from zip_longest(cells, summaries)
            self._on_cells_read(sum(len(cells) for cells in trials))

    def _list_trials(self, unit_index: int) -> list[list[CellLocation]]:
        """List the cells of each finished trial of a unit, in the order of `read_unit`."""
        cells = self._panel.cells
        mask = (cells["unit_index"] == unit_index) & cells["accuracy"].notna()
        records = cells.loc[mask, _LOCATION_COLUMNS].to_dict("records")
        cells_by_trial = defaultdict(list)
        for cell_index, record in zip(np.flatnonzero(mask).tolist(), records, strict=True):
            cell = CellLocation(cell_index=cell_index, **record)
            cells_by_trial[cell.row_index, cell.trial_id].append(cell)
        source_row_index = self._panel.source_row_index

        def get_sort_key(trial_cells: list[CellLocation]) -> tuple[int, int, bool]:
            first_cell = trial_cells[0]
            return first_cell.seed, first_cell.column_index, first_cell.row_index != source_row_index

        return sorted(cells_by_trial.values(), key=get_sort_key)

    def _read_trial(self, cells: Sequence[CellLocation]) -> list[CellSummary]:
        """Summarize each of one trial's `cells`. Return an empty list if the trial has no outcomes."""
        first_cell = cells[0]
        table = self._stores[first_cell.study_index].read_outcomes(first_cell.trial_id, self._columns)
        if table is None:
            return []
        if self._has_single_corruption:
            cell_outcomes = [Outcomes(table)]
        else:
            cell_outcomes = list(Outcomes.split_by_corruption(table, [cell.corruption for cell in cells]).values())
        if self._panel.metric is CLEAN_ACCURACY:
            clean_outcomes = self._read_clean_outcomes(first_cell)
            return [self._summarize_cell(outcomes, clean_outcomes) for outcomes in cell_outcomes]
        return [self._summarize_cell(outcomes, outcomes) for outcomes in cell_outcomes]

    def _read_clean_outcomes(self, cell: CellLocation) -> Outcomes | None:
        if not isinstance(cell.clean_id, str):
            return None
        table = self._stores[cell.study_index].read_outcomes(cell.trial_id, self._columns, cell.clean_id)
        return None if table is None else Outcomes(table)

    def _summarize_cell(self, outcomes: Outcomes, metric_outcomes: Outcomes | None) -> CellSummary:
        """Summarize the stream's `outcomes`. The influence comes from `metric_outcomes`, which may be clean ones."""
        return CellSummary(
            correct=outcomes.correct,
            class_accuracies=compute_class_accuracies(outcomes),
            confidence_histogram=_compute_confidence_histogram(outcomes) if self._with_histograms else None,
            influence=None if metric_outcomes is None else self._compute_influence(metric_outcomes),
        )

    def _compute_influence(self, outcomes: Outcomes) -> FloatArray:
        """Compute each image's influence on the metric, summed over the image's occurrences in the stream.

        The images of a subset are renumbered, because their directory may have grown between two runs.
        """
        image_indices = outcomes.image
        influence = np.asarray(np.bincount(image_indices, self._panel.metric.measure(outcomes).influence), np.float64)
        visits_all_images = parse_protocol(self._panel.setting["protocol"]).class_order != "label-shift"
        is_subset = visits_all_images and len(influence) != len(image_indices)
        return influence[np.bincount(image_indices) > 0] if is_subset else influence


def _compute_confidence_histogram(outcomes: Outcomes) -> FloatArray:
    confidence = outcomes.confidence
    bin_indices = assign_confidence_bins(confidence)
    quantities = (np.isfinite(confidence), np.nan_to_num(confidence), outcomes.correct)
    return np.array([np.bincount(bin_indices, weights, CONFIDENCE_BIN_COUNT) for weights in quantities])
