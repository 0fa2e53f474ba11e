"""The tutorial's commands run in order, on fewer images and seeds, and make the files that it names."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from cli_process import PROJECT_ROOT

from paretotta.orchestrator import load_results
from paretotta.orchestrator.cli import app

TUTORIAL_TEXT = (PROJECT_ROOT / "docs/tutorial.md").read_text()


def scale_down_arguments(arguments):
    overrides = []
    if arguments[0] in ("run", "search") and "--local" not in arguments:
        overrides += ["samples=40", "seed=[0,1]", "--local"]
    if arguments[0] == "search":
        overrides += ["search.budget=2", "clean_samples=40"]
    return arguments + overrides


@pytest.mark.slow
def test_tutorial_commands_create_the_documented_files(tmp_path, monkeypatch, capsys, no_mirror):
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL_TEXT, re.DOTALL):
        if language != "sh":
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
            continue
        for program, *arguments in map(shlex.split, block.splitlines()):
            if program == "python":
                training_output = subprocess.check_output(
                    [sys.executable, PROJECT_ROOT / arguments[0], *arguments[1:]], text=True
                )
            elif program == "cd":
                monkeypatch.chdir(arguments[0])
            else:
                # Only the last command's figures are named.
                monkeypatch.setattr(
                    "paretotta.orchestrator.report.contents.MAX_SETTINGS_WITH_FIGURES", int(arguments[0] == "report")
                )
                assert (program, app(scale_down_arguments(arguments), standalone_mode=False)) == ("paretotta", None)
    assert f"{load_results('results/clean').trials['accuracy'].item():.1f}%" in training_output
    assert "kept " in capsys.readouterr().out
    documented_paths = re.findall(r"`(results/\S+\.\w+)`", TUTORIAL_TEXT)
    assert len(documented_paths) == 6
    assert [name for name in documented_paths if not (tmp_path / "paper" / name).exists()] == []
    assert "Ours" in (tmp_path / "paper/results/paper/report/latex/error.tex").read_text()
