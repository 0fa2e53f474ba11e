"""Per-image outcomes, and the metrics that are computed from them."""

import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from cli_process import list_mlflow_runs
from input_files import MODEL_SOURCE, create_pixels, write_class_directories, write_study
from sklearn import metrics
from trace_networks import DATA_DIRECTORY

from paretotta.datasets.streams import create_stream
from paretotta.methods import adapt
from paretotta.orchestrator import load_results, run_study, run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.results.outcomes import serialize_outcomes
from paretotta.orchestrator.trial.predictions import BatchPredictions, PredictionBuffer


def create_model(factory_name):
    namespace = {}
    exec(MODEL_SOURCE, namespace)
    return namespace[factory_name]().eval()


def convert_to_tensor(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255


def compute_reference_ece(confidence, correct):
    total = 0
    for low, high in pairwise(np.linspace(0, 1, 16)):
        in_bin = (confidence > low) & (confidence <= high)
        if in_bin.any():
            total += in_bin.mean() * abs(correct[in_bin].mean() - confidence[in_bin].mean())
    return 100 * total


@pytest.fixture(scope="module")
def finished_study(tmp_path_factory):
    """The directory and the results of a continual study with clean data and saved models."""
    directory = tmp_path_factory.mktemp("finished_study")
    write_class_directories(directory / "clean")
    study = write_study(
        directory,
        method=["source", {"name": "tent", "label": "Ours", "lr": [0.01, 0.1]}],
        clean_data="clean",
        save_model=True,
        model="model.py:batch",
        corruption=["fog", "snow"],
        protocol="continual",
        samples=30,
    )
    return directory, run_study(study, directory / "out", local=True)


def test_metrics_match_reference_computation(finished_study):
    directory, results = finished_study
    rows = results.trials.query("lr == 0.1").set_index("corruption")
    trial_id = rows["trial_id"].iloc[0]
    comparison = results.against_source(trial_id)
    expected_columns = ["position", "corruption", "image", "label", "prediction", "confidence", "label_probability"]
    assert list(results.predictions(trial_id)) == expected_columns

    adapter = adapt(create_model("batch"), "tent", lr=0.1)
    source_model = create_model("batch")
    class_accuracies = []
    for corruption, outcomes in comparison.groupby("corruption"):
        images = convert_to_tensor(np.load(directory / f"data/{corruption}.npy")[-40:][outcomes["image"]])
        labels = create_pixels()[1][outcomes["image"]]
        probabilities = torch.cat([adapter(batch) for batch in images.split(16)]).double().softmax(1).numpy()
        predictions = probabilities.argmax(1)
        correct = predictions == labels
        assert outcomes["label"].tolist() == labels.tolist()
        assert outcomes["prediction"].tolist() == predictions.tolist()
        assert outcomes["confidence"].to_numpy() == pytest.approx(probabilities.max(1), rel=1e-4)
        assert outcomes["label_probability"].to_numpy() == pytest.approx(probabilities[range(30), labels], rel=1e-4)
        assert rows.loc[corruption, ["ece", "nll", "balanced_accuracy"]].tolist() == pytest.approx(
            [
                compute_reference_ece(probabilities.max(1), correct),
                metrics.log_loss(labels, probabilities),
                100 * metrics.balanced_accuracy_score(labels, predictions),
            ],
            rel=1e-4,
        )
        source_correct = source_model(images).argmax(1).numpy() == labels
        expected_changes = [(correct & ~source_correct).sum(), (source_correct & ~correct).sum()]
        changes = pd.read_parquet(directory / "out/changes.parquet").query("lr == 0.1 and corruption == @corruption")
        assert [outcomes["fixed"].sum(), outcomes["broke"].sum()] == expected_changes
        assert changes[["fixed", "broke"]].iloc[0].tolist() == expected_changes
        class_accuracies.append(100 * metrics.recall_score(labels, predictions, average=None))
    assert comparison["fixed"].any()
    assert results.per_class.query("lr == 0.1")["mean"].to_numpy() == pytest.approx(np.mean(class_accuracies, 0))

    images, labels = create_pixels()
    exported_model = adapter.export()
    expected_accuracy = 100 * (exported_model(convert_to_tensor(images)).argmax(1).numpy() == labels).mean()
    assert rows["clean_accuracy"].tolist() == pytest.approx([expected_accuracy] * 2)
    assert sorted(results.predictions(trial_id, clean=True)["image"]) == list(range(40))

    loaded_model = create_model("batch")
    loaded_model.load_state_dict(safetensors.torch.load_file(directory / f"out/models/{trial_id}.safetensors"))
    torch.testing.assert_close(loaded_model.state_dict(), exported_model.state_dict())
    assert results.saved_model(trial_id).keys() == loaded_model.state_dict().keys()


@pytest.mark.slow
def test_mlflow_runs_have_metrics_and_follow_latest_plan(finished_study, tmp_path):
    directory, results = finished_study
    runs_by_id = {run.data.tags["trial_id"]: run for run in list_mlflow_runs(directory / "out")}
    rows = results.trials.query("lr == 0.1")
    first_run = runs_by_id[rows["trial_id"].iloc[0]]
    assert first_run.info.run_name.startswith("Ours (lr=0.1), continual, seed 0")
    assert first_run.data.tags["label"] == "Ours"
    for name in ("ece", "nll", "balanced_accuracy", "clean_accuracy"):
        assert first_run.data.metrics[name] == pytest.approx(rows[name].mean())
    assert first_run.data.metrics["fixed"] == results.changes.query("lr == 0.1")["fixed"].sum()
    assert "class_accuracy" in first_run.data.metrics

    output_directory = shutil.copytree(directory / "out", tmp_path / "out")
    overrides = {"method": {"name": "tent", "label": "Renamed", "lr": 0.1}, "clean_samples": 27}
    new_results = run_study(directory / "study.yaml", output_directory, local=True, **overrides)
    clean_accuracy = new_results.trials["clean_accuracy"][0]
    runs = list_mlflow_runs(output_directory)
    assert len({run.info.run_name for run in runs}) == 3
    (planned_run,) = (run for run in runs if run.data.tags["in_plan"] == "true")
    assert planned_run.info.run_name.startswith("Renamed")
    assert planned_run.data.metrics["clean_accuracy"] == clean_accuracy != first_run.data.metrics["clean_accuracy"]


def test_diverged_trial_has_no_calibration_metrics(tmp_path):
    row = run_trial(write_study(tmp_path, lr=1e37, optimizer="adam", parameters="all")).iloc[0]
    assert row["diverged"]
    assert row[["ece", "nll"]].isna().all()
    assert row["balanced_accuracy"] == pytest.approx(row["accuracy"])


@pytest.mark.parametrize(
    ("class_count", "image_count", "max_bytes_per_image"), [(10, 10_000, 10), (1000, 50_000, 11.5)]
)
def test_outcomes_take_about_ten_bytes_per_image(class_count, image_count, max_bytes_per_image):
    domain = ("fog", 5)
    stream = create_stream("standard", [domain], {domain: np.arange(image_count) % class_count}, 0)
    logits = 3 * torch.randn(image_count, class_count, generator=torch.Generator().manual_seed(0))
    logits[0, stream.labels[0]] = -500
    buffer = PredictionBuffer.allocate(image_count)
    buffer.add(0, [BatchPredictions.from_logits(logits, image_count)], stream.labels)
    table = buffer.to_table(stream, [np.arange(image_count)], None)
    assert len(serialize_outcomes(table)) < max_bytes_per_image * image_count
    expected = logits.double().log_softmax(1)[range(image_count), stream.labels].numpy()
    assert table["label_log_probability"].to_numpy() == pytest.approx(expected, rel=2e-6, abs=2e-6)


@pytest.mark.parametrize("store_name", ["store-v1", "store-v2"])
def test_older_store_reports_missing_outcomes(tmp_path, store_name):
    from paretotta.orchestrator.report.writer import write_report

    directory = shutil.copytree(DATA_DIRECTORY / store_name, tmp_path / "store")
    expected = pd.read_parquet(directory / "summary.parquet")
    pd.testing.assert_frame_equal(load_results(directory).summary[expected.columns], expected)
    results = load_results(directory, metric="ece")
    report = write_report(results)
    assert "no record of each image" in " ".join(report.caveats)
    assert "have no ECE" in report.sections[0].main_table.warnings[0]
    assert results.per_class.empty
    with pytest.raises(StudyError, match="no record of each image"):
        results.predictions(results.trials["trial_id"][0])
