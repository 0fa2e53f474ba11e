"""The stored candidates, winners, selection labels and reports of searches."""

import json

import pandas as pd
import pytest
import yaml
from cli_process import list_trial_files, run_cli
from input_files import write_arrays, write_study
from stores import create_rows, create_store

from paretotta.orchestrator import load_results, run_search, run_study
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.report.writer import write_report

# This adapter negates more logits the further `shift` is from its optimum of 0.5.
KNOWN_OPTIMUM_SOURCE = """
import torch
from paretotta.methods import Adapter

class KnownOptimum(Adapter):
    defaults = {"shift": 0.0}

    def step(self, images):
        logits = self.forward(images)
        is_negated = torch.arange(len(images)) < 16 * abs(self.options["shift"] - 0.5)
        return torch.where(is_negated[:, None], -logits, logits)
"""


@pytest.fixture
def winners_path(tmp_path):
    """The winners.yaml of a finished search on a held-out corruption and disjoint images."""
    write_arrays(tmp_path / "data", ("fog", "snow", "spatter"))
    search = {"space": {"lr": [0.001, 0.01]}, "seed": [1000], "disjoint_images": True}
    run_search(write_study(tmp_path, search=search), tmp_path / "out", local=True)
    return tmp_path / "out/winners.yaml"


@pytest.mark.slow
def test_oracle_search_resumes_and_is_labeled_in_every_output(tmp_path):
    write_arrays(tmp_path / "data")
    (tmp_path / "optimum.py").write_text(KNOWN_OPTIMUM_SOURCE)
    search = {
        "space": {"shift": [0, 0.25, 0.5, 0.75, 1]},
        "select_on": "test",
        "seed": [8, 9],
        "budget": 3,
        "parallel": 2,
    }
    study = write_study(
        tmp_path, model="model.py:perfect", method=["source", "optimum.py:KnownOptimum"], search=search, seed=[0, 1]
    )
    output_directory = tmp_path / "out"
    run_cli("search", study, "--out", output_directory)
    modification_times = {path: path.stat().st_mtime_ns for path in list_trial_files(output_directory)}
    output = run_cli("search", study, "search.budget=5", "--local", "--out", output_directory)
    assert all(path.stat().st_mtime_ns == expected for path, expected in modification_times.items())

    candidates = pd.read_parquet(output_directory / "search.parquet")
    assert len(candidates) == 5
    assert json.loads(candidates.query("winner")["values"].item()) == {"shift": 0.5}
    assert (pd.read_parquet(output_directory / "trials")["selection"] == "search").sum() == 10
    summary = pd.read_parquet(output_directory / "summary.parquet")
    assert set(summary["mean"]) == {100}
    assert set(summary["selection"]) == {"oracle"}
    assert "oracle" in output
    for name in ("index.html", "tables.md", "tables.tex", "tables.csv"):
        assert "oracle" in (output_directory / "report" / name).read_text()
    assert (output_directory / "report/figures/search-sensitivity.png").exists()
    winners_path = output_directory / "winners.yaml"
    assert yaml.safe_load(winners_path.read_text())["selection"] == "oracle"
    assert "Ran 0 trials; 4 were stored" in run_cli("run", winners_path, "--out", output_directory)


def test_search_without_winner_has_report(tmp_path):
    results = create_store(
        tmp_path, create_rows("tent", [50, None], phase="search"), selection="held-out", search={"budget": 1}
    )
    assert write_report(results).sections == []
    assert "1 done, 0 running, 0 failed, 1 missing" in (tmp_path / "report/index.html").read_text()


@pytest.mark.slow
def test_selection_label_of_winners_depends_on_test_data(winners_path):
    overrides_by_label = {
        "disjoint": [{}, {"corruption": "snow", "seed": 5}, {"selection": "oracle"}],
        "held-out": [{"subset": "all"}, {"subset": "search"}],
        "oracle": [{"corruption": "spatter"}, {"seed": [0, 1000]}, {"corruption": "spatter", "selection": "held-out"}],
    }
    for expected_label, override_sets in overrides_by_label.items():
        for overrides in override_sets:
            assert plan_study(winners_path, overrides).selection == expected_label, overrides
    output_directory = winners_path.parent
    results = run_study(winners_path, output_directory, local=True, corruption="spatter")
    assert set(results.summary["selection"]) == {"oracle"}
    assert set(results.summary["label"]) == {"tent [oracle]"}
    assert "fresh seeds" not in (output_directory / "report/tables.md").read_text()


def test_held_out_label_without_search_record_is_unverified(tmp_path):
    assert plan_study(write_study(tmp_path, selection="held-out"), {}).selection == "unverified"
    assert plan_study(write_study(tmp_path, selection="oracle"), {}).selection == "oracle"


@pytest.mark.slow
def test_second_search_preserves_results_of_first(winners_path, tmp_path):
    output_directory = winners_path.parent
    first_key = load_results(output_directory).plan.key
    first_winners = winners_path.read_text()
    run_search(tmp_path / "study.yaml", output_directory, local=True, **{"search.space.lr": [0.1, 0.2, 0.3]})
    first_results = load_results(output_directory, plan=first_key)
    assert len(first_results.store.read_candidates(first_results.plan)) == 2
    assert (output_directory / f"plans/{first_key}.winners.yaml").read_text() == first_winners
    assert winners_path.read_text() != first_winners


def test_label_free_search_reports_accuracy_gap_to_oracle(tmp_path, no_mirror):
    search = {"space": {"lr": [0, 10]}, "select_on": "test", "select_by": "confidence", "seed": 9}
    results = run_search(write_study(tmp_path, search=search), tmp_path / "out", local=True)
    candidates = results.store.read_candidates(results.plan).to_pandas()
    for candidate in candidates.itertuples():
        outcomes = results.predictions(candidate.trial_ids[0])
        assert candidate.score == pytest.approx(100 * outcomes["confidence"].mean())
        assert candidate.accuracy == pytest.approx(100 * (outcomes["label"] == outcomes["prediction"]).mean())
    (winner,) = candidates.query("winner").itertuples()
    assert winner.score == candidates["score"].max()
    assert winner.selection == "label-free"
    accuracy_gap = candidates["accuracy"].max() - winner.accuracy
    assert f"| 0 | {accuracy_gap:.2f} | lr=" in (tmp_path / "out/report/tables.md").read_text()
    assert plan_study(tmp_path / "out/winners.yaml", {}).selection == "label-free"
