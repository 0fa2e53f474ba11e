"""The outputs of `paretotta train` and `paretotta data build` are valid inputs of a study."""

import pytest
from input_files import write_class_directories, write_study
from PIL import Image

from paretotta.orchestrator import run_trial
from paretotta.orchestrator.cli.data import build
from paretotta.orchestrator.cli.train import train
from paretotta.orchestrator.errors import StudyError

CLASS_COLORS = {"a": "red", "b": "lime", "c": "blue", "d": "white"}


def test_trained_model_classifies_built_dataset(tmp_path):
    clean_directory = write_class_directories(tmp_path / "clean")
    for path in clean_directory.glob("*/*.png"):
        Image.new("RGB", (8, 8), CLASS_COLORS[path.parent.name]).save(path)
    checkpoint_path = tmp_path / "net.safetensors"
    train(str(clean_directory), checkpoint_path, depth=10, width=1, norm="group", epochs=10, batch_size=8)
    build(str(clean_directory), tmp_path / "built", ["Gaussian Noise"])
    study_path = write_study(tmp_path, dataset="built", model="net.safetensors", corruption="all", severity=1)
    assert run_trial(study_path)[["dataset", "accuracy"]].to_numpy().tolist() == [["built (generated)", 100]]
    with pytest.raises(StudyError, match="already exists"):
        train(str(clean_directory), checkpoint_path)
