"""A model entry combines an architecture, a checkpoint and a normalization without any wrapper code from the user."""

import json
import pickle

import numpy as np
import pytest
import torch
from input_files import create_pixels, write_arrays, write_class_directories, write_study
from source_models import NETWORK_SOURCE, MkdirPayload, add_key_prefix, build_network, compute_study_logits

from paretotta.orchestrator import run_study, run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.models.diffusion import load_diffusion_model
from paretotta.orchestrator.models.loading import load_model
from paretotta.orchestrator.models.wrappers import convert_to_float_batch
from paretotta.orchestrator.study.models import ModelEntry, parse_model_entry

pytestmark = pytest.mark.usefixtures("no_mirror")


@pytest.mark.parametrize(
    "entry_keys",
    [
        {"mean": [0.4, 0.2, 0.6], "std": 0.2, "num_classes": 4, "bias": True},
        {"Mean": "(102, 51, 153)", "std": [51], "arguments": {"num_classes": "4", "bias": "true"}},
    ],
)
def test_model_entry_reproduces_user_logits(tmp_path, entry_keys):
    (tmp_path / "net.py").write_text(NETWORK_SOURCE)
    trained = build_network(num_classes=4, bias=True)
    torch.save({"state_dict": add_key_prefix("student.", trained.state_dict())}, tmp_path / "best.ckpt")
    model = {"name": "net.py:net", "weights": "best.ckpt", "weights_key": "state_dict.student", "label": "Custom"}
    study_path = write_study(tmp_path, model=model | entry_keys)
    images = convert_to_float_batch(create_pixels(seed=4)[0], torch.device("cpu"))
    expected = trained((images - torch.tensor([[[0.4]], [[0.2]], [[0.6]]])) / 0.2)
    torch.testing.assert_close(compute_study_logits(study_path), expected)
    row = run_trial(study_path).iloc[0]
    assert row["model"] == "Custom"
    assert run_trial(json.loads(row["study"]))["trial_id"][0] == row["trial_id"]
    assert run_trial(study_path, **{"model.label": "Other"})["trial_id"][0] == row["trial_id"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "model.py:group", "weight": "x"}, "Did you mean 'weights'"),
        ({"name": "model.py:group", "mean": 0.5}, "mean and std go together"),
        ({"name": "model.py:group", "mean": [1, 2], "std": 1}, "one for each of three channels"),
        ({"name": "model.py:group", "weights": "absent.pt"}, "absent.pt does not exist"),
        ({"name": "model.py:group", "depth": 3}, "unexpected keyword argument 'depth'"),
        ({"name": "digits:group", "mean": 0.5, "std": 0.5}, "normalizes its images"),
        ({"name": "clip:ViT-B-32/openai", "template": "a photo"}, "has {} where"),
        ("clip:ViT-B-32/openai", "needs the names of the classes"),
        ({"weights": "x"}, "Each model is a name"),
    ],
)
def test_invalid_model_entry_is_reported(tmp_path, model, message):
    with pytest.raises(StudyError, match=message):
        run_trial(write_study(tmp_path, model=model))


def test_single_channel_model_receives_grayscale_images(tmp_path):
    (tmp_path / "net.py").write_text(NETWORK_SOURCE)
    trained = build_network(num_classes=4, channels=1)
    torch.save(trained.state_dict(), tmp_path / "best.pt")
    pixels, labels = create_pixels()
    gray_pixels = pixels[..., 0]
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/images.npy", gray_pixels)
    np.save(tmp_path / "data/labels.npy", labels)
    model = {"name": "net.py:net", "num_classes": 4, "channels": 1, "weights": "best.pt", "mean": 0.1, "std": 0.3}
    study_path = write_study(tmp_path, model=model, corruption="all", method="tent+pareto")
    expected = trained((torch.from_numpy(gray_pixels)[:, None] / 255 - 0.1) / 0.3)
    torch.testing.assert_close(compute_study_logits(study_path), expected)
    assert run_trial(study_path)["adapted_parameters"][0] == 8


def test_near_chance_model_warns_without_source_trial(tmp_path, recwarn):
    write_arrays(tmp_path / "data", count=200)
    with pytest.warns(UserWarning, match="model.py:group is near chance.*weights.*mean.*classes"):
        run_study(write_study(tmp_path), tmp_path / "out", local=True)
    assert 'role="alert">Check the model' in (tmp_path / "out/report/index.html").read_text()
    run_trial(write_study(tmp_path, model="model.py:perfect", method="source"))
    assert not [warning for warning in recwarn if "near chance" in str(warning.message)]


def test_saved_model_loads_as_weights(tmp_path):
    write_class_directories(tmp_path / "clean")
    model = {"name": "model.py:batch", "mean": 0.5, "std": 0.2}
    study_path = write_study(tmp_path, model=model, lr=0.5, save_model=True, clean_data="clean")
    (row,) = run_study(study_path, tmp_path / "out", local=True).trials.itertuples()
    adapted_model = model | {"weights": f"out/models/{row.trial_id}.safetensors"}
    study_path = write_study(tmp_path, model=adapted_model, method="source")
    assert run_trial(study_path, dataset=tmp_path / "clean", corruption="all")["accuracy"][0] == row.clean_accuracy
    assert parse_model_entry(parse_model_entry(model).to_study_value()) == parse_model_entry(model)


def test_pickle_file_is_not_executed(tmp_path):
    path = tmp_path / "weights.pt"
    path.write_bytes(pickle.dumps(MkdirPayload(tmp_path / "executed"), 2))
    for load in (lambda: load_model(ModelEntry(name=str(path)), 0), lambda: load_diffusion_model(path)):
        with pytest.raises(StudyError, match=r"weights\.pt is not a"):
            load()
    assert not (tmp_path / "executed").exists()
