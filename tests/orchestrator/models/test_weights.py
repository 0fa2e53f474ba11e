"""Weights load from the common checkpoint layouts, and a checkpoint that does not match is a specific error."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from source_models import MkdirPayload, add_key_prefix, build_network

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.models.weights import load_weights

METADATA = {"args": argparse.Namespace(out=Path("x"), ids=defaultdict(list)), "history": np.arange(3.0)}
# Each function converts a state dict to the content of a checkpoint.
LAYOUTS = {
    "bare": lambda state: state,
    "net": lambda state: {"net": state, "err": np.float64(0.1), "epoch": np.int64(3)},
    "parallel": lambda state: {"state_dict": add_key_prefix("module.", state), "optimizer": {"state": {0: {}}}},
    "compiled": lambda state: {
        "model": add_key_prefix("_orig_mod.module.", state),
        "ema": {"x": torch.ones(1)},
        **METADATA,
    },
    "lightning": lambda state: {
        "state_dict": add_key_prefix("net._orig_mod.", state) | {"criterion.weight": torch.ones(2)}
    },
    "old": lambda state: {key: value for key, value in state.items() if "tracked" not in key},
    "other key": lambda state: {"weights": state, "loss": torch.ones(())},
}


@pytest.mark.parametrize("layout", [*LAYOUTS, "safetensors", "gpu", "legacy"])
def test_checkpoint_layout_loads_exactly(tmp_path, layout, monkeypatch):
    trained = build_network()
    model = build_network()
    state = dict(trained.state_dict())
    path = tmp_path / f"best.{layout}"
    if layout == "gpu":
        monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    if layout == "safetensors":
        safetensors.torch.save_file(state, path)
    else:
        torch.save(LAYOUTS.get(layout, dict)(state), path, _use_new_zipfile_serialization=layout != "legacy")
    load_weights(model, path)
    torch.testing.assert_close(model.state_dict(), trained.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("create_checkpoint", "message"),
    [
        (lambda state: {key: value for key, value in state.items() if key != "1.bias"}, "Missing keys: 1.bias"),
        (lambda state: state | {"extra.weight": torch.ones(1)}, "Unexpected keys: extra.weight"),
        (
            lambda state: build_network(num_classes=7).state_dict(),
            r"4.weight is \(7, 4\) in the file but \(10, 4\).*num_classes",
        ),
        (lambda state: {"model": state, "net": build_network().state_dict()}, "several state dicts: model, net"),
        (
            lambda state: add_key_prefix("student.", state) | add_key_prefix("teacher.", state),
            "several times.*weights_key",
        ),
        (lambda state: add_key_prefix("model.", state) | {"normalize.mean": torch.ones(3)}, "it has normalize.mean"),
        (lambda state: build_network(), "could run code.*state_dict"),
        (lambda state: {"state_dict": state, "x": MkdirPayload("executed")}, "mkdir"),
    ],
)
def test_invalid_checkpoint_is_reported_and_not_executed(tmp_path, monkeypatch, create_checkpoint, message):
    monkeypatch.chdir(tmp_path)
    torch.save(create_checkpoint(dict(build_network().state_dict())), "best.pt")
    with pytest.raises(StudyError, match=message):
        load_weights(build_network(), tmp_path / "best.pt")
    assert not (tmp_path / "executed").exists()
