"""A message about a missing extra gives a command that installs it into this environment, without a clone."""

import shlex
import sys
import sysconfig
import tomllib
from importlib.metadata import PackageNotFoundError

import pytest
from cli_process import PROJECT_ROOT
from input_files import write_study
from packaging.requirements import Requirement

from paretotta.orchestrator import run_trial
from paretotta.orchestrator.commands import format_extra_command, format_install_command
from paretotta.orchestrator.errors import StudyError

PYPROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", EXTRAS)
def test_command_names_the_requirements_of_the_extra(extra):
    first, *others = map(shlex.split, format_extra_command(extra).split(" && "))
    assert first[:2] == ["pip", "install"]
    assert list(map(Requirement, first[2:])) == list(map(Requirement, EXTRAS[extra]))
    without_dependencies = PYPROJECT["dependency-groups"].get(extra, [])
    assert others == [["pip", "install", "--no-deps", requirement] for requirement in without_dependencies]


def test_environment_without_pip_gets_a_uv_command(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    expected = ["uv", "pip", "install", "--python", sys.executable, "a>=1"]
    assert shlex.split(format_install_command("a>=1")) == expected


@pytest.mark.parametrize(
    ("module", "extra", "keys"),
    [
        ("pyautoattack", "robustbench", {"model": "robustbench:Standard"}),
        ("diffusers", "dda", {"method": "dda", "diffusion": "data"}),
        ("transformers", "hf", {"model": "hf:microsoft/resnet-50"}),
        ("open_clip", "clip", {"model": "clip:ViT-B-32/openai"}),
        ("torchjd", "torchjd", {"method": "tent+upgrad"}),
    ],
)
def test_missing_extra_gives_its_command(tmp_path, monkeypatch, module, extra, keys):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(StudyError) as raised:
        run_trial(write_study(tmp_path, **keys))
    assert format_extra_command(extra) in str(raised.value)


def test_robustbench_subset_gives_the_command(tmp_path, monkeypatch):
    def find_no_distribution(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr("paretotta.datasets.subsets.distribution", find_no_distribution)
    with pytest.raises(StudyError) as raised:
        run_trial(write_study(tmp_path, subset="robustbench"))
    assert format_extra_command("robustbench") in str(raised.value)
