"""A real cluster on this machine's loopback: a head that runs no trials, and workers with logical GPUs."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
import yaml
from cli_process import BIN_DIRECTORY, can_mount, list_descendants, run_cli, start_cli, wait_for_exit
from input_files import read_step_log, write_arrays, write_class_directories, write_fault_study, write_study
from servers import find_free_port, is_listening, wait_until

from paretotta.orchestrator import run_study
from paretotta.orchestrator.execution.ray_backend.runtime import create_loopback_environment

# The `ray` command without the Ray Client server, which no flag disables. That server times out on a slow dashboard
# after 30 s, which also terminates the head.
RAY_CLI_SCRIPT = (
    "from ray.scripts import scripts; scripts.get_ray_client_dependency_error = ImportError; scripts.main()"
)
# `ray start --address` refuses to run while Ray is restricted to loopback, so this script starts a node as it would.
WORKER_NODE_SCRIPT = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict(dashboard_agent_listen_port=0, min_worker_port=0, max_worker_port=0)
resources = dict(num_cpus=4, num_gpus=1, object_store_memory=10**8)
node = Node(RayParams(gcs_address=sys.argv[1], node_ip_address="127.0.0.1", **resources, **ports))
print("node is up", flush=True)
signal.pause()
"""
# The dashboard is a dozen processes, which share two cores with other tests.
DASHBOARD_TIMEOUTS = {
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "200",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "200",
}
requires_mount_namespace = pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")


class LoopbackCluster:
    """A Ray cluster whose nodes are child processes of the test."""

    def __init__(self, scratch_directory):
        self.scratch_directory = scratch_directory
        self.nodes = []
        self.environment = create_loopback_environment(scratch_directory)
        self.port = find_free_port()
        self.dashboard_port = find_free_port()
        self.address = f"127.0.0.1:{self.port}"

    def add_head(self, *extra_flags, include_dashboard=False, **environment):
        flags = [
            "--head",
            "--block",
            "--num-cpus=0",
            "--num-gpus=0",
            "--object-store-memory=100000000",
            f"--port={self.port}",
            f"--temp-dir={self.scratch_directory}",
            "--min-worker-port=0",
            "--max-worker-port=0",
            f"--include-dashboard={include_dashboard}",
            f"--dashboard-port={self.dashboard_port}",
            "--dashboard-agent-listen-port=0",
        ]
        command = [sys.executable, "-c", RAY_CLI_SCRIPT, "start", *flags, *extra_flags]
        self._start_node(command, {"PYTHONUNBUFFERED": "1"} | DASHBOARD_TIMEOUTS | environment, "Ray runtime started")

    def add_worker(self, *mounts):
        """Start a node with a separate cache and mount namespace. Each of `mounts` is the arguments of one `mount`."""
        script = "".join(f"mount {mount} && " for mount in mounts) + 'exec "$@"'
        command = ["unshare", "-rm", "sh", "-c", script, "sh", sys.executable, "-c", WORKER_NODE_SCRIPT, self.address]
        cache_directory = self.scratch_directory / f"cache{len(self.nodes)}"
        return self._start_node(command, {"PARETOTTA_CACHE": str(cache_directory)}, "node is up")

    def _start_node(self, command, environment, ready_message):
        log_path = self.scratch_directory / f"node{len(self.nodes)}.log"
        with log_path.open("w") as log:
            node = subprocess.Popen(
                command, env=self.environment | environment, stdout=log, stderr=log, cwd=self.scratch_directory
            )
        self.nodes.append(node)
        wait_until(lambda: ready_message in log_path.read_text() or node.poll() is not None, 300)
        assert node.poll() is None, log_path.read_text()
        return node

    def start_driver(self, *arguments):
        return start_cli("run", *arguments, "--address", self.address, env=self.environment)

    @staticmethod
    def kill_node(node):
        with suppress(psutil.NoSuchProcess):
            for process in [psutil.Process(node.pid), *list_descendants(node)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()


@pytest.fixture
def cluster():
    if " " in sys.executable:
        pytest.skip("a Ray cluster cannot start workers from a path with a space")
    cluster = LoopbackCluster(Path(tempfile.mkdtemp(prefix="pt", dir="/tmp")))
    yield cluster
    for node in cluster.nodes:
        if node.poll() is None:
            cluster.kill_node(node)
    # pytest shows this output if the test failed.
    for log_path in sorted(cluster.scratch_directory.glob("node*.log")):
        print(log_path.read_text()[-3000:])
    shutil.rmtree(cluster.scratch_directory, ignore_errors=True)


@pytest.mark.cluster
@requires_mount_namespace
def test_sweep_with_node_loss_matches_single_machine_results(cluster, tmp_path):
    driver_directory = tmp_path / "driver"
    output_directory = driver_directory / "out"
    trigger_directory = tmp_path / "triggers"
    write_class_directories(driver_directory / "tree/fog/5")
    keys = {"dataset": ["data", "tree"], "seed": [0, 1, 2], "batch_size": 1, "checkpoint_seconds": 0, "device": "cpu"}
    study = write_fault_study(driver_directory, trigger_directory, [0, 1], **keys)
    # These mounts hide the driver's files and cache from the workers.
    mounts = [f"-t tmpfs none {directory}" for directory in (driver_directory, os.environ["PARETOTTA_CACHE"])]
    cluster.add_head()
    first_worker = cluster.add_worker(*mounts)
    hold_path = trigger_directory / "hold-0-at-20"
    hold_path.touch()
    out_of_memory_path = trigger_directory / "out-of-memory-1"
    out_of_memory_path.touch()
    driver = cluster.start_driver(study, "gpus_per_trial=0.4", "--out", output_directory)
    # Only two trials of 0.4 GPU fit on the node's GPU, although it has four CPUs.
    wait_until(lambda: len(read_step_log(trigger_directory).query("step == 20 and tag == 0")) == 2)
    wait_until(lambda: "2 running" in run_cli("status", output_directory))
    assert read_step_log(trigger_directory)["process"].nunique() == 2
    cluster.kill_node(first_worker)
    hold_path.unlink()
    cluster.add_worker(*mounts)
    wait_for_exit(driver)
    assert len(read_step_log(trigger_directory).query("step == 0 and tag == 0")) == 6
    # The trials with tag 1 ran out of memory with 0.4 and with 0.8 GPU.
    assert len(read_step_log(trigger_directory).query("step == 0 and tag == 1")) >= 18
    assert len(list(cluster.scratch_directory.glob("cache2/staged/[!.]*"))) == 2

    out_of_memory_path.unlink()
    expected = run_study(study, tmp_path / "local")
    pd.testing.assert_frame_equal(pd.read_parquet(output_directory / "summary.parquet"), expected.summary)
    columns = ["trial_id", "predictions_hash"]
    cluster_trials = pd.read_parquet(output_directory / "trials")
    assert dict(cluster_trials[columns].to_numpy()) == dict(expected.trials[columns].to_numpy())


@pytest.mark.cluster
@requires_mount_namespace
def test_cluster_errors_doctor_and_job_submission(cluster, tmp_path):
    # With determinism on CUDA, the test model's pooling would be rejected before the errors under test.
    study = write_study(tmp_path / "driver", deterministic=False)
    output_directory = tmp_path / "out"

    def run_failing_driver(*overrides):
        return wait_for_exit(cluster.start_driver(study, *overrides, "--out", output_directory), 1)

    cluster.add_head(include_dashboard=True)
    assert "shows no GPU. Set device=cuda" in run_failing_driver()
    assert "0.25 GPU, which no node has or can get" in run_failing_driver("device=cuda")

    # The worker has different images at the path of the driver's dataset.
    worker_data_directory = write_arrays(tmp_path / "other")
    np.save(worker_data_directory / "fog.npy", np.load(worker_data_directory / "snow.npy"))
    cluster.add_worker(f"--bind {worker_data_directory} {study.parent}/data")
    assert "differs from the driver's data" in run_failing_driver("device=cpu")

    expected_code = 0 if torch.cuda.is_available() else 1
    output = run_cli("doctor", "--address", cluster.address, env=cluster.environment, exit_code=expected_code)
    head_report, worker_report = output.split("Nodes: ")[1:]
    assert head_report.startswith("1 × 0 CPU, 0 GPU")
    assert "PROBLEM" not in head_report
    assert torch.cuda.is_available() or "torch sees none" in worker_report

    wait_until(lambda: is_listening(cluster.dashboard_port))
    job_command = [
        BIN_DIRECTORY / "paretotta",
        "run",
        study,
        "device=cpu",
        "corruption=snow",
        "--out",
        output_directory,
    ]
    dashboard_url = f"http://127.0.0.1:{cluster.dashboard_port}"
    submit_command = [BIN_DIRECTORY / "ray", "job", "submit", "--address", dashboard_url, "--", *job_command]
    result = subprocess.run(submit_command, env=cluster.environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Ran 1 trials" in result.stdout


def create_autoscaling_config(address, head_node_id):
    """Create a configuration for Ray's test provider, which starts nodes on this machine as children of the head."""
    return {
        "cluster_name": "test",
        "max_workers": 1,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": address,
            "head_node_id": head_node_id,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {"resources": {"CPU": 2, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "docker": {},
        "idle_timeout_minutes": 5,
        "setup_commands": [],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "worker_start_ray_commands": [],
    }


@pytest.mark.cluster
def test_sweep_waits_for_autoscaler(cluster, tmp_path):
    head_node_id = "f" * 51 + "00000"
    cluster.environment |= {
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    config_path = tmp_path / "cluster.yaml"
    config_path.write_text(yaml.safe_dump(create_autoscaling_config(cluster.address, head_node_id)))
    cluster.add_head(
        f"--autoscaling-config={config_path}",
        RAY_CLOUD_INSTANCE_ID=head_node_id,
        RAY_OVERRIDE_NODE_ID_FOR_TESTING=head_node_id,
    )
    study = write_study(tmp_path / "driver", device="cpu")
    output = wait_for_exit(cluster.start_driver(study, "gpus_per_trial=1", "--out", tmp_path / "out"))
    assert "Waiting for the autoscaler to add a node with 1 CPU and 1 GPU" in output
    assert "Ran 1 trials" in output
