"""Tests of a dataset's display name and of the match between its classes and the model's outputs."""

import numpy as np
import pytest
from input_files import write_class_directories, write_study

from paretotta.datasets.build import build_dataset
from paretotta.datasets.clean import open_clean_images
from paretotta.orchestrator import run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.preparation.preparer import TrialPreparer


@pytest.mark.parametrize(
    ("image_count", "image_size", "expected_name"),
    [(40, 32, "unofficial data"), (10_000, 8, "unofficial data"), (10_000, 32, "cifar10-c")],
)
@pytest.mark.parametrize("dataset", ["cifar10-c", "root/CIFAR-10-C"])
def test_benchmark_name_requires_benchmark_shape(
    tmp_path, monkeypatch, dataset, image_count, image_size, expected_name
):
    monkeypatch.setenv("PARETOTTA_DATA", str(tmp_path / "root"))
    directory = tmp_path / "root/CIFAR-10-C"
    directory.mkdir(parents=True)
    shape = (5 * image_count, image_size, image_size, 3)
    np.lib.format.open_memmap(directory / "fog.npy", "w+", np.uint8, shape).flush()
    np.save(directory / "labels.npy", np.arange(image_count) % 10)
    study = write_study(tmp_path, dataset=dataset, model="model.py:ten", samples=10)
    assert run_trial(study).at[0, "dataset"] == expected_name


def test_generated_data_never_gets_benchmark_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PARETOTTA_DATA", str(tmp_path / "root"))
    clean_directory = write_class_directories(tmp_path / "clean")
    build_dataset(
        *open_clean_images(str(clean_directory), train=False), tmp_path / "root/CIFAR-10-C", corruptions=["fog"]
    )
    row = run_trial(write_study(tmp_path, dataset="cifar10-c")).iloc[0]
    assert (row["dataset"], row["generated"]) == ("generated data", True)


def test_dataset_with_subset_of_model_classes_requires_class_list(tmp_path):
    write_class_directories(tmp_path / "photos", (None, "bee", None, "ant"))
    study = write_study(tmp_path, dataset="photos", corruption="all", model="model.py:perfect", method="source")
    with pytest.raises(StudyError, match=r"has 4 outputs, but photos has 2 classes.*`classes`"):
        run_trial(study)

    classes_path = tmp_path / "classes.txt"
    classes_path.write_bytes("cat\r\nbee\r\ndog\r\nant\r\n".encode("utf-8-sig"))
    row = run_trial(study, classes=classes_path).iloc[0]
    assert (row["corruption"], row["severity"], row["samples"], row["accuracy"]) == ("natural", 0, 20, 100)
    (trial,) = plan_study(study, {"classes": classes_path, "samples": 1, "outputs": "present"}).trials
    assert TrialPreparer().prepare(trial).inputs.scored_outputs == (1, 3)
