"""Reads the candidates of the searches that selected a panel's options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .panels import Panel
from .stored_studies import StoredStudy


@dataclass(frozen=True, kw_only=True)
class SearchRecord:
    """One study's search in one setting.

    Attributes:
        config: The search's `algorithm`, `budget`, `corruptions`, `seeds` and score (`by`), as the plan records them.
        candidates: The stored candidates. `method` and `short_label` are those of the row of each one's winner.
    """

    config: Mapping[str, Any]
    candidates: pd.DataFrame


def read_searches(studies: Sequence[StoredStudy], panel: Panel) -> list[SearchRecord]:
    """Read the search of each study that has a winner among the rows of `panel`."""
    searches = []
    for study_index, cells in panel.cells.groupby("study_index"):
        study = studies[study_index]
        config = study.plan.study.get("search")
        table = study.store.read_candidates(study.plan) if config else None
        if not config or table is None:
            continue
        candidates = _select_candidates(table.to_pandas(), panel, cells["row_index"].unique())
        if not candidates.empty:
            searches.append(SearchRecord(config=config, candidates=candidates))
    return searches


def _select_candidates(candidates: pd.DataFrame, panel: Panel, row_indices: Sequence[int]) -> pd.DataFrame:
    """Select the candidates of the panel's setting whose winner is one of the rows at `row_indices`."""
    has_setting = (candidates[list(panel.setting)] == pd.Series(panel.setting)).all(axis=1)
    candidates = candidates[has_setting]
    label_by_variant = {panel.rows[index].variant_id: panel.rows[index].short_label for index in row_indices}
    candidates = candidates.assign(short_label=candidates["winner_variant_id"].map(label_by_variant))
    candidates = candidates.dropna(subset="short_label")
    # Two entries of a study can have the same winner, which is shown under the method of the first.
    method_by_label = {row.short_label: row.method for row in panel.rows}
    return candidates.assign(method=candidates["short_label"].map(method_by_label))
