"""Sweeps on an embedded Ray in which a trial, an actor, the driver, a daemon or the disk fails."""

import ipaddress
import re
import shlex
import signal
from pathlib import Path

import pandas as pd
import pytest
from cli_process import (
    can_mount,
    filter_alive,
    list_descendants,
    list_mlflow_runs,
    list_trial_files,
    run_cli,
    start_cli,
    wait_for_exit,
)
from input_files import read_step_log, write_fault_study, write_study
from servers import wait_until

pytestmark = pytest.mark.slow

FAULTY_ADAPTER = """
import ctypes, logging, sys, time, torch
from paretotta.methods import Adapter

class Faulty(Adapter):
    defaults = {"fault": "", "log": ""}

    def step(self, images):
        fault = self.options["fault"]
        with open(self.options["log"], "a") as log:
            print(fault, file=log)
        print("about to", fault)
        logging.basicConfig(format="user log: %(message)s")
        logging.getLogger("user").warning("configured")
        logger = logging.getLogger("paretotta.methods.test")
        logger.info("Below the driver's level.")
        logger.warning("Every trial falls back.")
        logger.warning("Fallback before %s.", fault)
        if fault == "exit": sys.exit("my checkpoint is missing")
        if fault == "segv": ctypes.string_at(0)
        if fault == "sleep": time.sleep(1e6)
        if fault == "spin in C": ctypes.PyDLL(None).system(b"exec sleep 12")
        if fault == "raise": raise KeyError("injected")
        if fault == "cuda": raise torch.AcceleratorError("CUDA error: " + "illegal memory access")
        return self.forward(images)
"""


@pytest.fixture
def trigger_directory(tmp_path):
    """The directory of the step log and the trigger files of `faulty.FaultInjector`."""
    return tmp_path / "triggers"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def list_socket_addresses(processes):
    """Return the local and remote IP addresses of the sockets of `processes`."""
    return [
        ipaddress.ip_address(endpoint.ip.removeprefix("::ffff:"))
        for process in filter_alive(processes)
        for connection in process.net_connections("inet")
        for endpoint in (connection.laddr, connection.raddr)
        if endpoint
    ]


def test_failed_trial_does_not_stop_sweep_and_is_the_only_rerun(tmp_path, trigger_directory, output_directory):
    study = write_fault_study(tmp_path, trigger_directory, list(range(10)), batch_size=1, checkpoint_seconds=0)
    (trigger_directory / "raise-3").touch()
    (trigger_directory / "die-5-at-35").touch()
    (trigger_directory / "interrupt-7-at-10").touch()
    assert "9 done, 0 running, 1 failed" in run_cli("run", study, "--out", output_directory, exit_code=1)
    assert "1 failed: RuntimeError: injected fault" in run_cli("status", output_directory)
    assert "Missing: FaultInjector+pareto (tag=3) on fog" in (output_directory / "report/index.html").read_text()
    # The trial of the killed actor resumed from the checkpoint of the previous batch.
    assert read_step_log(trigger_directory).query("tag == 5")["step"].tolist() == [*range(36), *range(35, 40)]
    # The trial whose exception escaped its actor also resumed, in a new process.
    interrupted_steps = read_step_log(trigger_directory).query("tag == 7")
    assert interrupted_steps["step"].tolist() == [*range(11), *range(10, 40)]
    assert interrupted_steps["process"].nunique() == 2

    (trigger_directory / "raise-3").unlink()
    assert "Ran 1 trials; 9 were stored" in run_cli("run", study, "--local", "--out", output_directory)
    assert not [*output_directory.glob("failures/*"), *output_directory.glob("checkpoints/*")]
    rows = pd.read_parquet(output_directory / "trials")
    assert (len(rows), rows["predictions_hash"].nunique()) == (10, 1)


def test_killed_or_interrupted_driver_leaks_no_process_and_resumes(tmp_path, trigger_directory, output_directory):
    study = write_fault_study(tmp_path, trigger_directory, list(range(4)), batch_size=1, checkpoint_seconds=0)

    def is_blocked_at(step):
        has_reached_step = not read_step_log(trigger_directory).query(f"tag == 2 and step == {step}").empty
        return has_reached_step and len(list_trial_files(output_directory)) >= 2

    for step, signal_number, exit_code in ((20, signal.SIGKILL, -9), (36, signal.SIGINT, 130)):
        hold_path = trigger_directory / f"hold-2-at-{step}"
        hold_path.touch()
        driver = start_cli("run", study, "--out", output_directory)
        wait_until(lambda step=step: is_blocked_at(step))
        wait_until(lambda: "1 running" in run_cli("status", output_directory))
        processes = list_descendants(driver)
        addresses = list_socket_addresses(processes)
        assert addresses
        assert all(address.is_loopback for address in addresses)
        driver.send_signal(signal_number)
        wait_for_exit(driver, exit_code)
        wait_until(lambda processes=processes: not filter_alive(processes), 60)
        assert "will resume from a checkpoint" in run_cli("status", output_directory)
        hold_path.unlink()
    run_cli("run", study, "--local", "--out", output_directory)
    assert read_step_log(trigger_directory).query("step == 0")["tag"].tolist().count(2) == 1
    rows = pd.read_parquet(output_directory / "trials")
    assert (len(rows), rows["predictions_hash"].nunique(), len(list_mlflow_runs(output_directory))) == (4, 1, 4)


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
def test_full_disk_preserves_finished_trials(tmp_path, monkeypatch, output_directory):
    # MLflow's database is on another file system, so that the trials are certain to be what fills the disk.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    study = write_study(tmp_path, seed=list(range(40)))
    mount_directory = tmp_path / "small"
    mount_directory.mkdir()
    # The tmpfs ends with the namespace, so the script copies the results to `output_directory`.
    script = 'mount -t tmpfs -o size=300k none "$0" && "$@"; code=$?; cp -r "$0/out" "$0/../out"; exit $code'
    prefix = ["unshare", "-rm", "sh", "-c", script, mount_directory]
    output = run_cli("run", study, "--out", mount_directory / "out", prefix=prefix, exit_code=1)
    assert "No space left on device" in output
    stored_count = len(pd.read_parquet(output_directory / "trials"))
    assert 0 < stored_count < 40
    assert f"Ran {40 - stored_count} trials" in run_cli("run", study, "--local", "--out", output_directory)
    assert len(list_mlflow_runs(tmp_path)) == 40


def test_failures_are_explained_with_logs_and_only_cuda_error_is_retried(tmp_path, output_directory):
    faults = ["exit", "segv", "sleep", "spin in C", "raise", "cuda"]
    attempt_log_path = tmp_path / "attempts"
    (tmp_path / "user.py").write_text(FAULTY_ADAPTER)
    method = {"name": "user.py:Faulty", "fault": faults, "log": str(attempt_log_path)}
    study = write_study(tmp_path, method=[method, "tent"], stall_seconds=4)
    output = run_cli("run", study, "--out", output_directory, exit_code=1)
    assert "1 done, 0 running, 6 failed" in output
    assert sorted(attempt_log_path.read_text().splitlines()) == sorted([*faults, "cuda"])
    assert "killed from outside" not in output
    assert "(Faulty, fog, seed 0) makes no progress. It will fail after 4 s" in output
    assert "2 failed: The trial made no progress for 4 s" in output
    for summary in ("sys.exit('my checkpoint is missing') was called", "crashed with SIGSEGV", "KeyError: 'injected'"):
        assert summary in output
    assert "AcceleratorError: CUDA error: illegal memory access" in output
    reports = [path.read_text() for path in output_directory.glob("failures/*.txt")]
    for fault in faults:
        (report,) = (report for report in reports if f"It printed:\n  about to {fault}" in report)
        assert re.search(rf'At {tmp_path}/user.py, line \d+: if fault == "{fault}"', report)
        # The user's logging goes to the trial's output, and paretotta's does not.
        assert f"about to {fault}\n  user log: configured\n" in report
        assert "Every trial falls back." not in report

    # Each distinct warning is forwarded once, except from the two attempts whose processes die.
    forwarded_messages = re.findall(r"Trial \w+ \(Faulty\): (.*)", output)
    expected_messages = [f"Fallback before {fault}." for fault in ("exit", "sleep", "raise", "cuda")]
    assert sorted(forwarded_messages) == sorted(["Every trial falls back.", *expected_messages])

    command = re.search(r"KeyError: 'injected'.*?To repeat it in one process: paretotta (.*?)\n", output, re.DOTALL)[1]
    assert "about to raise\n" in run_cli(*shlex.split(command), exit_code=1)
    assert "1 done, 0 running, 6 failed" in run_cli("status", output_directory)


@pytest.mark.parametrize("daemon_name", ["raylet", "gcs_server"])
def test_daemon_death_ends_run_and_removes_private_directory(
    tmp_path, trigger_directory, output_directory, daemon_name
):
    study = write_fault_study(tmp_path, trigger_directory)
    (trigger_directory / "hold-0-at-1").touch()
    driver = start_cli("run", study, "--out", output_directory)
    wait_until(lambda: len(read_step_log(trigger_directory)) == 2)
    processes = filter_alive(list_descendants(driver))
    (daemon,) = (process for process in processes if process.name() == daemon_name)
    scratch_directory = Path(daemon.environ()["HOME"])
    assert scratch_directory.stat().st_mode & 0o077 == 0
    daemon.kill()
    assert f"Ray's {daemon_name} died" in wait_for_exit(driver, 1)
    wait_until(lambda: not filter_alive(processes), 60)
    assert not scratch_directory.exists()
