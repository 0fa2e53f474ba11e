import shutil

import pytest
from cli_process import PROJECT_ROOT

from paretotta.orchestrator.identity import source_files


@pytest.fixture
def source_root(tmp_path, monkeypatch):
    """A copy of paretotta's source, from which code versions are computed instead of the installed one."""
    for package in ("datasets", "methods", "orchestrator"):
        shutil.copytree(PROJECT_ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(source_files, "_get_package_directory", lambda package: tmp_path / package)
    return tmp_path
