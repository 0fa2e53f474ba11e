"""A trial id changes with every input that determines the result, and with no other input."""

import os
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest
from input_files import MODEL_SOURCE, write_class_directories, write_study
from PIL import Image
from source_edits import replace_in_file

from paretotta.datasets import images
from paretotta.orchestrator import run_trial
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.planning import plan_study
from paretotta.orchestrator.preparation.preparer import TrialPreparer

pytestmark = pytest.mark.slow

NETWORK_SOURCE = '''
"""A model."""
import json, os, pathlib
import numpy as np
import torch
from torch import nn
import blocks
from lib import arch

DIRECTORY = pathlib.Path(__file__).parent
SCALE = 2.0
UNUSED = 1

def unused():
    return 1

def increment(x):
    return x + 1

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = arch.network(nn.GroupNorm(json.loads((DIRECTORY / "config.json").read_text())["groups"], 8))
        self.offset = torch.from_numpy(np.load(DIRECTORY / "offset.npy"))
        self.temperature = 1.5
        self.single_image_scale = 3
        self.loaded_from = str(DIRECTORY)

    def forward(self, x):
        """The logits."""
        if len(x) == 1:
            x = increment(x) * self.single_image_scale  # The probe batch does not reach this line.
        runtime_scale = float(os.environ["RUNTIME_SCALE"]) + float((DIRECTORY / "runtime_scale.txt").read_text())
        return blocks.squash(self.body(x) * SCALE + self.offset) / self.temperature * runtime_scale

    def training_step(self, batch):
        return 1

def build():
    net = Net()
    net.body[1].eps = float(os.environ["EPS"])
    return net
'''
METHOD_SOURCE = '''
import json, os, pathlib
import helper
from paretotta.methods import Objective, entropy

class Custom(Objective):
    weight = 1.0

    def losses(self, images, logits, forward):
        """Entropy."""
        config = json.loads(pathlib.Path(__file__).with_name("method.json").read_text())
        return self.scaled(entropy(logits)) * config["gain"] * float(os.getenv("GAIN")), None

    def scaled(self, losses):
        return helper.SCALE * self.weight * losses

    def plot(self):
        return 1

def median(groups):
    return groups.rows.median(0).values
'''
PROJECT_FILES = {
    "net.py": NETWORK_SOURCE,
    "method.py": METHOD_SOURCE,
    "blocks.py": "def squash(x): return x.tanh()\ndef other(x): return x",
    "helper.py": "SCALE = 1\nOTHER = 1",
    "config.json": '{"groups": 2}',
    "method.json": '{"gain": 1}',
    "runtime_scale.txt": "0.5",
    "src/lib/__init__.py": "",
    "src/lib/arch.py": MODEL_SOURCE,
}


def compute_trial_id(study_path, **overrides):
    (trial,) = plan_study(study_path, overrides).trials
    return TrialPreparer().prepare(trial).id


@pytest.fixture
def study_path(tmp_path, monkeypatch):
    """A study whose model and method read modules, data files and environment variables."""
    directory = tmp_path / "project"
    path = write_study(directory, model="net.py:build", method="method.py:Custom+method.py:median", lr=0.001)
    for name, text in PROJECT_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    np.save(directory / "offset.npy", np.zeros(4, np.float32))
    monkeypatch.syspath_prepend(directory / "src")
    for name, value in {"EPS": "1e-5", "RUNTIME_SCALE": "0.5", "GAIN": "1"}.items():
        monkeypatch.setenv(name, value)
    return path


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("net.py", "temperature = 1.5", "temperature = 1.5000001"),
        ("net.py", "single_image_scale = 3", "single_image_scale = 4"),
        ("net.py", "SCALE = 2.0", "SCALE = 3.0"),
        ("net.py", "x + 1", "x + 2"),
        ("net.py", "    return net", "    net.body[0].register_forward_hook(lambda m, i, o: None)\n    return net"),
        ("blocks.py", "tanh", "sin"),
        ("config.json", "2", "4"),
        ("runtime_scale.txt", "0.5", "0.6"),
        ("src/lib/arch.py", "ReLU", "Tanh"),
        ("src/lib/arch.py", "*= 20", "*= 21"),
        ("method.py", "weight = 1.0", "weight = 2.0"),
        ("method.py", "* losses", "* losses**2"),
        ("method.py", "median(0)", "max(0)"),
        ("method.py", "    def plot(self):", "    def predict(self, logits):"),
        ("helper.py", "SCALE = 1", "SCALE = 2"),
        ("method.json", "1", "2"),
    ],
)
def test_relevant_edit_changes_id(study_path, name, old, new):
    original_id = compute_trial_id(study_path)
    replace_in_file(study_path.parent / name, old, new)
    assert compute_trial_id(study_path) != original_id


def test_settings_variables_tensors_and_pixels_change_id(study_path, monkeypatch):
    directory = study_path.parent
    variants = [
        {},
        {"seed": 1},
        {"ng": 2},
        {"severity": 4},
        {"samples": 20},
        {"batch_size": 8},
        {"precision": "bf16"},
        {"protocol": "continual"},
        {"parameters": "all"},
    ]
    trial_ids = [compute_trial_id(study_path, **overrides) for overrides in variants]
    for name in ("EPS", "RUNTIME_SCALE", "GAIN"):
        monkeypatch.setenv(name, "0.25")
        trial_ids.append(compute_trial_id(study_path))
    for name, values in (("offset", np.ones(4, np.float32)), ("data/fog", np.load(directory / "data/snow.npy"))):
        np.save(directory / f"{name}.npy", values)
        trial_ids.append(compute_trial_id(study_path))
    assert len(set(trial_ids)) == len(trial_ids)


def test_irrelevant_edits_preserve_id(study_path, monkeypatch):
    original_id = compute_trial_id(study_path)
    directory = study_path.parent
    edits = [
        ("net.py", '"""A model."""', "# A comment\n\n\nimport math"),
        ("net.py", '"""The logits."""', '"""offset"""'),
        ("net.py", "self.body(x) * SCALE + self.offset", "\n(self.body( x )*SCALE)\n  + self.offset,\n"),
        ("net.py", '["groups"]', "['groups']"),
        ("net.py", "def increment(x):", "def increment(x: torch.Tensor) -> 'Tensor':"),
        ("net.py", "UNUSED = 1", "UNUSED = 2"),
        ("net.py", "return 1", "return 2"),
        ("net.py", "def build():", "class Other(nn.Module): pass\ndef build():\n    print('loading')"),
        ("blocks.py", "other(x): return x", "other(x): return -x"),
        ("src/lib/arch.py", "def bare()", "def barer()"),
        ("method.py", "return 1", "return 2"),
        ("method.py", '"""Entropy."""', "# Entropy."),
        ("method.py", "weight = 1.0", "weight: float = 1.0"),
        ("net.py", "class Net(nn.Module):", "class Net(nn.Module):\n    temperature: float"),
        ("helper.py", "OTHER = 1", "OTHER = 2"),
    ]
    for name, old, new in edits:
        replace_in_file(directory / name, old, new)
    assert compute_trial_id(study_path) == original_id

    (directory / "net.py").write_bytes((directory / "net.py").read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    moved_directory = directory.rename(directory.with_name("moved"))
    monkeypatch.syspath_prepend(moved_directory / "src")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert compute_trial_id(moved_directory / "study.yaml", lr="1e-3", samples=40, device="cpu") == original_id


def test_id_is_equal_across_processes(study_path):
    script = "import sys; from paretotta.orchestrator import run_trial; print(run_trial(sys.argv[1]).trial_id[0])"
    import_paths = [str(study_path.parent / "src"), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, import_paths)), "PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-P", "-c", script, study_path], env=environment, text=True)
    assert output.strip() == compute_trial_id(study_path)


def test_equivalent_method_entries_share_id(tmp_path):
    study_path = write_study(tmp_path)
    methods = [
        "TENT w/ Pareto",
        {"name": "tent", "descend": "pareto", "label": "x"},
        {"name": "tent+sam", "perturb": "none", "descend": "pareto"},
    ]
    assert len({compute_trial_id(study_path, method=method) for method in methods}) == 1


def test_edit_of_dynamically_resolved_member_changes_id(tmp_path):
    source = """
        from paretotta.methods import Objective, entropy
        class Custom(Objective):
            defaults = {"k": "a"}
            def losses(self, images, logits, forward): return getattr(self, "loss_" + self.options["k"])(logits), None
            def loss_a(self, logits): return entropy(logits)
    """
    (tmp_path / "method.py").write_text(dedent(source))
    study_path = write_study(tmp_path, method="method.py:Custom")
    original_id = compute_trial_id(study_path)
    replace_in_file(tmp_path / "method.py", "return entropy", "return 2 * entropy")
    assert compute_trial_id(study_path) != original_id


def test_different_decoded_pixels_change_id(tmp_path, monkeypatch):
    write_class_directories(tmp_path / "photos")
    study_path = write_study(tmp_path, dataset="photos", corruption="all")
    original_id = compute_trial_id(study_path)
    monkeypatch.setattr(images, "resize_image", lambda image, side: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT))
    assert compute_trial_id(study_path) != original_id


def test_caller_module_does_not_shadow_study_module(tmp_path, monkeypatch):
    study_path = write_study(tmp_path / "study", model="custom.py:build", method="source")
    (study_path.parent / "custom.py").write_text(
        "import model\nfrom torch import nn\nclass Custom(nn.Module):\n"
        "    def forward(self, x): return model.Reader.forward(self, x)\ndef build(): return Custom()"
    )
    original_row = run_trial(study_path).iloc[0]
    (tmp_path / "model.py").write_text(MODEL_SOURCE)
    replace_in_file(tmp_path / "model.py", "return -(", "return +(")
    monkeypatch.syspath_prepend(tmp_path)
    caller_module = __import__("model")
    try:
        row = run_trial(study_path).iloc[0]
        assert sys.modules["model"] is caller_module
    finally:
        del sys.modules["model"]
    assert (row["trial_id"], row["accuracy"]) == (original_row["trial_id"], 100)


def test_deferred_import_of_user_module_is_rejected(tmp_path):
    study_path = write_study(tmp_path, model="custom.py:build")
    (tmp_path / "custom.py").write_text(
        "from model import Reader\nclass Custom(Reader):\n    def forward(self, x):\n        import model\n"
        "def build(): return Custom()"
    )
    with pytest.raises(StudyError, match=r"forward imports model while it runs.*Import it at the top"):
        compute_trial_id(study_path)


def test_package_outside_worker_import_path_is_rejected(tmp_path):
    study_path = write_study(tmp_path, model="custom.py:build")
    (tmp_path / "packages/external-1.dist-info").mkdir(parents=True)
    (tmp_path / "packages/external_model.py").write_text(MODEL_SOURCE)
    (tmp_path / "custom.py").write_text(
        f"import sys; sys.path.append('{tmp_path}/packages')\nfrom external_model import group as build"
    )
    with pytest.raises(StudyError, match=r"external_model is imported from .*packages, which the workers do not have"):
        compute_trial_id(study_path)
