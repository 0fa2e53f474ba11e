"""Selects the pairs of a panel's rows that are compared."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from paretotta.methods.registry.names import find_name
from paretotta.methods.registry.updates import CONTROLS, PHASE_OPTIONS, split_method_name
from paretotta.orchestrator.results.labels import get_changed_directions

from .panels import Panel, PanelRow

# What the reference is to the row: its base method, one of its controls, or the study's baseline.
type ComparisonKind = Literal["base", "control", "baseline"]


class RowPair(NamedTuple):
    """The indices of a row and of the row that it is compared with."""

    row_index: int
    reference_index: int


def find_rows_by_name(panel: Panel, name: str) -> list[int]:
    """Return the indices of the rows whose label is `name` or, if there are none, of those whose method it names."""
    label_matches = [
        index
        for index, row in enumerate(panel.rows)
        if name in (row.label, row.label.removesuffix(row.label_suffix), row.short_label)
    ]
    if label_matches:
        return label_matches
    return [
        index
        for index, row in enumerate(panel.rows)
        if find_name(name, [row.method]) or row.label.startswith(f"{name} (")
    ]


def select_pairs(panel: Panel, baseline: str | None) -> dict[RowPair, ComparisonKind]:
    """Pair each row with its base method, its controls and `baseline`. Two rows are paired at most once."""
    rows_by_method = defaultdict(list)
    rows_by_directions = defaultdict(list)
    for index, row in enumerate(panel.rows):
        # A row with changed directions, such as SAR without its perturbation, is not the base of any other row.
        if not get_changed_directions(row.method, row.options):
            rows_by_method[row.method].append(index)
        base_method, _ = split_method_name(row.method)
        rows_by_directions[base_method, row.options.get("perturb"), row.options.get("descend")].append(index)
    baseline_indices = find_rows_by_name(panel, baseline) if baseline else []

    pairs: dict[RowPair, ComparisonKind] = {}

    def add_pairs(row_index: int, candidate_indices: Sequence[int], kind: ComparisonKind) -> None:
        for reference_index in _find_nearest_rows(panel.rows, row_index, candidate_indices):
            if RowPair(row_index=reference_index, reference_index=row_index) not in pairs:
                pairs.setdefault(RowPair(row_index=row_index, reference_index=reference_index), kind)

    for index, row in enumerate(panel.rows):
        base_method, update = split_method_name(row.method)
        if update:
            add_pairs(index, rows_by_method[base_method], "base")
        for control in CONTROLS.get(row.options.get("descend", ""), ()):
            add_pairs(index, rows_by_directions[base_method, row.options.get("perturb"), control], "control")
        if index not in baseline_indices:
            add_pairs(index, baseline_indices, "baseline")
    return pairs


def _find_nearest_rows(rows: Sequence[PanelRow], row_index: int, candidate_indices: Sequence[int]) -> list[int]:
    """Return the candidates that differ from a row in the fewest of the options that both have.

    An exact match is not required, because separately tuned methods need not agree in any option.
    """
    options = {key: value for key, value in rows[row_index].options.items() if key not in PHASE_OPTIONS}
    distances = {
        index: sum(rows[index].options.get(key, value) != value for key, value in options.items())
        for index in candidate_indices
        if index != row_index
    }
    min_distance = min(distances.values(), default=0)
    return [index for index, distance in distances.items() if distance == min_distance]
