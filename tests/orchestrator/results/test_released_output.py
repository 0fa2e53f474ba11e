"""An output that 0.2.0 stored, on Python 3.11 with torch 2.14, loads completely, and its trials are reused."""

import shutil

import pandas as pd
import pytest
from golden_trials import write_golden_inputs
from trace_networks import DATA_DIRECTORY

from paretotta.orchestrator import load_results, run_study

pytestmark = pytest.mark.usefixtures("no_mirror")


@pytest.fixture
def output_directory(tmp_path):
    return shutil.copytree(DATA_DIRECTORY / "store-0.2.0", tmp_path / "output")


def test_output_loads_completely(output_directory):
    results = load_results(output_directory)
    for name in ("summary", "significance", "per_class", "changes"):
        pd.testing.assert_frame_equal(getattr(results, name), pd.read_parquet(output_directory / f"{name}.parquet"))
    assert len(results.trials) == 6
    for row in results.trials.itertuples():
        for is_clean, expected in ((False, row.accuracy), (True, row.clean_accuracy)):
            outcomes = results.predictions(row.trial_id, clean=is_clean)
            assert 100 * (outcomes["prediction"] == outcomes["label"]).mean() == pytest.approx(expected)
        assert results.saved_model(row.trial_id)["1.weight"].shape == (8,)


def test_trials_are_reused_except_for_source(output_directory, tmp_path):
    """0.2.0's `source` could ignore the batch size, so those two trials run again under new ids."""

    def get_modification_times():
        return {file: file.stat().st_mtime_ns for file in output_directory.glob("trials/*")}

    write_golden_inputs(tmp_path)
    study = shutil.move(output_directory / "study.yaml", tmp_path)
    expected = get_modification_times()
    stored = load_results(output_directory).trials
    trials = run_study(study, output_directory, local=True).trials
    assert len(trials) == 6
    assert expected.items() <= get_modification_times().items()
    assert trials.loc[~trials["trial_id"].isin(stored["trial_id"]), "method"].tolist() == ["source", "source"]
    assert sorted(trials["predictions_hash"]) == sorted(stored["predictions_hash"])
