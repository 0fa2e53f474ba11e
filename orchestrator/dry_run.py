"""The summary of a dry run: how many of a study's trials are stored, and why earlier trials would run again."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from paretotta.methods.registry.catalog import OPTIONS

from .planning import Plan
from .results.schema import SETTING_COLUMNS
from .results.store import Store
from .study.error_messages import wrap_study_errors
from .sweep import create_plan_row

type PlanRow = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class DryRunSummary:
    """What running a study into an output would do.

    Attributes:
        stored_count: The number of trials that are complete in the output.
        pending_count: The number of trials that would run.
        rerun_reasons: For each reason, the number of the latter that have an earlier result in the output.
    """

    stored_count: int
    pending_count: int
    rerun_reasons: Counter[str]


def summarize_dry_run(plan: Plan, store: Store, is_cluster: bool) -> DryRunSummary:
    """Compare `plan` with `store`. Models and data are loaded only if the store has trials."""
    listed_ids = store.list_trial_ids()
    if not listed_ids:
        return DryRunSummary(stored_count=0, pending_count=len(plan.distinct_trials), rerun_reasons=Counter())

    from .preparation.hardware_selection import select_hardware
    from .preparation.pending import deduplicate_trials, list_pending_trials
    from .preparation.preparer import TrialPreparer

    preparer = TrialPreparer(select_hardware(plan.study, is_cluster))
    with wrap_study_errors(plan.source):
        trials_by_id = deduplicate_trials(map(preparer.prepare, plan.trials))
    stored_ids = store.filter_finished_ids(trials_by_id, verify_contents=True)
    earlier_rows = _index_stored_rows(store, listed_ids)
    pending_trials = list_pending_trials(trials_by_id.values(), store, stored_ids)

    rerun_reasons: Counter[str] = Counter()
    for trial in pending_trials:
        if trial.id in stored_ids:
            reason = "they lack their clean accuracy or saved model"
            if trial.keeps_source_model or store.read_restorable_weights(trial.id):
                reason += " (without their streams)"
            rerun_reasons[reason] += 1
        elif trial.id in listed_ids:
            rerun_reasons["their files are damaged"] += 1
        else:
            row = create_plan_row(trial, "test")
            if earlier_row := earlier_rows.get(_get_display_key(row)):
                rerun_reasons[_explain_id_change(row, earlier_row)] += 1
    stored_count = len(trials_by_id) - len(pending_trials)
    return DryRunSummary(stored_count=stored_count, pending_count=len(pending_trials), rerun_reasons=rerun_reasons)


def _index_stored_rows(store: Store, listed_ids: set[str]) -> dict[str, PlanRow]:
    """Return the plan rows of the stored trials by display key. A later plan overrides an earlier one."""
    rows = (row for plan in reversed(store.list_plans()) for row in plan.trials.to_pylist())
    return {_get_display_key(row): row for row in rows if row["trial_id"] in listed_ids}


def _get_display_key(row: PlanRow) -> str:
    """Return a key that is equal for two trials which a report would show under the same names."""
    # An earlier release did not store options that it lacked, and its behavior equals their defaults.
    options = {
        name: value
        for name, value in json.loads(row["options"]).items()
        if name not in OPTIONS or value != OPTIONS[name].default
    }
    columns = [row[name] for name in (*SETTING_COLUMNS, "method", "corruptions", "seed")]
    return json.dumps([columns, options], sort_keys=True)


def _explain_id_change(row: PlanRow, earlier_row: PlanRow) -> str:
    if not earlier_row.get("identity"):
        return "they were stored in format 1, whose ids may hide a change"
    identity = json.loads(row["identity"])
    earlier_identity = json.loads(earlier_row["identity"])
    changed_components = [name for name in identity if identity[name] != earlier_identity.get(name)]
    # Besides the seed, `cosines` is the only input of an id that is not a component of the identity.
    return f"this changed: {'; '.join(changed_components or ['cosines'])}"
