"""The wheel contains every file, and runs outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from cli_process import PROJECT_ROOT


@pytest.mark.slow
def test_demo_runs_from_installed_wheel(tmp_path, monkeypatch, demo_cache):
    monkeypatch.setenv("PARETOTTA_CACHE", str(demo_cache))
    source = tmp_path / "source"
    home = tmp_path / "mon été"
    for package in ("datasets", "methods", "orchestrator"):
        shutil.copytree(PROJECT_ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(PROJECT_ROOT / file, source)
    expected_files = {f"paretotta/{file.relative_to(source)}" for file in source.glob("*/**/*") if file.is_file()}
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    (wheel,) = source.glob("dist/*.whl")
    # Every file, and no top-level `datasets` to shadow Hugging Face's.
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected_files

    venv.create(home / "env")
    python = home / "env/bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel],
        check=True,
        capture_output=True,
    )
    # A plain path entry provides this environment's dependencies without the editable install of the checkout.
    (packages,) = home.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    working_directory = home / "empty"
    working_directory.mkdir()
    module_path = subprocess.check_output(
        [python, "-c", "import paretotta.methods as m; print(m.__file__)"], cwd=working_directory, text=True
    )
    assert module_path.startswith(str(packages))
    process = subprocess.run(
        [home / "env/bin/paretotta", "run", "demo", "seed=0", "samples=50"],
        cwd=working_directory,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert "Ran 16 trials" in process.stdout
    assert (working_directory / "results/demo/report/index.html").exists()
