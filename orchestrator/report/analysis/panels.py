"""A panel: the cells of one setting, with a value for each row, corruption and unit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from paretotta.datasets.catalog import CLEAN
from paretotta.methods.registry.catalog import SOURCE_METHOD
from paretotta.orchestrator.results.labels import describe_setting, get_notable_options

from .metrics import ECE, NLL, Metric
from .statistics import BoolArray, FloatArray, compute_sample_statistics

# The name of the average over corruptions, wherever it is listed beside them.
AVERAGE = "average"

type ReplicationUnit = Literal["seed", "checkpoint"]


@dataclass(frozen=True, kw_only=True)
class PanelRow:
    """One method with one set of options.

    Attributes:
        method: The method's name, such as `tent+pareto`.
        options: The resolved options.
        label: The display name, with every option that differs between the panel's rows.
        short_label: The display name, with only the options that differ between the rows of this method.
        label_suffix: The text at the end of both labels that marks an oracle selection, or an empty string.
        user_label: The `label` in the study file, if it has one.
        variant_id: The plan's identifier of the method and its options.
        selection: How a search selected the options, or None if none did.
    """

    method: str
    options: dict[str, Any]
    label: str
    short_label: str
    label_suffix: str
    user_label: str | None
    variant_id: str
    selection: str | None


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A row's metric over the units, on one corruption or on their average.

    Attributes:
        mean: The mean, or None if no unit has a result or the mean is not finite.
        std: The sample standard deviation, or None without a mean or with a single unit.
        unit_count: The number of units that have a result.
        planned_count: The number of units in the plan.
        diverged_count: The number of units that have a diverged trial.
        collapsed_count: The number of units that have a collapsed trial.
    """

    mean: float | None
    std: float | None
    unit_count: int
    planned_count: int
    diverged_count: int
    collapsed_count: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel:
    """The cells of one setting, under one metric.

    Attributes:
        setting: The value of each of the `SETTING_COLUMNS`.
        rows: The methods, in the order of the plan.
        corruptions: The names of the columns.
        unit: The unit of replication.
        units: The seeds, or the names of the checkpoints.
        metric: The metric of `values`, `unit_averages` and `estimates`.
        cells: The cells, each with its `row_index`, `column_index` and `unit_index`.
    """

    setting: Mapping[str, Any]
    rows: list[PanelRow]
    corruptions: list[str]
    unit: ReplicationUnit
    units: list[Any]
    metric: Metric
    cells: pd.DataFrame

    @property
    def title(self) -> str:
        """The description of the setting."""
        return ", ".join(describe_setting(self.setting).values())

    @property
    def source_row_index(self) -> int | None:
        """The index of the first row of the method `source`, if there is one."""
        return next((index for index, row in enumerate(self.rows) if row.method == SOURCE_METHOD), None)

    @cached_property
    def finished_cells(self) -> pd.DataFrame:
        """The cells that have a stored result."""
        return self.cells.dropna(subset="accuracy")

    @cached_property
    def shared_options(self) -> dict[str, Any]:
        """The notable options that have the same value in all rows that have them."""
        keys = dict.fromkeys(key for row in self.rows for key in get_notable_options(row.method, row.options))
        values_by_key = {key: {row.options[key] for row in self.rows if key in row.options} for key in keys}
        return {key: values.pop() for key, values in values_by_key.items() if len(values) == 1}

    @cached_property
    def planned_mask(self) -> BoolArray:
        """Whether a trial is planned, of shape (row_count, corruption_count, unit_count)."""
        return self._scatter_sum(1) > 0

    @cached_property
    def average_mask(self) -> BoolArray:
        """Whether each corruption counts in the average. The clean images count only if they are the only column."""
        return np.array([name != CLEAN or len(self.corruptions) == 1 for name in self.corruptions])

    @property
    def averaged_corruptions(self) -> list[str]:
        """The corruptions that count in the average."""
        return list(compress(self.corruptions, self.average_mask))

    @cached_property
    def values(self) -> FloatArray:
        """The metric, of shape (row_count, corruption_count, unit_count).

        A value is NaN if there is no result, and infinite if there is a result whose metric is not a finite number.
        """
        cell_values = self.metric.get_values(self.cells)
        if self.metric in (ECE, NLL):
            is_undefined = cell_values.isna() & self.cells["diverged"].eq(True)
            cell_values = cell_values.mask(is_undefined, np.inf)
        return self.scatter_mean(cell_values)

    @cached_property
    def unit_averages(self) -> FloatArray:
        """The average over corruptions, of shape (row_count, unit_count). It is NaN if any corruption is missing."""
        return np.asarray(self.values[:, self.average_mask].mean(axis=1))

    @cached_property
    def estimates(self) -> list[dict[str, Estimate]]:
        """For each row, the estimate on each corruption and on `AVERAGE`."""
        values = np.concatenate([self.values, self.unit_averages[:, None]], axis=1)
        means, stds, unit_counts = (array.tolist() for array in compute_sample_statistics(values, axis=2))
        planned_counts = self._count_units(self.planned_mask)
        diverged_counts = self._count_units(self._scatter_sum(self.cells["diverged"].eq(True)) > 0)
        collapsed_counts = self._count_units(self._scatter_sum(self.cells["collapsed"].eq(True)) > 0)

        def create_estimate(row_index: int, column_index: int) -> Estimate:
            mean = means[row_index][column_index]
            unit_count = unit_counts[row_index][column_index]
            return Estimate(
                mean=mean if math.isfinite(mean) else None,
                std=stds[row_index][column_index] if math.isfinite(mean) and unit_count > 1 else None,
                unit_count=unit_count,
                planned_count=planned_counts[row_index][column_index],
                diverged_count=diverged_counts[row_index][column_index],
                collapsed_count=collapsed_counts[row_index][column_index],
            )

        column_names = [*self.corruptions, AVERAGE]
        return [
            {name: create_estimate(row_index, column_index) for column_index, name in enumerate(column_names)}
            for row_index in range(len(self.rows))
        ]

    @cached_property
    def average_estimates(self) -> list[Estimate]:
        """For each row, the estimate on `AVERAGE`."""
        return [row_estimates[AVERAGE] for row_estimates in self.estimates]

    def with_metric(self, metric: Metric) -> Panel:
        """Return a cached panel of the same cells under `metric`."""
        if metric.name not in self._panels_by_metric:
            self._panels_by_metric[metric.name] = replace(self, metric=metric)
        return self._panels_by_metric[metric.name]

    def get_shared_unit_mask(self, row_index: int, other_index: int) -> BoolArray:
        """Return, for each unit, whether both rows have a planned trial that counts in its average."""
        planned = self.planned_mask[[row_index, other_index]][:, self.average_mask]
        return np.asarray(planned.any(axis=1).all(axis=0))

    def scatter_mean(self, cell_values: ArrayLike) -> FloatArray:
        """Average one value for each cell into an array of shape (row_count, corruption_count, unit_count).

        An element is NaN if it has no planned cell, or if the value of one of its cells is NaN.
        """
        with np.errstate(invalid="ignore"):
            return self._scatter_sum(np.asarray(cell_values, float)) / self._scatter_sum(1)

    @cached_property
    def _panels_by_metric(self) -> dict[str, Panel]:
        return {self.metric.name: self}

    def _scatter_sum(self, cell_values: ArrayLike) -> FloatArray:
        """Sum one value for each cell into an array of shape (row_count, corruption_count, unit_count).

        If the unit is the checkpoint, an element has one cell for each seed.
        """
        total = np.zeros((len(self.rows), len(self.corruptions), len(self.units)))
        indices = tuple(self.cells[name].to_numpy() for name in ("row_index", "column_index", "unit_index"))
        np.add.at(total, indices, cell_values)
        return total

    def _count_units(self, mask: BoolArray) -> list[list[int]]:
        """Count the units that `mask` selects in each row: on each corruption, and then on any averaged one."""
        in_average = mask[:, self.average_mask].any(axis=1, keepdims=True)
        counts: list[list[int]] = np.concatenate([mask, in_average], axis=1).sum(axis=2).tolist()
        return counts
