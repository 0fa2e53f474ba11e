"""The files of finished trials.

The extras of a trial are its optional outputs: the outcomes on clean data, and the saved model.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import batched, chain
from typing import Any

import pyarrow as pa

from .measures import compute_percent_correct
from .outcomes import Outcomes, serialize_outcomes
from .plans import PlanStore
from .saved_models import RESTORES_MODEL_KEY, DamagedModelError, read_model_metadata
from .schema import COSINES_SCHEMA, CURVES_SCHEMA, TRIALS_SCHEMA, Record

# An empty table with the current schema, whose name sorts before every trial id. pandas takes the columns of a
# directory from its first file, which could otherwise have an older schema.
SCHEMA_FILE_PATH = "trials/0-columns.parquet"
_TRIAL_ID_LENGTH = 24
_PARQUET_MAGIC = b"PAR1"
# The number of trials that a thread reads in one task.
_CHUNK_SIZE = 64
_LOCAL_THREAD_COUNT = 2
_REMOTE_THREAD_COUNT = 16
# For fewer trials than this, opening each file is faster than listing the directory first.
_MIN_TRIALS_FOR_LISTING = 64


def get_model_path(trial_id: str) -> str:
    return f"models/{trial_id}.safetensors"


def _get_trial_path(trial_id: str) -> str:
    return f"trials/{trial_id}.parquet"


def _get_curve_path(trial_id: str) -> str:
    return f"curves/{trial_id}.parquet"


def _get_cosines_path(trial_id: str) -> str:
    return f"cosines/{trial_id}.parquet"


def _get_outcomes_path(trial_id: str, clean_id: str | None = None) -> str:
    return f"clean/{trial_id}-{clean_id}.parquet" if clean_id else f"predictions/{trial_id}.parquet"


def get_clean_columns(record: Record) -> dict[str, Any]:
    """Return the columns `clean_accuracy` and `clean_id` of `record`, or no columns if it has no clean outcomes."""
    if record.clean_outcomes is None:
        return {}
    return {"clean_accuracy": compute_percent_correct(Outcomes(record.clean_outcomes)), "clean_id": record.clean_id}


class RecordStore(PlanStore):
    """The part of the store that holds finished trials. A trial is finished once it has a valid file in trials/."""

    def _list_ids(self, directory: str, extension: str) -> set[str]:
        """List the trial ids that have a file in `directory`. Files with other names are the user's and are ignored."""
        pattern = re.compile(rf"[0-9a-f]{{{_TRIAL_ID_LENGTH}}}\.{extension}")
        return {name[:_TRIAL_ID_LENGTH] for name in self.list_file_names(directory) if pattern.fullmatch(name)}

    def _map_chunks[T](self, function: Callable[[Sequence[str]], T], trial_ids: Collection[str]) -> list[T]:
        """Apply `function` to chunks of the sorted `trial_ids`, in threads if there are several chunks."""
        chunks = list(batched(sorted(trial_ids), _CHUNK_SIZE, strict=False))
        if len(chunks) <= 1:
            return [function(chunk) for chunk in chunks]
        with ThreadPoolExecutor(_LOCAL_THREAD_COUNT if self.local_path else _REMOTE_THREAD_COUNT) as pool:
            return list(pool.map(function, chunks))

    def list_trial_ids(self) -> set[str]:
        """List the trials that have a file in trials/, even if that file is damaged."""
        return self._list_ids("trials", "parquet")

    def filter_finished_ids(self, trial_ids: Collection[str], verify_contents: bool = False) -> set[str]:
        """Return the `trial_ids` whose file in trials/ is complete and belongs to that trial.

        Args:
            trial_ids: The trials to check.
            verify_contents: Whether to also decode that file and the trial's curve, outcomes and cosines.
        """
        is_finished = self._has_readable_files if verify_contents else self._has_complete_trial_file
        if len(trial_ids) >= _MIN_TRIALS_FOR_LISTING:
            trial_ids = self.list_trial_ids().intersection(trial_ids)
        chunks = self._map_chunks(lambda chunk: list(filter(is_finished, chunk)), trial_ids)
        return set(chain.from_iterable(chunks))

    def _has_complete_trial_file(self, trial_id: str) -> bool:
        path = _get_trial_path(trial_id)
        content = self.read(path)
        if content is None:
            return False
        if not content.endswith(_PARQUET_MAGIC):
            self._log_damaged_file(path, "it has no Parquet footer")
            return False
        # Compression nearly always leaves the id verbatim in the file, so decoding is rarely needed.
        return trial_id.encode() in content or self._read_trial(trial_id) is not None

    def _has_readable_files(self, trial_id: str) -> bool:
        table = self._read_trial(trial_id)
        if table is None:
            return False
        required_paths = [_get_curve_path(trial_id)]
        # Releases that did not write the column `ece` did not store outcomes either.
        if "ece" in table.column_names:
            required_paths.append(_get_outcomes_path(trial_id))
        if not all(self._is_required_file_readable(trial_id, path) for path in required_paths):
            return False
        study = json.loads(table["study"][0].as_py() or "{}")
        cosines_path = _get_cosines_path(trial_id)
        has_cosines = study.get("cosines") and self.exists(cosines_path)
        return not has_cosines or self._is_required_file_readable(trial_id, cosines_path)

    def _is_required_file_readable(self, trial_id: str, path: str) -> bool:
        is_readable = self.read_table(path) is not None
        if not is_readable:
            self._log_damaged_file(_get_trial_path(trial_id), f"{path} is missing or damaged")
        return is_readable

    def _read_trial(self, trial_id: str, columns: Sequence[str] | None = None) -> pa.Table | None:
        """Return the rows of a trial, or None if its file is missing, damaged or has the rows of another trial."""
        path = _get_trial_path(trial_id)
        table = self.read_table(path, columns)
        if table is None:
            return None
        has_id = len(table) > 0 and "trial_id" in table.column_names
        stored_id = table["trial_id"][0].as_py() if has_id else None
        if stored_id != trial_id:
            self._log_damaged_file(path, f"expected trial_id {trial_id}, got {stored_id}")
            return None
        return table

    def read_trials(self, trial_ids: Collection[str], columns: Sequence[str] | None = None) -> pa.Table:
        """Return the rows of the finished trials among `trial_ids`, sorted by id.

        Args:
            trial_ids: The trials to read.
            columns: The columns to read, which must include `trial_id`. The default is all columns.
        """
        empty_table = TRIALS_SCHEMA.empty_table().select(columns or TRIALS_SCHEMA.names)

        def concatenate_tables(tables: Iterable[pa.Table]) -> pa.Table:
            # Columns that an older release did not write are filled with nulls.
            return pa.concat_tables([empty_table, *tables], promote_options="default")

        def read_chunk(chunk: Sequence[str]) -> pa.Table:
            tables = [self._read_trial(trial_id, columns) for trial_id in chunk]
            # Thousands of one-row Arrow chunks take far more memory than their rows, so they are combined early.
            return concatenate_tables(table for table in tables if table is not None).combine_chunks()

        return concatenate_tables(self._map_chunks(read_chunk, trial_ids))

    def read_curve(self, trial_id: str) -> pa.Table | None:
        """Return the accuracy curve of a trial, or None if it is missing or damaged."""
        return self.read_table(_get_curve_path(trial_id))

    def read_outcomes(
        self, trial_id: str, columns: Sequence[str] | None = None, clean_id: str | None = None
    ) -> pa.Table | None:
        """Return the per-image outcomes of a trial, or None if they are missing or damaged.

        Args:
            trial_id: The trial to read.
            columns: The columns to read. The default is all columns.
            clean_id: The fingerprint of the clean data whose outcomes to read, or None for those of the test stream.
        """
        return self.read_table(_get_outcomes_path(trial_id, clean_id), columns)

    def write_record(self, record: Record, selection: str | None = None) -> None:
        """Store a finished trial, with `selection` as the value of that column in each of its rows."""
        trial_id = record.trial_id
        self.write_table(_get_curve_path(trial_id), pa.Table.from_pylist(record.curve, CURVES_SCHEMA))
        if record.cosines:
            self.write_table(_get_cosines_path(trial_id), pa.Table.from_pylist(record.cosines, COSINES_SCHEMA))
        if record.outcomes is not None:
            self.write(_get_outcomes_path(trial_id), serialize_outcomes(record.outcomes))
        self._write_extras(record)
        # The file in trials/ is written last, because it marks the trial as finished.
        self._write_rows(trial_id, record.rows, {"selection": selection} | get_clean_columns(record))

    def _write_rows(self, trial_id: str, rows: Sequence[dict[str, Any]], overrides: dict[str, Any]) -> None:
        table = pa.Table.from_pylist([row | overrides for row in rows], TRIALS_SCHEMA)
        self.write_table(_get_trial_path(trial_id), table)

    def write_plan(self, rows: Iterable[Mapping[str, Any]], study: Mapping[str, Any], key: str) -> None:
        """Store a plan as `PlanStore.write_plan` does, after migrating a store that an older release wrote."""
        is_older_store = self._migrate_latest_plan()
        if is_older_store:
            self.write_table(SCHEMA_FILE_PATH, TRIALS_SCHEMA.empty_table())
        super().write_plan(rows, study, key)

    def archive_superseded(self, trial_id: str) -> None:
        """Move the files of a trial to superseded/, so that its next run does not inherit the extras of this one."""
        paths = [
            _get_trial_path(trial_id),
            _get_outcomes_path(trial_id),
            _get_curve_path(trial_id),
            _get_cosines_path(trial_id),
            get_model_path(trial_id),
        ]
        paths += [f"clean/{name}" for name in self.list_file_names("clean") if name.startswith(trial_id)]
        timestamp = f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S}"
        for path in paths:
            if (content := self.read(path)) is not None:
                self.write(f"superseded/{timestamp}/{path}", content)
                self.delete(path)

    # Extras

    def _write_extras(self, record: Record) -> None:
        if record.clean_outcomes is not None:
            self.write(_get_outcomes_path(record.trial_id, record.clean_id), serialize_outcomes(record.clean_outcomes))
        if record.weights is not None:
            self.write(get_model_path(record.trial_id), record.weights)

    def add_extras(self, record: Record) -> bool:
        """Add the extras of `record` to its stored trial.

        Returns:
            False, without writing anything, if the trial is not stored or has other predictions than `record`.
        """
        stored_rows = self.read_trials([record.trial_id]).to_pylist()
        if not stored_rows:
            return False
        if record.rows and record.rows[0]["predictions_hash"] != stored_rows[0]["predictions_hash"]:
            return False
        if clean_columns := get_clean_columns(record):
            # The rows are written first, because the files of the extras mark the update as complete.
            self._write_rows(record.trial_id, stored_rows, clean_columns)
        self._write_extras(record)
        return True

    def has_clean_outcomes(self, trial_id: str, clean_id: str) -> bool:
        return self.read_outcomes(trial_id, clean_id=clean_id) is not None

    def has_model(self, trial_id: str) -> bool:
        return self._read_model_metadata(trial_id) is not None

    def read_restorable_weights(self, trial_id: str) -> bytes | None:
        """Return the saved weights of a trial if loading them gives the adapted model, and otherwise None."""
        metadata = self._read_model_metadata(trial_id)
        if metadata is None or metadata.get(RESTORES_MODEL_KEY) != "True":
            return None
        return self.read(get_model_path(trial_id))

    def _read_model_metadata(self, trial_id: str) -> dict[str, Any] | None:
        """Return the metadata of a trial's saved model, or None if it is missing, damaged or of another trial."""
        path = get_model_path(trial_id)
        try:
            with self._open_file(path) as file:
                metadata = read_model_metadata(file)
        except FileNotFoundError:
            return None
        except DamagedModelError as error:
            self._log_damaged_file(path, str(error))
            return None
        if metadata.get("trial_id") != trial_id:
            self._log_damaged_file(path, f"expected trial_id {trial_id}, got {metadata.get('trial_id')}")
            return None
        return metadata

    def list_ids_missing_extras(self, planned_trials: pa.Table) -> set[str]:
        """List the trials of a plan that have no file for an extra that the plan requests."""
        columns = (planned_trials[name].to_pylist() for name in ("trial_id", "clean_id", "save_model"))
        trial_ids_by_path: dict[str, str] = {}
        for trial_id, clean_id, save_model in zip(*columns, strict=True):
            if clean_id:
                trial_ids_by_path[_get_outcomes_path(trial_id, clean_id)] = trial_id
            if save_model:
                trial_ids_by_path[get_model_path(trial_id)] = trial_id
        if not trial_ids_by_path:
            return set()
        stored_paths = {
            f"{directory}/{name}" for directory in ("clean", "models") for name in self.list_file_names(directory)
        }
        return {trial_id for path, trial_id in trial_ids_by_path.items() if path not in stored_paths}
