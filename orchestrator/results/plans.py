"""The stored plans of an output directory. A plan lists the trials of one study."""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import pyarrow as pa

from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError

from .schema import FORMAT_VERSION, PLAN_SCHEMA
from .storage import FileStorage, serialize_table

# Each of these files is a copy of the latest one of its kind in plans/.
LATEST_PLAN_PATH = "plan.parquet"
LATEST_CANDIDATES_PATH = "search.parquet"
LATEST_WINNERS_PATH = "winners.yaml"


class SearchMetadata(TypedDict):
    """The configuration of the search that selected a plan's options."""

    algorithm: str
    budget: int
    seeds: list[int]
    corruptions: list[str]
    # The score that candidates were ranked by. A plan without this key used accuracy.
    by: NotRequired[str]


class StudyMetadata(TypedDict):
    """The JSON object that a plan stores about its study."""

    name: str
    baseline: str | None
    paper: str | None
    # How the options were selected, such as "held-out" or "oracle".
    selection: str | None
    search: NotRequired[SearchMetadata]
    # The class names of each dataset, or None for a dataset without names.
    class_names: NotRequired[dict[str, list[str] | None]]
    # Warnings that apply to all of the plan's results.
    warnings: NotRequired[list[str]]


@dataclass(frozen=True, kw_only=True)
class StoredPlan:
    """A plan that was read from the store.

    Attributes:
        key: The eight hexadecimal digits that identify the plan.
        trials: The planned trials, with every column of `PLAN_SCHEMA`.
        study: The metadata of the study.
        written_at: The Unix time at which the plan was written, or 0 in format 1.
        format_version: The format of the file.
        has_older_schema: Whether a release with fewer columns wrote the file.
    """

    key: str
    trials: pa.Table
    study: StudyMetadata
    written_at: float
    format_version: int
    has_older_schema: bool


class PlanStore(FileStorage):
    """The part of the store that holds plans and search results."""

    def validate_format(self) -> None:
        """Raise a `StudyError` if the latest plan has a newer format than this release can read."""
        self._read_plan_file(LATEST_PLAN_PATH)

    def list_plans(self) -> list[StoredPlan]:
        """Return every readable plan, starting with the latest."""
        paths = [
            f"plans/{name}" for name in self.list_file_names("plans") if re.fullmatch(r"[0-9a-f]{8}\.parquet", name)
        ]
        plans = {plan.key: plan for path in [*paths, LATEST_PLAN_PATH] if (plan := self._read_plan_file(path))}
        return sorted(plans.values(), key=lambda plan: plan.written_at, reverse=True)

    def read_plan(self, key: str | None = None) -> StoredPlan:
        """Return the plan with this `key`, or the latest readable plan if `key` is None.

        Raises:
            StudyError: If the store has no readable plan, no plan has this `key`, or the format is too new.
        """
        if key is None and (latest_plan := self._read_plan_file(LATEST_PLAN_PATH)):
            return latest_plan
        plans = {plan.key: plan for plan in self.list_plans()}
        if not plans and self.list_file_names("trials"):
            raise StudyError(f"{self} has trials but no readable plan. Run its study again, which will reuse them.")
        if not plans:
            raise StudyError(f"{self} holds no results. Expected the --out directory of `paretotta run`.")
        return plans[resolve_name(key, plans, "plan")] if key else next(iter(plans.values()))

    def _read_plan_file(self, path: str) -> StoredPlan | None:
        """Return the plan at `path`, or None if the file is missing, damaged or not a plan."""
        table = self.read_table(path)
        if table is None:
            return None
        metadata = table.schema.metadata or {}
        format_version = int(metadata.get(b"format_version", 0))
        if format_version > FORMAT_VERSION:
            raise StudyError(
                f"{self} was written by a newer paretotta: its format_version is {format_version}, and this release "
                f"reads up to {FORMAT_VERSION}. Upgrade to open it."
            )
        if b"study" not in metadata:
            self._log_damaged_file(path, "its metadata has no study")
            return None
        return StoredPlan(
            key=_get_plan_key(table),
            # Columns that an older release did not write are filled with nulls.
            trials=pa.concat_tables([PLAN_SCHEMA.empty_table(), table], promote_options="default"),
            study=json.loads(metadata[b"study"]),
            written_at=float(metadata.get(b"written", 0)),
            format_version=int(metadata[b"format_version"]),
            has_older_schema=table.column_names != PLAN_SCHEMA.names,
        )

    def _migrate_latest_plan(self) -> bool:
        """Copy a plan of format 1 to plans/, because that format stored only the latest plan.

        Returns:
            Whether an older release wrote the latest plan.
        """
        plan = self._read_plan_file(LATEST_PLAN_PATH)
        if plan is None:
            return False
        if plan.format_version == FORMAT_VERSION:
            return plan.has_older_schema
        destinations = {}
        if plan.study.get("search"):
            for path in (LATEST_CANDIDATES_PATH, LATEST_WINNERS_PATH):
                destinations[path] = _get_plan_path(plan.key, path)
        destinations[LATEST_PLAN_PATH] = _get_plan_path(plan.key)
        for path, destination in destinations.items():
            if (content := self.read(path)) is not None:
                self.write(destination, content)
        return True

    def write_plan(self, rows: Iterable[Mapping[str, Any]], study: Mapping[str, Any], key: str) -> None:
        """Store a plan and make it the latest.

        Args:
            rows: One mapping for each planned trial. A column of `PLAN_SCHEMA` that a row omits is null.
            study: The keys of `StudyMetadata`.
            key: The eight hexadecimal digits that identify the plan.
        """
        columns: dict[str, list[Any]] = {name: [] for name in PLAN_SCHEMA.names}
        for row in rows:
            for name, column in columns.items():
                column.append(row.get(name))
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "study": json.dumps(study),
            "key": key,
            "written": str(time.time()),
        }
        content = serialize_table(pa.table(columns, PLAN_SCHEMA.with_metadata(metadata)))
        self.write(_get_plan_path(key), content)
        self.write(LATEST_PLAN_PATH, content)

    def write_search(self, key: str, candidates: pa.Table, winners: bytes) -> None:
        """Store the search results of the plan `key`: its `candidates`, and its `winners` as a YAML study."""
        for path, content in ((LATEST_CANDIDATES_PATH, serialize_table(candidates)), (LATEST_WINNERS_PATH, winners)):
            self.write(_get_plan_path(key, path), content)
            self.write(path, content)

    def read_candidates(self, plan: StoredPlan) -> pa.Table | None:
        """Return the search candidates of `plan`, or None if they are missing or damaged."""
        candidates = self.read_table(_get_plan_path(plan.key, LATEST_CANDIDATES_PATH))
        if candidates is None and plan.format_version == 1:
            # Format 1 stored only the latest search.
            return self.read_table(LATEST_CANDIDATES_PATH)
        return candidates


def _get_plan_path(key: str, suffix: str = "parquet") -> str:
    return f"plans/{key}.{suffix}"


def _get_plan_key(table: pa.Table) -> str:
    """Return the stored key of a plan, or derive one from its content if an older release stored none."""
    metadata = table.schema.metadata
    if b"key" in metadata:
        return str(metadata[b"key"].decode())
    trial_ids = "".join(table["trial_id"].to_pylist())
    return hashlib.sha256(metadata[b"study"] + trial_ids.encode()).hexdigest()[:8]
