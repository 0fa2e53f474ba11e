"""Tests that `source` runs its stream batch by batch, like every other method, and shares no predictions."""

import runpy
from collections import Counter

import pytest
import torch
from input_files import write_study
from PIL import Image
from torch.nn.modules.module import register_module_forward_hook

from paretotta.orchestrator import run_study, run_trial

# From a batch size of 8, the model thresholds the brightness at the batch's mean instead of at 0.5.
THRESHOLD_MODEL_SOURCE = """
import torch

class ThresholdModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([-10.0, 10.0]))

    def forward(self, images):
        brightness = images.mean((1, 2, 3))
        threshold = brightness.mean() if len(images) >= 8 else 0.5
        return (brightness - threshold)[:, None] * self.weight
"""
# Half of class 0 is brighter than 0.5, and all of it is darker than the dataset's mean.
GRAY_LEVELS = [120, 140] * 8 + [220] * 16
LABELS = [0] * 16 + [1] * 16


def write_gray_images(directory):
    for index, (level, label) in enumerate(zip(GRAY_LEVELS, LABELS, strict=True)):
        class_directory = directory / str(label)
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (level, level, level)).save(class_directory / f"{index}.png")


def compute_reference_accuracy(model, batch_size):
    images = torch.tensor(GRAY_LEVELS).div(255).view(-1, 1, 1, 1).expand(-1, 3, 8, 8)
    predictions = torch.cat([model(batch).argmax(1) for batch in images.split(batch_size)])
    return 100 * (predictions == torch.tensor(LABELS)).double().mean().item()


def test_source_uses_batch_size(tmp_path):
    model_path = tmp_path / "threshold.py"
    model_path.write_text(THRESHOLD_MODEL_SOURCE)
    write_gray_images(tmp_path / "images")
    model = runpy.run_path(str(model_path))["ThresholdModel"]().eval()
    study = {"dataset": str(tmp_path / "images"), "model": f"{model_path}:ThresholdModel", "method": "source"}
    # The large batch runs first, so that its predictions would be available for reuse.
    assert run_trial(study, batch_size=32).at[0, "accuracy"] == compute_reference_accuracy(model, 32) == 100
    assert run_trial(study, batch_size=4).at[0, "accuracy"] == compute_reference_accuracy(model, 4) == 75


@pytest.mark.parametrize("protocol", ["standard", "mixed", "label-shift"])
def test_source_in_sweep_equals_trial_run_alone(tmp_path, no_mirror, protocol):
    study = write_study(tmp_path, method="source", protocol=protocol, seed=[0, 1, 2], batch_size=[7, 16])
    corruptions = ["fog", "snow"] if protocol == "mixed" else ["fog"]
    sweep_rows = run_study(study, tmp_path / "out", local=True, corruption=corruptions).trials
    trials = sweep_rows.groupby(["seed", "batch_size"])
    assert len(trials) == 6
    columns = ["corruption", "trial_id", "predictions_hash", "nll", "forward_passes"]
    for (seed, batch_size), rows in trials:
        expected = run_trial(study, corruption=corruptions, seed=int(seed), batch_size=int(batch_size))
        assert sorted(rows[columns].to_numpy().tolist()) == sorted(expected[columns].to_numpy().tolist())


def test_source_calls_model_once_for_each_batch(tmp_path, no_mirror):
    """Check that `seconds` times one call for each batch, and is not a share of a pass with larger batches."""
    study = write_study(tmp_path, method="source", batch_size=1)

    def count_calls_by_batch_size(seeds):
        call_counts = Counter()

        def count_call(module, inputs, output):
            if isinstance(module, torch.nn.Sequential):
                call_counts[len(output)] += 1

        with register_module_forward_hook(count_call):
            rows = run_study(study, tmp_path / f"out-{len(seeds)}", local=True, seed=seeds).trials
        assert rows["forward_passes"].tolist() == [40] * len(seeds)
        return call_counts

    # The preparation calls the model too, but equally often for any number of seeds.
    one_trial_counts = count_calls_by_batch_size([0])
    three_trial_counts = count_calls_by_batch_size([0, 1, 2])
    assert one_trial_counts[1] >= 40
    assert three_trial_counts - one_trial_counts == {1: 2 * 40}
