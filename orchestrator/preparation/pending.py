"""Selection of the trials that still have to run, given the contents of a store."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.results.store import Store
from paretotta.orchestrator.trial.prepared import PreparedTrial


def deduplicate_trials(trials: Iterable[PreparedTrial]) -> dict[str, PreparedTrial]:
    """Return the distinct trials by id. A trial that several cases request gets the extra outputs of all of them.

    Raises:
        StudyError: Two cases request different `clean_data` for one trial.
    """
    trials_by_id: dict[str, PreparedTrial] = {}
    for trial in trials:
        previous = trials_by_id.get(trial.id)
        trials_by_id[trial.id] = trial if previous is None else _merge_extra_outputs(previous, trial)
    return trials_by_id


def _merge_extra_outputs(first: PreparedTrial, second: PreparedTrial) -> PreparedTrial:
    if first.clean_id and second.clean_id and first.clean_id != second.clean_id:
        raise StudyError(
            f"clean_data: two cases give the same {first.method.name} trial different clean images "
            f"({first.extra_outputs.clean_data} and {second.extra_outputs.clean_data}). Keep one, and run the other "
            "as a second study into the same output."
        )
    trial = first if first.clean_id else second
    save_model = first.extra_outputs.save_model or second.extra_outputs.save_model
    return replace(trial, extra_outputs=replace(trial.extra_outputs, save_model=save_model))


def list_pending_trials(
    trials: Iterable[PreparedTrial], store: Store, stored_ids: Collection[str]
) -> list[PreparedTrial]:
    """Return the trials that are not in `stored_ids`, and the stored trials that lack an extra output.

    A stored trial is returned with a request for only the outputs that `store` lacks.
    """
    pending_trials = []
    for trial in trials:
        if trial.id not in stored_ids:
            pending_trials.append(trial)
            continue
        missing_clean_id = None
        if trial.clean_id and not store.has_clean_outcomes(trial.id, trial.clean_id):
            missing_clean_id = trial.clean_id
        is_model_missing = trial.extra_outputs.save_model and not store.has_model(trial.id)
        if missing_clean_id or is_model_missing:
            extras = replace(trial.extra_outputs, save_model=is_model_missing)
            pending_trials.append(replace(trial, clean_id=missing_clean_id, extra_outputs=extras))
    return pending_trials
