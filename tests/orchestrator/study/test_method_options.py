"""How a study's top-level keys, overrides and `defaults` set the options of built-in and user methods."""

import pytest
from input_files import write_study
from torch import nn

from paretotta.methods import adapt
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study

USER_METHOD_SOURCE = """
from paretotta.methods import Objective, entropy
class Warm(Objective):
    defaults = {"temperature": 1.0}
    def losses(self, images, logits, forward):
        return entropy(logits / self.options["temperature"]), None
"""


@pytest.fixture
def write_user_study(tmp_path):
    """A function that writes a study of source, tent and a user's objective with the option `temperature`."""
    (tmp_path / "user.py").write_text(USER_METHOD_SOURCE)
    methods = ["source", "tent", {"name": "user.py:Warm", "label": "Ours"}]
    return lambda **keys: write_study(tmp_path, method=methods, **keys)


def plan_temperatures(study_path, **overrides):
    return [trial.method.options.get("temperature") for trial in plan_study(study_path, overrides).trials]


def test_user_options_are_accepted_as_keys_and_overrides(write_user_study):
    assert plan_temperatures(write_user_study(temperature=[2, 3])) == [None, None, 2, 3]
    assert plan_temperatures(write_user_study(), Temperature="4") == [None, None, 4]

    study_with_cases = write_user_study(temperature=2, cases=[{"seed": 1}, {"temperature": 3}])
    assert plan_temperatures(study_with_cases)[2::3] == [2, 3]
    assert plan_temperatures(study_with_cases, temperature=5)[2::3] == [5, 5]
    assert plan_temperatures(study_with_cases, method="tent") == [None, None]
    assert plan_temperatures(study_with_cases, method="Ours") == [2, 3]

    with pytest.raises(StudyError, match="Did you mean 'temperature'"):
        plan_temperatures(write_user_study(temprature=2))
    with pytest.raises(StudyError, match="temperature= would have no effect"):
        plan_temperatures(write_user_study(), method="tent", temperature=2)


def test_user_option_override_can_follow_cases_override(write_user_study):
    assert plan_temperatures(write_user_study(), cases=[{"seed": 1}], temperature=5) == [None, None, 5]


@pytest.mark.parametrize("method", ["source", "tent", "Ours"])
def test_method_override_preserves_search_candidates(write_user_study, method):
    space = {"temperature": list(range(1, 21)), "lr": {"log_uniform": [1e-4, 1]}}
    study_path = write_user_study(baseline="source", search={"algorithm": "grid", "select_on": "snow", "space": space})

    def plan_first_round_keys(**overrides):
        return {
            search.winner.label or search.winner.name: [trial.key for trial in next(search.generate_trials(), [])]
            for search in plan_study(study_path, overrides, search=True).searches
        }

    assert plan_first_round_keys(method=method) == {method: plan_first_round_keys()[method]}


def test_defaults_key_selects_published_optimizer(tmp_path):
    def plan_optimizers(**keys):
        trials = plan_study(write_study(tmp_path, **keys), {}).trials
        return [(trial.method.options.get("optimizer"), trial.method.options["lr"]) for trial in trials]

    methods = [
        "tent+pareto",
        {"name": "tent", "defaults": "published"},
        {"name": "cotta", "defaults": "published", "lr": 1},
    ]
    assert plan_optimizers(method=methods, lr=0.5) == [("sgd", 0.5), ("adam", 1e-3), ("adam", 1)]

    methods = ["tent", "cotta", {"name": "tent+pareto", "defaults": "paper"}]
    expected = [("nesterov", 2.5e-4), ("nesterov", 0.01), ("sgd", 2.5e-4)]
    assert plan_optimizers(method=methods, defaults="published", dataset="imagenet-c") == expected

    model = nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 10))
    assert adapt(model, "memo", defaults="published").options["lr"] == 5e-3
