"""One study in one store: its finished trials, its status and its cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.results.measures import compute_percent_correct
from paretotta.orchestrator.results.outcomes import Outcomes
from paretotta.orchestrator.results.plans import StoredPlan
from paretotta.orchestrator.results.status import Status
from paretotta.orchestrator.results.store import Store


@dataclass(frozen=True, kw_only=True)
class StoredStudy:
    """A stored plan, and the store that holds its trials."""

    store: Store
    plan: StoredPlan

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The finished trials of the plan, with one record for each trial and corruption."""
        trial_ids = self.store.list_trial_ids().intersection(self.plan.trials["trial_id"].to_pylist())
        trials = self.store.read_trials(trial_ids).to_pandas()
        self._update_clean_accuracies(trials)
        return trials

    @cached_property
    def status(self) -> Status:
        """The state of each planned trial."""
        return Status.from_store(self.store, self.plan, set(self.trials["trial_id"]))

    def create_cells(self) -> pd.DataFrame:
        """Create one record for each planned test trial and corruption, with NaN for missing results.

        Settings and labels come from the plan, because a stored trial may have been run under another name.
        """
        planned_trials = self.plan.trials.to_pandas()
        test_trials = planned_trials[planned_trials["phase"] == "test"]
        cells = test_trials.explode("corruptions").rename(columns={"corruptions": "corruption"})
        cells = cells.assign(selection=self.plan.study["selection"] or "").fillna({"label": ""})
        key_columns = ["trial_id", "corruption"]
        measurements = self.trials[[*key_columns, *self.trials.columns.difference(cells.columns)]]
        cells = cells.astype({"corruption": str}).merge(measurements, how="left", on=key_columns)
        return cells.assign(clean_accuracy=cells["clean_accuracy"].where(cells["clean_id"].notna()))

    def get_class_names(self, setting: Mapping[str, Any]) -> list[str]:
        """Return the name of each class of `setting`. A class that the dataset does not name gets its index."""
        names = self.plan.study.get("class_names", {}).get(setting["dataset"]) or []
        return [names[label] if label < len(names) else str(label) for label in range(setting["classes"])]

    def _update_clean_accuracies(self, trials: pd.DataFrame) -> None:
        """Set `clean_accuracy` and `clean_id` in `trials` to those of this plan's clean images.

        A trial's file holds its latest clean accuracy, which may be that of another study's images.
        """
        planned_trials = self.plan.trials.select(["trial_id", "clean_id"]).to_pandas()
        clean_id_by_trial = planned_trials.dropna().drop_duplicates("trial_id").set_index("trial_id")["clean_id"]
        planned_clean_ids = trials["trial_id"].map(clean_id_by_trial)
        is_outdated = planned_clean_ids.notna() & (planned_clean_ids != trials["clean_id"])
        for index in trials.index[is_outdated]:
            clean_id = planned_clean_ids[index]
            table = self.store.read_outcomes(trials.at[index, "trial_id"], ["label", "prediction"], clean_id)
            if table is None:
                trials.at[index, "clean_accuracy"] = float("nan")
                trials.at[index, "clean_id"] = None
            else:
                trials.at[index, "clean_accuracy"] = compute_percent_correct(Outcomes(table))
                trials.at[index, "clean_id"] = clean_id


def load_studies(stores: Sequence[Store], *, plan_key: str | None, all_plans: bool) -> list[StoredStudy]:
    """Load the latest study of each store, or the one with `plan_key`, or every study if `all_plans` is set.

    Raises:
        StudyError: If `stores` is empty, if one has no such plan, or if the arguments conflict.
    """
    if plan_key and (all_plans or len(stores) > 1):
        raise StudyError(
            f"--plan {plan_key} names one study of one output, so it cannot be combined with --all or several outputs."
        )
    if not stores:
        raise StudyError("out must name at least one output, got an empty list.")
    # This is also read with `all_plans`, because it raises the error for a store without a plan.
    studies = [StoredStudy(store=store, plan=store.read_plan(plan_key)) for store in stores]
    if all_plans:
        return [StoredStudy(store=store, plan=plan) for store in stores for plan in store.list_plans()]
    return studies
