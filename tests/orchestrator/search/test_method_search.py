"""The design, sampling and pruning of searches, with simulated scores instead of trials."""

import math

import pytest

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.search.method_search import TrialScore
from paretotta.orchestrator.search.sampling import STARTUP_CANDIDATE_COUNT

SPACE = {"lr": {"log_uniform": [1e-5, 1e-1]}, "ng": [2, 4, 8], "rho": {"uniform": [0, 1]}}
STUDY = {"dataset": "cifar10-c", "model": "robustbench:Standard", "method": "tent+paretosam"}


def plan_search(search_section, **overrides):
    return plan_study(STUDY | overrides | {"search": {"space": SPACE} | search_section}, {}, search=True)


def simulate_search(search, compute_accuracy):
    """Run `search` with `compute_accuracy(trial)` as each score, and return the trials that it requested."""

    def score_trial(trial):
        accuracy = compute_accuracy(trial)
        return TrialScore(trial_id="", accuracy=accuracy, seconds=1, score=accuracy)

    generator = search.generate_trials()
    requested_trials = []
    try:
        trials = next(generator)
        while True:
            requested_trials += trials
            trials = generator.send([score_trial(trial) for trial in trials])
    except StopIteration:
        return requested_trials


def compute_quadratic_accuracy(trial):
    """Compute an accuracy whose maximum is at lr=1e-3 and ng=4."""
    options = trial.method.options
    ng_penalty = 0 if options.get("ng", 4) == 4 else 10
    return 80 - 5 * (math.log10(options["lr"]) + 3) ** 2 - ng_penalty


def simulate_late_candidates(late_scores, prune):
    """Simulate a search whose startup candidates, which are never pruned, have mediocre scores.

    Args:
        late_scores: For each candidate after the startup ones, its score on each of three seeds.
        prune: The value of `search.prune`.

    Returns:
        The search, and its candidates after the startup ones.
    """
    scores = [[60, 60, 20]] * STARTUP_CANDIDATE_COUNT + late_scores
    space = {"ng": list(range(2, 2 + len(scores)))}
    seeds = [7, 8, 9]
    (search,) = plan_search(
        {"space": space, "algorithm": "grid", "parallel": 1, "seed": seeds, "prune": prune}
    ).searches
    candidate_indices = {}

    def get_score(trial):
        candidate_index = candidate_indices.setdefault(trial.method.options["ng"], len(candidate_indices))
        return scores[candidate_index][seeds.index(trial.seed)]

    simulate_search(search, get_score)
    return search, search.candidates[STARTUP_CANDIDATE_COUNT:]


@pytest.mark.parametrize("algorithm", ["grid", "random", "tpe"])
def test_search_finds_known_optimum(algorithm):
    (search,) = plan_search({"algorithm": algorithm, "budget": 40}, method="tent+pareto").searches
    simulate_search(search, compute_quadratic_accuracy)
    assert search.winner.options["ng"] == 4
    assert 3e-4 < search.winner.options["lr"] < 3e-3


@pytest.mark.parametrize("algorithm", ["grid", "random", "tpe"])
def test_every_tunable_method_gets_full_budget(algorithm):
    plan = plan_search({"algorithm": algorithm, "budget": 12}, method=["source", "tent", "tent+paretosam"])
    distinct_candidate_counts = []
    for search in plan.searches:
        simulate_search(search, compute_quadratic_accuracy)
        distinct_candidate_counts.append(len({repr(candidate.method.options) for candidate in search.candidates}))
    assert distinct_candidate_counts == [0, 12, 12]


@pytest.mark.parametrize("prune", [False, True])
def test_outlier_seed_does_not_decide_winner(prune):
    search, (high_outlier, low_outlier) = simulate_late_candidates([[99, 11, 10], [50, 80, 80]], prune)
    assert (high_outlier.pruned, low_outlier.pruned) == (prune, False)
    assert search.winner is low_outlier.method


def test_pruned_candidate_with_highest_partial_score_does_not_win():
    search, (late_candidate,) = simulate_late_candidates([[59, 59, 0]], prune=True)
    assert late_candidate.pruned
    assert late_candidate is max(search.candidates, key=lambda candidate: candidate.score)
    assert search.winner is not late_candidate.method


def test_pruning_skips_entire_trials():
    (search,) = plan_search({"algorithm": "random", "prune": True, "seed": [5, 6, 7, 8]}).searches
    simulate_search(search, compute_quadratic_accuracy)
    assert {(candidate.pruned, len(candidate.trial_scores)) for candidate in search.candidates} == {
        (False, 16),
        (True, 8),
    }


@pytest.mark.parametrize("algorithm", ["random", "tpe"])
def test_larger_budget_extends_same_trial_sequence(algorithm):
    def list_trials(budget):
        search = plan_search({"algorithm": algorithm, "budget": budget}).searches[0]
        return simulate_search(search, compute_quadratic_accuracy)

    small_budget_trials = list_trials(10)
    assert list_trials(15)[: len(small_budget_trials)] == small_budget_trials


def test_default_selection_uses_held_out_corruptions_and_separate_seeds():
    plan = plan_search({"budget": 1})
    selection_trials = simulate_search(plan.searches[0], compute_quadratic_accuracy)
    test_trials = plan.searches[0].create_test_trials()
    assert (plan.selection, len(selection_trials), len(test_trials)) == ("held-out", 12, 15)
    assert not {trial.corruptions for trial in selection_trials} & {trial.corruptions for trial in test_trials}
    assert not {trial.seed for trial in selection_trials} & {trial.seed for trial in test_trials}


def test_continual_selection_stream_has_length_of_test_stream():
    assert len(plan_search({}, protocol="continual").searches[0].selection_streams[0]) == 15


def test_disjoint_images_selects_and_tests_on_different_subsets():
    (search,) = plan_search({"disjoint_images": True}).searches
    assert (search.selection_setting.subset, search.test_setting.subset) == ("search", "test")


@pytest.mark.parametrize(
    ("search_section", "overrides"),
    [({"select_on": "test"}, {}), ({"select_on": "fog"}, {}), ({}, {"corruption": "spatter"})],
)
def test_overlap_with_test_corruptions_is_labeled_oracle(search_section, overrides):
    assert plan_search(search_section, **overrides).selection == "oracle"


@pytest.mark.parametrize(
    ("search_section", "message"),
    [
        ({"space": {"rhoo": [1]}}, "Did you mean 'rho'"),
        ({"space": {"rho": [-1]}}, "rho must be at least 0"),
        ({"space": {"lr": {"log_uniform": [0, 1]}}}, "0 < low"),
        ({"space": {"lr": {"loguniformm": [1, 2]}}}, "Did you mean 'log_uniform'"),
        ({"space": {"views": [2]}}, "no method here is free to vary views"),
        ({"seed": [0, 1]}, "fresh seeds"),
        ({"algorithm": "grid", "budget": 2}, "grid of 3"),
        ({"budget": 10**9}, "limit is 1,000,000"),
    ],
)
def test_invalid_search_is_rejected(search_section, message):
    with pytest.raises(StudyError, match=message):
        plan_search(search_section)
