"""Writers of small datasets, model files and study files for tests."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

MODEL_SOURCE = """
import torch
from torch import nn

def network(norm, classes=4):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), norm, nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten())
    model.append(nn.Linear(32, classes))
    model[-1].weight.data *= 20
    return model

def group(): return network(nn.GroupNorm(2, 8))
def batch(): return network(nn.BatchNorm2d(8))
def wide(): return network(nn.GroupNorm(2, 8), 100)
def ten(): return network(nn.GroupNorm(2, 8), 10)
def leave(): raise SystemExit("no weights")
def bare(): return network(nn.Identity())

def cut_off():
    model = group()
    model[3].register_forward_hook(lambda module, inputs, output: output.detach())
    return model

class Reader(nn.Module):
    def forward(self, x):
        return -(x[:, 0, 0, 0, None] * 255 - 60 * torch.arange(4)).abs()

def perfect(): return Reader()
"""


def create_pixels(count=40, image_size=8, seed=0):
    """Return random uint8 images of shape (count, image_size, image_size, 3), and ascending labels from 0 to 3.

    The red channel of the top left pixel is 60 times the label, which the `perfect` model decodes.
    """
    labels = np.arange(count) * 4 // count
    images = np.random.default_rng(seed).integers(0, 256, (count, image_size, image_size, 3), dtype=np.uint8)
    images[:, 0, 0, 0] = 60 * labels
    return images, labels


def read_all_pixels(images):
    return images.read(np.arange(len(images.labels)))


def write_arrays(directory, corruptions=("fog", "snow"), count=40, image_size=8):
    """Write a dataset in CIFAR-10-C's layout with `count` images per severity, and return `directory`."""
    directory.mkdir(parents=True)
    for corruption_index, name in enumerate(corruptions):
        seeds = range(5 * corruption_index, 5 * corruption_index + 5)
        np.save(
            directory / f"{name}.npy", np.concatenate([create_pixels(count, image_size, seed)[0] for seed in seeds])
        )
    _, labels = create_pixels(count)
    np.save(directory / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    return directory


def write_class_directories(directory, names=("a", "b", "c", "d"), count=40, image_size=8):
    """Write the files CLASS/INDEX.png, omitting each class whose entry in `names` is None, and return `directory`."""
    images, labels = create_pixels(count, image_size)
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        if names[label]:
            class_directory = directory / names[label]
            class_directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(class_directory / f"{index:03}.png")
    return directory


def write_study(directory: Path, **keys):
    """Write study.yaml with `keys` as overrides, model.py, and data/ unless it exists. Return the study's path."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / "data").exists():
        write_arrays(directory / "data")
    (directory / "model.py").write_text(MODEL_SOURCE)
    defaults = {"dataset": "data", "model": "model.py:group", "method": "tent", "corruption": "fog", "batch_size": 16}
    study_path = directory / "study.yaml"
    study_path.write_text(yaml.safe_dump(defaults | keys, sort_keys=False))
    return study_path


def write_fault_study(directory: Path, trigger_directory: Path, tags=0, pause_seconds=0, **keys):
    """Write a study of the fault-injecting method in faulty.py, and return its path.

    Args:
        directory: Directory of the study.
        trigger_directory: Directory of the step log and of the files that trigger faults.
        tags: One tag or a list of tags. Each tag is one trial.
        pause_seconds: Delay of each step, in seconds.
        **keys: Overrides of the study's keys.
    """
    trigger_directory.mkdir(exist_ok=True)
    (trigger_directory / "log").touch()
    method = {
        "name": "faulty.py:FaultInjector+pareto",
        "trigger_directory": str(trigger_directory),
        "tag": tags,
        "pause_seconds": pause_seconds,
    }
    defaults = {"method": method, "lr": 0.01, "ng": 2}
    study_path = write_study(directory, **(defaults | keys))
    shutil.copy(Path(__file__).with_name("faulty.py"), directory)
    return study_path


def read_step_log(trigger_directory: Path):
    """Read the log of a study from `write_fault_study`, which has one row per step."""
    return pd.read_csv(trigger_directory / "log", sep=" ", names=["tag", "step", "process", "time", "memory"])
