"""Sweeps on an embedded Ray that complete, or that are rejected before their first trial."""

import re
import shutil
import sysconfig
import venv

import pandas as pd
import pytest
from cli_process import PROJECT_ROOT, list_mlflow_runs, list_trial_files, run_cli, start_cli, wait_for_exit
from input_files import MODEL_SOURCE, read_step_log, write_fault_study, write_study
from local_sweeps import assert_trials_match_standalone_runs
from servers import find_free_port

from paretotta.orchestrator import run_study
from paretotta.orchestrator.errors import ExecutionError

pytestmark = pytest.mark.slow


def test_sweep_writes_trials_summary_and_mlflow_runs(tmp_path):
    directory = shutil.copytree(PROJECT_ROOT / "examples", tmp_path / "mes études")
    user_methods = ["objective.py:PseudoLabel+paretosam", "tent+update.py:median", "adapter.py:Rebalance"]
    methods = ["source", "tent", "tent+pareto", "sar+paretosam", "roid", *user_methods]
    study = write_study(directory, method=methods, model=["model.py:group", "model.py:batch"], seed=[0, 1], lr=0.01)
    output_directory = directory / "résultats 100%"
    output = run_cli("run", study, "--out", output_directory)
    assert "Ran 32 trials" in output
    assert "±" in output
    assert "Device: cpu (" in output
    assert "mlflow ui --backend-store-uri" in output
    assert not any(noise in output for noise in ("ray", "Ray", "WARNING", "Warning", "pid="))
    assert not re.search(r"Trial \w+ \(", output), "A normal run must forward no log record."

    rows = pd.read_parquet(output_directory / "trials")
    assert rows["trial_id"].nunique() == len(rows) == 32
    assert_trials_match_standalone_runs(rows)
    summary = pd.read_parquet(output_directory / "summary.parquet")
    averages = summary.query("corruption == 'average'").set_index(["model", "method"])
    pd.testing.assert_series_equal(
        averages["std"].sort_index(), rows.groupby(["model", "method"])["accuracy"].std(), check_names=False
    )

    mtimes = {path: path.stat().st_mtime_ns for path in list_trial_files(output_directory)}
    assert "Ran 0 trials; 32 were stored already" in run_cli("run", study, "--out", output_directory)
    assert len(run_study(study, output_directory, local=True, seed=[0, 1, 2]).trials) == 48
    assert all(path.stat().st_mtime_ns == mtime for path, mtime in mtimes.items())

    copied_directory = shutil.copytree(output_directory, tmp_path / "copy")
    runs = {run.data.tags["trial_id"]: run for run in list_mlflow_runs(copied_directory)}
    assert len(runs) == len(list_mlflow_runs(copied_directory)) == 48
    row = rows.query("method == 'tent+pareto'").iloc[0]
    run_data = runs[row["trial_id"]].data
    assert (run_data.params["ng"], run_data.metrics["accuracy"]) == ("8", row["accuracy"])
    assert {"running_accuracy", "norm_ratio", "solver_gap"} <= run_data.metrics.keys()


def test_two_drivers_store_each_trial_once_and_actor_memory_is_bounded(tmp_path):
    trigger_directory = tmp_path / "triggers"
    output_directory = tmp_path / "out"
    study = write_fault_study(tmp_path, trigger_directory, seed=list(range(110)), cpus_per_trial=2)
    drivers = [start_cli("run", study, "--out", output_directory) for _ in range(2)]
    for driver in drivers:
        wait_for_exit(driver)
    assert len(pd.read_parquet(output_directory / "trials")) == len(list_mlflow_runs(output_directory)) == 110
    first_steps = read_step_log(trigger_directory).query("step == 0")
    busiest_process = first_steps["process"].mode()[0]
    memory_bytes = first_steps[first_steps["process"] == busiest_process]["memory"]
    assert len(memory_bytes) >= 50
    assert memory_bytes.iloc[-1] - memory_bytes.iloc[5] < 20e6


def test_workers_import_user_packages_and_user_site_libraries(tmp_path, monkeypatch):
    study = write_study(tmp_path, model="user.py:build")
    package_directory = tmp_path / "elsewhere/lib"
    package_directory.mkdir(parents=True)
    (package_directory / "__init__.py").touch()
    (package_directory / "arch.py").write_text(MODEL_SOURCE)
    # This library is only in the user site directory, as after `pip install --user`.
    user_site_directory = tmp_path / f"home/.local/lib/python{sysconfig.get_python_version()}/site-packages"
    (user_site_directory / "extra-1.dist-info").mkdir(parents=True)
    (user_site_directory / "extra.py").write_text("from torch import nn\nclass Same(nn.Identity): pass")
    (tmp_path / "user.py").write_text(
        f"import sys; sys.path.insert(0, {str(package_directory.parent)!r})\n"
        "import extra, torch\n"
        "from lib import arch\n"
        "def build(): return torch.nn.Sequential(arch.perfect(), extra.Same())"
    )
    # The new environment enables the user site directory, and gets its other packages from the tests' environment.
    venv.create(tmp_path / "env", system_site_packages=True)
    site_directory = next(tmp_path.glob("env/lib/*/site-packages"))
    (site_directory / "parent.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("PYTHONUSERBASE", raising=False)
    output = run_cli("run", study, "method=source", "--out", tmp_path / "out", prefix=[tmp_path / "env/bin/python"])
    assert "100.0" in output


def test_unsatisfiable_request_fails_immediately(tmp_path):
    with pytest.raises(ExecutionError, match="needs 4096 CPU, which no node has"):
        run_study(write_study(tmp_path, cpus_per_trial=4096, device="cpu"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["severity=6"], "severity must be 1 to 5"),
        (["seed=[0,", "1]"], "Check indentation, brackets"),
        (["samples=41"], "only 40 images"),
        (["--out", "study.yaml/out"], "Cannot write to study.yaml/out"),
        (["device=cpu", "--address", "127.0.0.1:{port}"], "No Ray cluster answers"),
    ],
)
def test_invalid_input_gives_one_error_and_no_trial(tmp_path, arguments, message):
    arguments = [argument.format(port=find_free_port()) for argument in arguments]
    output = run_cli("run", write_study(tmp_path), *arguments, exit_code=1, cwd=tmp_path)
    assert output.count("error: ") == 1
    assert message in output
    assert not list(tmp_path.rglob("trials"))
