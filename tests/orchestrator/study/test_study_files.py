"""Parsing study files and overrides, and expanding them into trials."""

import re

import pytest
from input_files import write_arrays, write_study

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.study.loading import parse_overrides

BASE_STUDY = """dataset: cifar10-c
model: robustbench:Standard
method: [tent, tent+paretosam]
corruption: [gaussian_noise]
batch_size: [8]
lr: 0.001
seed: [0, 1]
"""
# Each of nine anchors holds nine aliases of the previous one, so the document expands to 9**9 values.
NESTED_ALIASES = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{anchor}: &{anchor} [{', '.join([f'*{previous}'] * 9)}]\n"
    for previous, anchor in zip("abcdefgh", "bcdefghi", strict=True)
)
LONG_AXIS = list(range(1, 1002))


def plan_trials(directory, content, **overrides):
    """Write `content` to a study file, and return each of its trials as a mapping of study keys."""
    study_path = directory / "study.yaml"
    study_path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [trial.to_study() for trial in plan_study(study_path, overrides).trials]


@pytest.mark.parametrize(
    "content",
    [
        BASE_STUDY.encode("utf-8-sig"),
        BASE_STUDY.encode("utf-16"),
        BASE_STUDY.replace("\n", "\r\n"),
        BASE_STUDY.replace("0.001", "1e-3"),
        BASE_STUDY.replace("0.001", '"0.001"').replace("[8]", "['8']"),
        BASE_STUDY.replace("[8]", "8.0").replace("[gaussian_noise]", "Gaussian Noise"),
        BASE_STUDY.replace("[0, 1]", "[0,1,1]").replace("gaussian_noise", "gaussian-noise"),
        BASE_STUDY.replace("cifar10-c", "CIFAR-10-C").replace("robustbench:", "RobustBench:"),
        BASE_STUDY.replace("[tent, tent+paretosam]", "\n  - TENT\n  - Name: TENT w/ ParetoSAM"),
        BASE_STUDY.replace("batch_size", "Batch Size") + "rho: 5e-2\nsamples: null\nseverity: 5  # default\n",
    ],
)
def test_encoding_and_spelling_variants_give_equal_trials(tmp_path, content):
    assert plan_trials(tmp_path, content) == plan_trials(tmp_path, BASE_STUDY)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BASE_STUDY + "sevrity: 3", "Unknown key 'sevrity'. Did you mean 'severity'"),
        (BASE_STUDY.replace("tent,", "tnet,"), "method: Unknown method 'tnet'. Did you mean 'tent'"),
        (BASE_STUDY.replace("tent,", "{name: tent, lrr: 1},"), "Did you mean 'lr'"),
        (BASE_STUDY.replace("gaussian_noise", "gausian_noise"), "corruption.*Did you mean 'gaussian_noise'"),
        (BASE_STUDY + "lr: 0.1", "line 8: lr is given twice"),
        (BASE_STUDY + "LR: 0.1", "given twice"),
        (BASE_STUDY + "rho: 0,05", r"rho must be a number.*point \(0.05\)"),
        (BASE_STUDY + "rho: [0,05]", "rho: 0,05 is ambiguous. Write 0.05"),
        (BASE_STUDY + "rho: [0,1, 0,5]", "rho: 0,1 is ambiguous"),
        (BASE_STUDY.replace("tent,", "{name: tent+sam, rho: 0,05},"), "0,05 is ambiguous"),
        (BASE_STUDY + "ng:\n\t- 2", "line 9.*not tabs"),
        ("", "holds no `key: value` lines"),
        (BASE_STUDY + "ng: []", "ng is empty"),
        (BASE_STUDY + "ng:", "ng is empty"),
        (BASE_STUDY + "rho: -0.05", "rho must be at least 0"),
        (BASE_STUDY + "severity: 0", "severity must be 1 to 5"),
        (BASE_STUDY + "severity: [5, 6]", "severity must be 1 to 5"),
        (BASE_STUDY + "severity: 2.5", "severity must be a whole number, not 2.5"),
        (BASE_STUDY + "samples: [10, many]", "samples must be a number, not 'many'"),
        (BASE_STUDY + "samples: 0", "samples must be at least 1, not 0"),
        (BASE_STUDY + "dirichlet: 0,5", r"dirichlet must be a number.*point \(0.05\)"),
        (BASE_STUDY + "dirichlet: inf", "dirichlet must be a number"),
        (BASE_STUDY + "gpus_per_trial: 2", "gpus_per_trial must be 0 to 1, not 2"),
        (BASE_STUDY + "deterministic: maybe", "deterministic is true or false, not 'maybe'"),
        (BASE_STUDY + "subset: [all, test]", "subset needs a single value"),
        (BASE_STUDY + "name:", "name needs a single value"),
        (BASE_STUDY + "search: {space: {lr: [1]}, seed: -1}", "search: seed must be 0 to 4294967295, not -1"),
        (BASE_STUDY + "cases: [{}, {severity: [1, 9]}]", r"cases\.1: severity must be 1 to 5, not 9"),
        (BASE_STUDY.replace("tent,", "{name: tent+sam, rho: 0,5},"), "0,5 is ambiguous"),
        (BASE_STUDY + "baseline: sorce", "Unknown baseline"),
        (BASE_STUDY.replace("model: robustbench:Standard", ""), "model is missing"),
        (BASE_STUDY + "cases: [{ng: 0}]", r"cases\.0: ng must be at least 1"),
        (BASE_STUDY + "name: !!python/object/apply:os.getpid []", "tag .* is not allowed"),
        (BASE_STUDY.encode() + "name: é".encode("latin-1"), "Save it as UTF-8"),
        pytest.param(BASE_STUDY + "ng: " + "[" * 20 + "]" * 20, "nested more than", id="deep"),
        pytest.param(BASE_STUDY + "ng: " + "[" * 50_000, "nest", id="very deep"),
        pytest.param(BASE_STUDY + "#" * 300_000, "larger than 256 KB", id="large"),
        pytest.param(NESTED_ALIASES, "expands to over", id="aliases"),
        pytest.param(
            BASE_STUDY + f"ng: {LONG_AXIS}\nrho: {LONG_AXIS}\nmomentum: [0, 1]",
            "4,008,008 trials.*limit is 1,000,000",
            id="grid",
        ),
    ],
)
def test_error_message_names_file_key_and_remedy(tmp_path, content, message):
    with pytest.raises(StudyError, match=rf"^{re.escape(str(tmp_path))}/study\.yaml: .*{message}"):
        plan_trials(tmp_path, content)


def test_axis_of_unread_option_adds_no_trials(tmp_path):
    methods = ["source", "tent", "tent+sam", "tent+paretosam"]
    trials = plan_trials(tmp_path, BASE_STUDY, method=methods, ng=[2, 4, 8], rho=[1, 2], seed=0)
    trial_methods = [trial["method"]["name"] for trial in trials]
    assert [trial_methods.count(method) for method in methods] == [1, 1, 2, 6]


def test_top_level_keys_skip_entry_options_and_baseline_directions(tmp_path):
    methods = [{"name": "tent", "lr": 1}, "tent+paretosam"]
    trials = plan_trials(tmp_path, BASE_STUDY, method=methods, descend="matched", seed=0)
    options = [(trial["method"]["lr"], trial["method"]["descend"]) for trial in trials]
    assert options == [(1, "mean"), (0.001, "matched")]


@pytest.mark.parametrize(("text", "values"), [("[0,1]", [0, 1]), ("[0,1,0.5]", [0, 1, 0.5]), ("[0, 1e-1]", [0, 0.1])])
def test_unambiguous_comma_separates_list_values(tmp_path, text, values):
    trials = plan_trials(tmp_path, f"{BASE_STUDY}momentum: {text}\nsamples: 1e3", method="tent", seed=0)
    assert [(trial["method"]["momentum"], trial["samples"]) for trial in trials] == [(value, 1000) for value in values]


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        ({"name": "tent", "descend": "pareto"}, "tent+pareto"),
        ({"name": "tent", "perturb": "mean"}, "tent+sam"),
        ({"name": "tent", "perturb": "pareto", "descend": "pareto"}, "tent+paretosam"),
        ({"name": "tent", "perturb": "pareto"}, "tent+paretosam"),
        ({"name": "sar", "descend": "matched"}, "sar+matched"),
        ({"name": "sar", "perturb": "mean"}, "sar"),
        ({"name": "tent+paretosam", "descend": "mean"}, "tent+paretosam"),
    ],
)
def test_directions_determine_method_name(tmp_path, entry, name):
    (trial,) = plan_trials(tmp_path, BASE_STUDY, method=entry, seed=0)
    assert trial["method"]["name"] == name
    assert trial["method"].items() >= (entry | {"name": name}).items()


@pytest.mark.parametrize(
    "overrides",
    [
        {"lr": 1, "method": [{"name": "tent", "lr": 0.1}, "source"]},
        {"LR": 1, "method": "source"},
        {"rho": 1, "method": "tent+pareto"},
        {"momentum": 0, "optimizer": "adam"},
        {"descend": "pareto", "method": "tent"},
        {"dirichlet": 1},
        {"repeats": 2},
        {"source_samples": 10},
        {"search.space.lr": [1]},
    ],
)
def test_override_without_effect_is_rejected(tmp_path, overrides):
    with pytest.raises(StudyError, match=f"{next(iter(overrides))}= would have no effect"):
        plan_trials(tmp_path, BASE_STUDY, **overrides)


def test_override_of_searched_option_is_rejected(tmp_path):
    study_path = write_study(tmp_path, search={"space": {"lr": [1, 2]}, "select_on": "snow"})
    assert plan_study(study_path, {"momentum": 0}, search=True).searches
    with pytest.raises(StudyError, match="lr= would have no effect"):
        plan_study(study_path, {"lr": 3}, search=True)


def test_stream_of_several_corruptions_is_one_trial(tmp_path):
    protocols = ["continual", "mixed", "standard"]
    trials = plan_trials(tmp_path, BASE_STUDY, method="tent", seed=0, corruption="all", protocol=protocols)
    assert [len(trial["corruption"]) for trial in trials] == [15, 15] + [1] * 15


def test_paths_resolve_against_study_working_and_home_directories(tmp_path, monkeypatch):
    study_path = write_study(tmp_path / "c++ é", corruption="all")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    write_arrays(tmp_path / "mine", ["frost"])
    assert [trial.corruptions for trial in plan_study(study_path, {}).trials] == [("snow",), ("fog",)]
    for dataset_path in ("mine", "~/mine"):
        (trial,) = plan_study(study_path, parse_overrides([f"dataset={dataset_path}", "seed=[3]"])).trials
        assert trial.setting.dataset == str(tmp_path / "mine")
        assert trial.seed == 3


def test_eata_without_source_data_is_not_ready(tmp_path):
    with pytest.raises(StudyError, match="eata needs source_data"):
        plan_study(write_study(tmp_path, method="eata"), {}).validate_ready()
