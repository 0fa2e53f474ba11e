"""Joins the cells of several studies into one DataFrame."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from paretotta.orchestrator.results.schema import SETTING_COLUMNS

from .stored_studies import StoredStudy

logger = logging.getLogger(__name__)

# Cells that agree in these columns belong to the same row of a panel.
ROW_KEY_COLUMNS = ["variant_id", "method", "label", "selection"]

# The fingerprints of one dataset or model, by the values of the columns that they depend on.
type _Fingerprints = dict[Any, str]


def join_cells(studies: Sequence[StoredStudy]) -> pd.DataFrame:
    """Concatenate the cells of `studies`, and add each cell's `study_index`.

    If several studies have a result for one cell, the first study's is kept.
    """
    frames = [study.create_cells().assign(study_index=index) for index, study in enumerate(studies)]
    if len(frames) == 1:
        return frames[0]
    # A dataset's fingerprint covers the whole stream, and a model's covers the size of its images.
    _rename_conflicts(frames, "dataset", "data_id", ["protocol", "severity", "stream", "corruption"])
    _rename_conflicts(frames, "model", "model_id", ["dataset"])
    return _sort_settings(_drop_duplicate_cells(pd.concat(frames, ignore_index=True)))


def _rename_conflicts(
    frames: Sequence[pd.DataFrame], name_column: str, fingerprint_column: str, scope_columns: list[str]
) -> None:
    """Rename, in place, a name that an earlier frame uses for other weights or images, to `name #2` and so on.

    Args:
        frames: The cells of each study.
        name_column: The column whose values are renamed.
        fingerprint_column: The column that identifies what a name refers to.
        scope_columns: Fingerprints are compared only between cells that agree in these columns.
    """
    versions_by_name: dict[str, list[_Fingerprints]] = {}
    for frame in frames:
        new_names = {}
        for name, cells in frame.dropna(subset=fingerprint_column).groupby(name_column, sort=False):
            fingerprints = cells.groupby(scope_columns)[fingerprint_column].first().to_dict()
            version_index = _register_version(versions_by_name.setdefault(name, []), fingerprints)
            if version_index > 0:
                new_names[name] = f"{name} #{version_index + 1}"
                logger.info(
                    "Showing %s %r as %r, because an earlier study has another %s for it.",
                    name_column,
                    name,
                    new_names[name],
                    fingerprint_column,
                )
        frame[name_column] = frame[name_column].replace(new_names)


def _register_version(versions: list[_Fingerprints], fingerprints: _Fingerprints) -> int:
    """Merge `fingerprints` into the first of `versions` that they do not contradict, or append them.

    Returns:
        The index of that version.
    """
    for index, version in enumerate(versions):
        if all(version.get(scope, fingerprint) == fingerprint for scope, fingerprint in fingerprints.items()):
            version.update(fingerprints)
            return index
    versions.append(dict(fingerprints))
    return len(versions) - 1


def _drop_duplicate_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Keep the first record of each cell, preferring one that has a result."""
    key_columns = [*SETTING_COLUMNS, *ROW_KEY_COLUMNS, "corruption", "seed"]
    finished_first = cells.iloc[cells["accuracy"].isna().argsort(kind="stable")]
    return finished_first.drop_duplicates(key_columns).sort_index()


def _sort_settings(cells: pd.DataFrame) -> pd.DataFrame:
    """Sort otherwise equal settings by severity and batch size, whichever study they come from."""
    other_columns = [column for column in SETTING_COLUMNS if column not in ("severity", "batch_size")]
    group_indices = cells.groupby(other_columns, sort=False).ngroup()
    return cells.iloc[np.lexsort((cells["batch_size"], cells["severity"], group_indices))]
