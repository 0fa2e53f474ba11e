"""The execution state of each trial of a plan."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from .plans import StoredPlan
from .store import Store, StoredFailure

_MAX_SUMMARY_LENGTH = 400


@dataclass(frozen=True, kw_only=True)
class Status:
    """The trial ids of a plan, partitioned into `done`, `running`, `failed` and `missing`.

    Attributes:
        done: The trials that are stored with every extra that the plan requests.
        running: The trials that a live driver is running.
        failed: The last failure of each failed trial.
        missing: All other trials of the plan.
        resumable: The missing trials that have a checkpoint.
        damaged: The missing trials whose file in trials/ cannot be used.
        missing_extras: The missing trials that are stored, but without an extra that the plan requests.
        stale_count: The number of stored trials that are not in the plan.
    """

    done: set[str]
    running: set[str]
    failed: dict[str, StoredFailure]
    missing: set[str]
    resumable: set[str]
    damaged: set[str]
    missing_extras: set[str]
    stale_count: int

    @classmethod
    def from_store(cls, store: Store, plan: StoredPlan, finished_ids: Collection[str] | None = None) -> Status:
        """Read the status of `plan` from `store`.

        Args:
            store: The store that holds the plan.
            plan: The plan whose trials to classify.
            finished_ids: The plan's finished trials, if the caller has just read them. This avoids a second read.
        """
        planned_ids = set(plan.trials["trial_id"].to_pylist())
        stored_ids = store.list_trial_ids()
        finished_ids = set(store.filter_finished_ids(planned_ids) if finished_ids is None else finished_ids)
        done = finished_ids - store.list_ids_missing_extras(plan.trials)
        running = (planned_ids - done) & store.list_running_ids()
        failed = store.read_failures(planned_ids - done - running)
        missing = planned_ids - done - running - failed.keys()
        missing_extras = missing & finished_ids
        damaged = (missing & stored_ids) - missing_extras
        resumable = (missing & store.list_checkpointed_ids()) - damaged - missing_extras
        return cls(
            done=done,
            running=running,
            failed=failed,
            missing=missing,
            resumable=resumable,
            damaged=damaged,
            missing_extras=missing_extras,
            stale_count=len(stored_ids - planned_ids),
        )

    @classmethod
    def merge(cls, statuses: Sequence[Status]) -> Status:
        """Combine the statuses of several plans. A trial that is done in any of them is done."""
        if len(statuses) == 1:
            return statuses[0]
        done = {trial_id for status in statuses for trial_id in status.done}
        failed = {
            trial_id: failure
            for status in statuses
            for trial_id, failure in status.failed.items()
            if trial_id not in done
        }

        def merge_unfinished(id_sets: Iterable[set[str]]) -> set[str]:
            return set[str]().union(*id_sets) - done - failed.keys()

        return cls(
            done=done,
            running=merge_unfinished(status.running for status in statuses),
            failed=failed,
            missing=merge_unfinished(status.missing for status in statuses),
            resumable=merge_unfinished(status.resumable for status in statuses),
            damaged=merge_unfinished(status.damaged for status in statuses),
            missing_extras=merge_unfinished(status.missing_extras for status in statuses),
            stale_count=0,
        )

    def __str__(self) -> str:
        text = (
            f"{len(self.done):,} done, {len(self.running):,} running, "
            f"{len(self.failed):,} failed, {len(self.missing):,} missing"
        )
        if self.stale_count:
            text += f"; {self.stale_count:,} stored trials are not in the plan and are left out"
        return text

    def group_by_reason(self) -> dict[str, list[str]]:
        """Group the sorted ids of the unfinished trials by a description of why they are unfinished."""
        ids_by_reason = {
            "running": sorted(self.running),
            "missing: interrupted, and will resume from a checkpoint": sorted(self.resumable),
            "missing: the file in trials/ is damaged, and the trial will run again": sorted(self.damaged),
            "missing: stored, but without its clean accuracy or its saved model": sorted(self.missing_extras),
            "missing: not run yet": sorted(self.missing - self.resumable - self.damaged - self.missing_extras),
        }
        for trial_id, failure in sorted(self.failed.items()):
            ids_by_reason.setdefault(f"failed: {failure.summary[:_MAX_SUMMARY_LENGTH]}", []).append(trial_id)
        return {reason: trial_ids for reason, trial_ids in ids_by_reason.items() if trial_ids}
