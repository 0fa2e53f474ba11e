"""Runs the searches of all methods in common rounds, and then tests their winners."""

import json
from collections import defaultdict
from statistics import fmean
from typing import Any

import pyarrow as pa

from .results.outcomes import Outcomes
from .results.schema import CANDIDATES_SCHEMA
from .results.store import Store
from .search.design import summarize_selection
from .search.method_search import MethodSearch, SearchGenerator, TrialScore
from .search.scores import LABEL_FREE_SCORES
from .study.schema import Study
from .study.trials import ExtraOutputs, Trial
from .study.yaml_io import dump_yaml
from .sweep import Sweep


def run_searches(sweep: Sweep, searches: list[MethodSearch]) -> None:
    """Run `searches` and test their winners.

    It returns without winners after a round in which a trial failed, because selecting among the remaining candidates
    would bias the comparison.
    """
    selected_on = summarize_selection(searches)
    sweep.metadata["search"] = {
        "algorithm": searches[0].search.algorithm,
        "budget": searches[0].budget,
        "seeds": selected_on.seed,
        "corruptions": selected_on.corruption,
        "by": selected_on.by,
    }
    generators = [search.generate_trials() for search in searches]
    requests = {generator: next(generator, None) for generator in generators}
    while any(trials is not None for trials in requests.values()):
        prepared = {generator: sweep.prepare(trials) for generator, trials in requests.items() if trials is not None}
        round_trials = [trial for trials in prepared.values() for trial in trials]
        failed_ids = sweep.run(round_trials, "search")
        if failed_ids:
            return
        scores = _read_scores(sweep.store, {trial.id for trial in round_trials}, selected_on.by)
        requests = {
            generator: _send_scores(generator, [scores[trial.id] for trial in trials])
            for generator, trials in prepared.items()
        }

    winners_yaml = _dump_winners(sweep.study, searches, sweep.metadata["selection"])
    sweep.store.write_search(sweep.plan_key, _create_candidates_table(sweep, searches), winners_yaml)
    sweep.run(sweep.prepare([trial for search in searches for trial in search.create_test_trials()]))


def _send_scores(generator: SearchGenerator, scores: list[TrialScore]) -> list[Trial] | None:
    """Return the search's next trials, or None if it has finished."""
    try:
        return generator.send(scores)
    except StopIteration:
        return None


def _read_scores(store: Store, trial_ids: set[str], select_by: str) -> dict[str, TrialScore]:
    rows_by_id = defaultdict(list)
    for row in store.read_trials(trial_ids, ["trial_id", "corruption", "classes", "accuracy", "seconds"]).to_pylist():
        rows_by_id[row["trial_id"]].append(row)
    scores = {}
    for trial_id, rows in rows_by_id.items():
        accuracy = fmean(row["accuracy"] for row in rows)
        score = accuracy
        if select_by in LABEL_FREE_SCORES:
            # The label column is not read, so a label-free score cannot depend on it.
            table = store.read_outcomes(trial_id, ["corruption", "prediction", "confidence"])
            by_corruption = Outcomes.split_by_corruption(table, [row["corruption"] for row in rows])
            compute_score = LABEL_FREE_SCORES[select_by]
            score = fmean(compute_score(outcomes, rows[0]["classes"]) for outcomes in by_corruption.values())
        scores[trial_id] = TrialScore(trial_id=trial_id, accuracy=accuracy, seconds=rows[0]["seconds"], score=score)
    return scores


def _create_candidates_table(sweep: Sweep, searches: list[MethodSearch]) -> pa.Table:
    """Return the content of `search.parquet`, which has one row for each candidate."""
    rows = []
    for search_index, search in enumerate(searches):
        (test_trial,) = sweep.prepare(search.create_test_trials()[:1])
        winner = search.winner
        for candidate_index, candidate in enumerate(search.candidates):
            used_values = {name: value for name, value in candidate.values.items() if name in candidate.method.options}
            row = {
                **test_trial.inputs.setting_columns,
                "contest": search_index,
                "winner_variant_id": test_trial.method_id,
                "method": winner.name,
                "number": candidate_index,
                "values": json.dumps(used_values),
                "score": candidate.score,
                "accuracy": candidate.accuracy,
                "seconds": sum(trial_score.seconds for trial_score in candidate.trial_scores),
                "trial_ids": [trial_score.trial_id for trial_score in candidate.trial_scores],
                "pruned": candidate.pruned,
                "winner": candidate.method is winner,
                "selection": sweep.metadata["selection"],
            }
            rows.append(row)
    return pa.Table.from_pylist(rows, CANDIDATES_SCHEMA)


def _dump_winners(study: Study, searches: list[MethodSearch], selection: str) -> bytes:
    """Return the content of `winners.yaml`: a study that tests the winners, with one case for each setting."""
    cases: dict[Any, dict[str, Any]] = {}
    for search in searches:
        case = search.case
        winner = search.winner
        initial_keys = search.test_setting.to_study_keys()
        initial_keys |= {"corruption": list(case.corruption), "seed": list(case.seed), "method": []}
        case_keys = cases.setdefault((id(case), search.test_setting), initial_keys)
        # An option that is None is omitted, unless None overrides another default.
        defaults = winner.info.defaults
        entry = {
            name: value
            for name, value in winner.to_study_entry().items()
            if value is not None or defaults[name] is not None
        }
        case_keys["method"].append(entry)
        case_keys |= winner.inputs
        if case.cosines:
            case_keys["cosines"] = case.cosines
        case_keys |= ExtraOutputs.from_case(case).to_study_keys()

    study_keys = {key: getattr(study, key) for key in ("name", "baseline", "paper") if getattr(study, key)}
    study_keys |= {"selection": selection, "selected_on": summarize_selection(searches).model_dump()}
    return dump_yaml(study_keys | study.get_execution_keys() | {"cases": list(cases.values())})
