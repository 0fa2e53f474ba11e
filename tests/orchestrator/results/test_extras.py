"""The optional outputs of a trial: its outcomes on clean data, and its saved model."""

import pandas as pd
import pytest
from input_files import write_class_directories, write_study

from paretotta.orchestrator import run_study, run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.results.schema import TRIALS_SCHEMA
from paretotta.orchestrator.trial.run import TrialRun

# The state of this adapter is in hooks, which a state dict does not contain.
HOOK_ADAPTER_SOURCE = """
from paretotta.methods import Adapter
class Shift(Adapter):
    def step(self, images):
        self.model[-1].register_forward_hook(lambda module, inputs, output: output.roll(1, 1))
        return self.forward(images)
"""


@pytest.mark.slow
def test_adding_extras_reruns_only_required_streams(tmp_path, monkeypatch, no_mirror):
    executed_methods = []
    original_advance = TrialRun.advance

    def record_advance(trial_run, *arguments):
        executed_methods.append(trial_run.trial.method.name)
        return original_advance(trial_run, *arguments)

    monkeypatch.setattr(TrialRun, "advance", record_advance)
    study = write_study(tmp_path, method=["source", "tent"], model="model.py:batch", lr=0.1)
    first_directory = write_class_directories(tmp_path / "clean")
    second_directory = write_class_directories(tmp_path / "other", count=27)

    def run_with_overrides(**overrides):
        executed_methods.clear()
        return run_study(study, tmp_path / "out", local=True, **overrides).trials.set_index("method").sort_index()

    original_trials = run_with_overrides()
    trials = run_with_overrides(save_model=True)
    assert trials[["trial_id", "finished"]].equals(original_trials[["trial_id", "finished"]])
    assert executed_methods == ["tent"]

    accuracies = [
        run_with_overrides(clean_data=directory)["clean_accuracy"]["tent"]
        for directory in (first_directory, second_directory, first_directory)
    ]
    assert executed_methods == []
    expected = [
        run_trial(study, method="tent", clean_data=directory)["clean_accuracy"][0]
        for directory in (first_directory, second_directory)
    ]
    assert accuracies == [*expected, expected[0]]
    assert expected[0] != expected[1]
    assert pd.read_parquet(tmp_path / "out/trials")["clean_accuracy"].notna().all()


def test_unrestorable_or_truncated_weights_are_not_reused(tmp_path, no_mirror):
    (tmp_path / "shift.py").write_text(HOOK_ADAPTER_SOURCE)
    study = write_study(tmp_path, method="shift.py:Shift", save_model=True)
    results = run_study(study, tmp_path / "out", local=True)
    trial_id = results.trials["trial_id"][0]
    assert results.store.has_model(trial_id)
    assert results.store.read_restorable_weights(trial_id) is None
    model_path = tmp_path / f"out/models/{trial_id}.safetensors"
    model_path.write_bytes(model_path.read_bytes()[:-1])
    assert not results.store.has_model(trial_id)


def test_rerun_with_different_predictions_archives_earlier_result(tmp_path, no_mirror):
    study = write_study(tmp_path, save_model=True)
    output_directory = tmp_path / "out"
    results = run_study(study, output_directory, local=True)
    relative_path = f"trials/{results.trials['trial_id'][0]}.parquet"
    trial_path = output_directory / relative_path
    pd.read_parquet(trial_path).assign(predictions_hash="different").to_parquet(trial_path, schema=TRIALS_SCHEMA)
    # Marking the weights as unrestorable forces the stream to run again.
    (model_path,) = (output_directory / "models").glob("*.safetensors")
    model_path.write_bytes(model_path.read_bytes().replace(b'"True"', b'"Nope"'))

    with pytest.warns(UserWarning, match="superseded"):
        results = run_study(study, output_directory, local=True, clean_data=write_class_directories(tmp_path / "clean"))
    assert results.trials["predictions_hash"][0] != "different"
    archived_paths = output_directory.glob(f"superseded/*/{relative_path}")
    assert [pd.read_parquet(path)["predictions_hash"][0] for path in archived_paths] == ["different"]
    assert model_path.exists()


@pytest.mark.parametrize(
    ("class_names", "message"),
    [(("a", "b", "c", None), "has 3 classes, but the model has 4"), (None, "is not a directory")],
)
def test_invalid_clean_data_is_rejected_before_any_trial(tmp_path, class_names, message):
    if class_names:
        write_class_directories(tmp_path / "clean", class_names)
    with pytest.raises(StudyError, match=f"clean_data: .*{message}"):
        run_trial(write_study(tmp_path, clean_data="clean"))
