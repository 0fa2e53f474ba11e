"""Tests of the trial loop, through `run_trial`."""

import json

import numpy as np
import pytest
from input_files import write_class_directories, write_study

from paretotta.orchestrator import run_trial

HOOKED_MODEL_SOURCE = """
import torch
from model import group

def build():
    model = group()
    model.register_forward_hook(lambda module, inputs, logits: {output_expression})
    return model
"""


def write_hooked_model(directory, output_expression):
    """Write a model that returns `output_expression`, a function of `logits`, and return its spec."""
    model_path = directory / "hooked.py"
    model_path.write_text(HOOKED_MODEL_SOURCE.format(output_expression=output_expression))
    return f"{model_path}:build"


@pytest.mark.parametrize(
    ("protocol", "sample_count"),
    [("continual", 40), ("mixed", 40), ("correlated", 40), ("gradual", 360), ("standard", 40), ("label-shift", 400)],
)
def test_images_stay_aligned_with_labels(tmp_path, protocol, sample_count):
    corruptions = ["fog"] if protocol in ("standard", "label-shift") else ["snow", "fog"]
    study = write_study(tmp_path, model="model.py:perfect", method="source", protocol=protocol, corruption=corruptions)
    rows = run_trial(study)
    expected = [[corruption, sample_count, 100] for corruption in corruptions]
    assert rows[["corruption", "samples", "accuracy"]].to_numpy().tolist() == expected
    assert not rows["collapsed"].any()


def test_study_column_reproduces_trial(tmp_path):
    write_class_directories(tmp_path / "clean")
    study = write_study(
        tmp_path,
        method={"name": "eata+paretosam", "ng": 3},
        source_data="clean",
        protocol="label-shift",
        samples=20,
        seed=4,
    )
    original = run_trial(study).iloc[0]
    rerun = run_trial(json.loads(original["study"])).iloc[0]
    assert rerun["trial_id"] == original["trial_id"]
    assert rerun["predictions_hash"] == original["predictions_hash"]


def test_samples_after_divergence_count_as_wrong(tmp_path):
    study = write_study(
        tmp_path, protocol="continual", corruption=["fog", "snow"], lr=3e37, optimizer="adam", method="tent+pareto"
    )
    fog, snow = run_trial(study).itertuples()
    assert (fog.diverged, snow.diverged, fog.samples, snow.samples, snow.accuracy) == (True, True, 40, 40, 0)
    assert 0 < fog.accuracy <= 40
    assert (fog.collapsed, snow.collapsed, np.isnan(fog.collapse_at)) == (False, False, True)


@pytest.mark.parametrize("method", ["source", "tent+paretosam", "eta", "roid", "cotta", "memo"])
def test_negative_infinite_logits_are_not_divergence(tmp_path, method):
    model = write_hooked_model(tmp_path, "logits.index_fill(1, torch.tensor([1]), -torch.inf)")
    row = run_trial(write_study(tmp_path, model=model, method=method, views=2)).iloc[0]
    assert not row["diverged"]
    assert row["accuracy"] > 0


@pytest.mark.parametrize("output_expression", ["logits.softmax(1)", "(logits,)", "{'logits': logits}"])
def test_class_restriction_supports_each_output_format(tmp_path, output_expression):
    write_class_directories(tmp_path / "photos", (None, "b", None, "d"))
    (tmp_path / "classes.txt").write_text("a\nb\nc\nd")
    model = write_hooked_model(tmp_path, output_expression)
    study = write_study(
        tmp_path, dataset="photos", corruption="all", classes="classes.txt", outputs="present", parameters="1", lr=0.1
    )
    expected_hash = run_trial(study).at[0, "predictions_hash"]
    assert run_trial(study, model=model).at[0, "predictions_hash"] == expected_hash
