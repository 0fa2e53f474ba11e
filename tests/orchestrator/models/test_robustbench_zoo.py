"""RobustBench checkpoints load without executing code, and a failed download does not block the next one."""

import pickle

import numpy as np
import pytest
import torch
from source_models import MkdirPayload, add_key_prefix

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.models.loading import load_model
from paretotta.orchestrator.models.robustbench_zoo import import_robustbench
from paretotta.orchestrator.study.models import ModelEntry

MODEL_NAME = "Hendrycks2020AugMix_WRN"


def load_augmix_model():
    return load_model(ModelEntry(name=f"robustbench:{MODEL_NAME}"), 100)


@pytest.fixture
def checkpoint_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PARETOTTA_DATA", str(tmp_path))
    path = tmp_path / f"robustbench/cifar100/corruptions/{MODEL_NAME}.pt"
    path.parent.mkdir(parents=True)
    return path


@pytest.mark.parametrize("numpy_module", [b"numpy.core.multiarray", b"numpy._core.multiarray"])
def test_augmix_checkpoint_with_numpy_scalars_loads(checkpoint_path, numpy_module):
    utils = import_robustbench()
    zoo = utils.all_models[utils.BenchmarkDataset.cifar_100][utils.ThreatModel.corruptions]
    trained = zoo[MODEL_NAME]["model"]().eval()
    state_dict = add_key_prefix("module.", trained.state_dict())
    scalars = {"best_acc": np.float64(0.76), "lr": np.float32(0.1), "epoch": np.int64(100), "is_best": np.bool_(True)}
    torch.save({"state_dict": state_dict, **scalars}, checkpoint_path, _use_new_zipfile_serialization=False)
    assert b"numpy._core.multiarray\nscalar" in checkpoint_path.read_bytes()
    checkpoint_path.write_bytes(checkpoint_path.read_bytes().replace(b"numpy._core.multiarray", numpy_module))
    images = torch.rand(2, 3, 32, 32)
    torch.testing.assert_close(load_augmix_model().serialized.deserialize()(images), trained(images))


def test_existing_invalid_file_is_preserved_and_not_executed(checkpoint_path, tmp_path):
    payload = MkdirPayload(tmp_path / "executed")

    class ObjectScalar:
        def __reduce__(self):
            return np.float64(0).__reduce__()[0], (np.dtype(object), pickle.dumps(payload))

    for content, cause in ((payload, r"holds a \w+\.mkdir"), (ObjectScalar(), "Error"), (None, "not a checkpoint")):
        if content is None:
            checkpoint_path.write_text("<html>")
        else:
            torch.save({"extra": content}, checkpoint_path)
        with pytest.raises(StudyError, match=f"{cause}.*was not modified"):
            load_augmix_model()
        assert checkpoint_path.exists()
    assert not (tmp_path / "executed").exists()


def test_downloaded_error_page_is_renamed(checkpoint_path, monkeypatch):
    monkeypatch.setattr(import_robustbench(), "download_gdrive_new", lambda key, path: path.write_text("<html>Quota"))
    with pytest.raises(StudyError, match="web page, which was renamed"):
        load_augmix_model()
    assert not checkpoint_path.exists()
