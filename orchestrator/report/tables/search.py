"""The table of a search's winners."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd

from paretotta.orchestrator.report.analysis.searches import SearchRecord
from paretotta.orchestrator.results.labels import format_options

from .table import Cell, Table, create_number_cell, create_text_cell


def create_search_table(search: SearchRecord, setting_title: str) -> Table:
    """Create a table with a row for each winner. A label-free search is also compared with selection by accuracy."""
    score_name = search.config.get("by", "accuracy")
    is_label_free = score_name != "accuracy"
    rows = []
    for _, candidates in search.candidates.groupby("contest"):
        for _, winner in candidates[candidates["winner"]].iterrows():
            cells = _create_winner_cells(winner, candidates)
            if is_label_free:
                cells += _create_oracle_cells(winner, candidates)
            rows.append(cells)
    header = ["Method", "Selected", "Its score", "Median score", "Candidates", "Pruned"]
    notes = [_describe_search(search.config, score_name)]
    if is_label_free:
        header += ["Lost to the oracle", "The oracle's choice"]
        notes.append("The oracle takes the most accurate candidate on the same streams. The loss is in points.")
    return Table(heading="Search", setting=setting_title, header=header, rows=rows, notes=notes)


def _create_winner_cells(winner: pd.Series, candidates: pd.DataFrame) -> list[Cell]:
    return [
        create_text_cell(winner["short_label"]),
        _create_options_cell(winner),
        create_number_cell(winner["score"], ".2f"),
        create_number_cell(candidates["score"].median(), ".2f"),
        Cell(text=str(len(candidates))),
        Cell(text=str(candidates["pruned"].sum())),
    ]


def _create_oracle_cells(winner: pd.Series, candidates: pd.DataFrame) -> list[Cell]:
    oracle = candidates.loc[candidates.loc[~candidates["pruned"], "accuracy"].idxmax()]
    return [create_number_cell(oracle["accuracy"] - winner["accuracy"], ".2f"), _create_options_cell(oracle)]


def _create_options_cell(candidate: pd.Series) -> Cell:
    return create_text_cell(format_options(json.loads(candidate["values"])))


def _describe_search(config: Mapping[str, Any], score_name: str) -> str:
    texts = {key: ", ".join(map(str, value)) if isinstance(value, list) else value for key, value in config.items()}
    return (
        f"Search by {texts['algorithm']}, with a budget of {texts['budget']} candidates for each method. "
        f"A score is the mean {score_name} (%) over {texts['corruptions']} and seeds {texts['seeds']}. "
        "A winner's score is optimistic; the other tables test it afresh."
    )
