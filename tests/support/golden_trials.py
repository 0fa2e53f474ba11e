"""Small trials of every method, update and protocol, whose results are committed in tests/data/golden.json.

The trials are run only through the documented interface, so that an earlier release can run them too.
"""

import hashlib
import json
import shutil
import warnings
from itertools import product
from pathlib import Path

import guided_diffusion
import numpy as np
import pandas as pd
import torch
from diffusers import UNet2DModel
from PIL import Image
from trace_networks import TRACES, create_network

from paretotta.methods.registry.catalog import METHODS
from paretotta.methods.registry.updates import UPDATES
from paretotta.orchestrator import run_study

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
CORRUPTIONS = ["fog", "snow"]
IMAGE_COUNT = 60
PROTOCOLS = [
    f"{corruption_order}+{class_order}"
    for corruption_order, class_order in product(
        ["reset", "continual", "gradual", "mixed"], ["shuffled", "label-shift", "correlated"]
    )
]
# This code determines the trial ids of tests/data/store-0.2.0.
MODEL_SOURCE = """
import torch
from torch import nn

def build_network(first_norm, second_norm):
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), first_norm, nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2, padding=1, bias=False), second_norm, nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)),
    )

def bn(dtype):
    return build_network(nn.BatchNorm2d(8), nn.BatchNorm2d(16)).to(getattr(torch, dtype))

def gn(dtype):
    return build_network(nn.GroupNorm(2, 8), nn.GroupNorm(4, 16)).to(getattr(torch, dtype))
"""
LEARNING_RATES = {"bn": 0.01, "gn": 0.001}
# With their defaults, these methods would be slow, or would not reach all their branches on 120 images.
METHOD_OPTIONS = {
    "cmf": {"parameters": "all", "steps": 4},
    "cotta": {"views": 2},
    "dda": {"diffusion_steps": 2},
    "eata": {"fisher_alpha": 50},
    "memo": {"views": 4},
    "rdumb": {"reset_every": 5},
    "rotta": {"bank_size": 16, "lr": 0.5},
    "sotta": {"bank_size": 16, "bank_threshold": 0.6},
    "t3a": {"supports": 3},
}
OPTION_VARIANTS = [
    {"name": "tent", "optimizer": "adam"},
    {"name": "tent", "optimizer": "nesterov"},
    {"name": "tent", "weight_decay": 0.1},
    {"name": "tent", "steps": 2},
    {"name": "tent", "score": "after"},
    {"name": "tent", "parameters": "all"},
    {"name": "tent", "reset_every": 3},
    {"name": "tent+pareto", "ng": 3},
    {"name": "tent+pareto", "solver": "frank-wolfe"},
    {"name": "tent+paretosam", "descend": "mean"},
    {"name": "tent+paretosam", "perturb": "mean"},
    # With BatchNorm, this gives a recovery on five of the eight batches.
    {"name": "sar", "recovery_threshold": 0.53},
]
# The others run in float64, because in float32 the processor moves an ill-conditioned method's NLL by up to 4e-3.
FLOAT32_METHODS = ["source", "tent", "tent+pareto", "sar+paretosam"]
# These have no declared version, so only the shared version can account for a change of their results.
USER_METHODS = ["objective.py:PseudoLabel+paretosam", "adapter.py:Rebalance"]


def write_golden_inputs(directory):
    """Write the datasets, models and method files of the golden trials to `directory`."""
    _write_datasets(directory)
    _write_models(directory)
    for path in EXAMPLES_DIRECTORY.glob("*.py"):
        shutil.copy(path, directory)


def _write_datasets(directory):
    """Write the corrupted and the clean images. Integer arithmetic makes the pixels the same on every processor."""
    images = TRACES["images"].reshape(-1, 3, 8, 8).transpose(0, 2, 3, 1).astype(np.int64)
    labels = np.arange(IMAGE_COUNT) % 10
    (directory / "data").mkdir(parents=True)
    np.save(directory / "data/labels.npy", np.tile(labels, 5))
    for index, corruption in enumerate(CORRUPTIONS):
        clean = images[index * IMAGE_COUNT : (index + 1) * IMAGE_COUNT]
        severities = [(clean * (20 - severity) + 255 * index * severity) // 20 for severity in range(1, 6)]
        np.save(directory / f"data/{corruption}.npy", np.concatenate(severities).astype(np.uint8))
    for index, image in enumerate(images[-20:]):
        class_directory = directory / f"clean/{index % 10}"
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(np.uint8)).save(class_directory / f"{index:02}.png")


def _write_models(directory):
    (directory / "model.py").write_text(MODEL_SOURCE)
    for norm in LEARNING_RATES:
        torch.save(create_network(norm).state_dict(), directory / f"{norm}.pt")
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [32]}
    unet = UNet2DModel(8, layers_per_block=1, add_attention=False, **blocks)
    unet.load_state_dict(
        guided_diffusion.create_weights({name: tuple(value.shape) for name, value in unet.state_dict().items()})
    )
    unet.save_pretrained(directory / "unet")


def list_specifications():
    """Return each trial's method entry and study keys. `norm` selects the model."""
    objectives = [name for name, method in METHODS.items() if method.is_objective]
    names = [*METHODS, *(f"tent+{update}" for update in UPDATES), *USER_METHODS, "tent+update.py:median"]
    names += [f"{objective}+paretosam" for objective in objectives if objective != "tent"]
    methods = [{"name": name} | METHOD_OPTIONS.get(name.partition("+")[0], {}) for name in names] + OPTION_VARIANTS
    specifications = [
        {"method": method, "norm": norm}
        for method, norm in product(methods, LEARNING_RATES)
        if norm == "bn" or method["name"] not in ("norm", "alpha-bn")
    ]
    settings = [{"protocol": protocol, "seed": 7, "severity": 2, "samples": 30} for protocol in PROTOCOLS]
    settings += [{"repeats": 2}, {"batch_size": 1}, {"subset": "test"}]
    specifications += [{"method": {"name": "tent+pareto"}, "norm": "gn"} | setting for setting in settings]
    specifications.append({"method": {"name": "tent", "batch_statistics": False}, "norm": "bn"})
    for name, norm in product(FLOAT32_METHODS, LEARNING_RATES):
        specifications.append({"method": {"name": name}, "norm": norm, "dtype": "float32"})
    return specifications


def format_trial_name(specification):
    """Format the key of `specification` in golden.json, such as "tent steps=2 norm=bn"."""
    method = dict(specification["method"])
    study_keys = {key: value for key, value in specification.items() if key != "method"}
    return " ".join([method.pop("name"), *(f"{key}={value}" for key, value in (method | study_keys).items())])


def _create_case(specification):
    """Convert `specification` to an item of a study's `cases`."""
    case = dict(specification)
    norm = case.pop("norm")
    case["model"] = {"name": f"model.py:{norm}", "weights": f"{norm}.pt", "dtype": case.pop("dtype", "float64")}
    case["lr"] = LEARNING_RATES[norm]
    case["method"] = case["method"] | {"label": format_trial_name(specification)}
    if case.get("protocol", "").startswith("reset"):
        case["corruption"] = CORRUPTIONS[0]
    return case


def _summarize_outcomes(outcomes):
    # Only a gradual stream has the column `severity`.
    order = outcomes.filter(["corruption", "severity", "image", "label"]).to_csv(index=False, lineterminator="\n")
    losses = -np.log(outcomes["label_probability"].to_numpy())
    return {
        "order": hashlib.sha256(order.encode()).hexdigest()[:16],
        "predictions": "".join(map(str, outcomes["prediction"])),
        "nll": [round(float(quarter.mean()), 6) for quarter in np.array_split(losses, 4)],
    }


def run_golden_trials(directory, specifications, device="cpu"):
    """Return, by name, a hash of the stream's order, the predicted classes and the NLL of each quarter."""
    write_golden_inputs(directory)
    study = {
        "dataset": "data",
        "corruption": CORRUPTIONS,
        "protocol": "continual",
        "batch_size": 16,
        "seed": 1,
        "source_data": "clean",
        "diffusion": "unet",
        "device": device,
        "deterministic": False,
        "cases": [_create_case(specification) for specification in specifications],
    }
    (directory / "study.yaml").write_text(json.dumps(study))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*near chance")
        results = run_study(directory / "study.yaml", directory / "output", local=True)
    plan = pd.read_parquet(directory / "output/plan.parquet")
    trial_ids = dict(zip(plan["label"], plan["trial_id"], strict=True))
    return {
        name: _summarize_outcomes(results.predictions(trial_ids[name]))
        for name in map(format_trial_name, specifications)
    }
