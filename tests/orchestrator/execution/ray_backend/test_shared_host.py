"""The embedded Ray on a university's host: a CPU allocation, a proxy, `uv run` and a slow file system."""

import logging
import os
import socketserver
import threading

import pytest
from cli_process import list_descendants, start_cli, wait_for_exit
from input_files import MODEL_SOURCE, read_step_log, write_fault_study, write_study
from servers import wait_until

from paretotta.datasets.cpu_count import count_available_cpus
from paretotta.orchestrator import run_study
from paretotta.orchestrator.errors import ExecutionError
from paretotta.orchestrator.execution.ray_backend import driver as ray_driver
from paretotta.orchestrator.execution.ray_backend.embedded import find_startup_crash
from paretotta.orchestrator.execution.ray_backend.runtime import get_driver_environment
from paretotta.orchestrator.system.hardware import Hardware

MODEL_BYTES = 20_000_000
LARGE_MODEL = f"""
def large():
    model = group()
    model.register_buffer("padding", torch.rand({MODEL_BYTES // 4}))
    return model
"""
# Ray's raylet waits 15 s for this agent.
DELAY_FIRST_AGENT = """
import pathlib, sys, time

marker = pathlib.Path(__file__).with_name("delayed")
if any(argument.endswith("dashboard/agent.py") for argument in sys.orig_argv[:3]) and not marker.exists():
    marker.touch()
    time.sleep(60)
"""


@pytest.fixture
def single_cpu_affinity():
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(mask)})
    yield
    os.sched_setaffinity(0, mask)


@pytest.fixture
def proxy_requests(monkeypatch):
    """Point http_proxy at a server that forwards nothing, and return the request lines that it receives."""
    request_lines = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            request_lines.append(self.rfile.readline())

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "grpc_proxy"):
            monkeypatch.setenv(name, "http://{}:{}".format(*server.server_address))
        yield request_lines
        server.shutdown()


@pytest.mark.slow
def test_sweep_on_shared_host(tmp_path, monkeypatch, proxy_requests):
    """Cover all of these conditions in one sweep, because each start of Ray is expensive."""
    trigger_directory = tmp_path / "triggers"
    study = write_fault_study(tmp_path, trigger_directory, list(range(10)), model="model.py:large", save_model=True)
    (tmp_path / "model.py").write_text(MODEL_SOURCE + LARGE_MODEL)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(DELAY_FIRST_AGENT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    # Ray looks for an ancestor process with the arguments `uv run`. Here that is sh, executing the script `run`.
    (tmp_path / "run").write_text('"$@"\nexit $?\n')
    hold_paths = {tag: trigger_directory / f"hold-{tag}-at-0" for tag in (3, 9)}
    for hold_path in hold_paths.values():
        hold_path.touch()

    def has_started(tag):
        return tag in read_step_log(trigger_directory)["tag"].tolist()

    driver = start_cli("run", study, "--out", "out", prefix=["uv", "run"], executable="sh", cwd=tmp_path)
    scheduler_memory = []
    for tag, hold_path in hold_paths.items():
        wait_until(lambda tag=tag: has_started(tag) or driver.poll() is not None, 300)
        assert driver.poll() is None, driver.stdout.read()
        (scheduler,) = (
            child for child in list_descendants(driver) if "ray_backend.scheduler" in " ".join(child.cmdline())
        )
        scheduler_memory.append(scheduler.memory_info().rss - scheduler.memory_info().shared)
        assert not any("libtorch" in mapping.path for mapping in scheduler.memory_maps())
        hold_path.unlink()
    output = wait_for_exit(driver)

    assert "Starting it again (2 of" in output
    assert "Ran 10 trials" in output
    assert read_step_log(trigger_directory)["process"].nunique() == 1
    assert proxy_requests == []
    # Six trials finished between the two measurements.
    assert scheduler_memory[1] - scheduler_memory[0] < 3 * MODEL_BYTES


@pytest.mark.slow
def test_repeated_startup_timeout_is_an_error(tmp_path, monkeypatch, caplog, no_mirror):
    caplog.set_level(logging.INFO, ray_driver.__name__)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import ray\ndef init(*arguments, **options): raise Exception('The node timed out.')\nray.init = init"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setattr(ray_driver, "MAX_START_ATTEMPTS", 2)
    with pytest.raises(ExecutionError, match=r"timed out during startup 2 times \(The node timed out\.\).*--local"):
        run_study(write_study(tmp_path), tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert "Ray's startup is retried after attempt 1 timed out: The node timed out." in caplog.messages


def test_agent_crash_is_distinguished_from_a_timeout():
    crash = "ImportError: libfoo.so\n[2027-01-08 14:37:00,043 E 82 83] (raylet) The raylet exited immediately"
    timeout = "[2027-01-08 14:37:15,060 C 82 82] (raylet) Check failed: Timed out waiting for file\n"
    assert find_startup_crash(f"{crash}\n{timeout}") == crash
    assert find_startup_crash(timeout) is None
    assert find_startup_crash("") is None


def test_cpu_count_follows_affinity_mask(single_cpu_affinity, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert count_available_cpus() == 1
    assert Hardware(device="cuda").decoding_thread_count == 1


@pytest.mark.parametrize(
    ("variables", "expected", "expected_for_grpc"),
    [
        ({}, "LOOPBACK", "LOOPBACK"),
        ({"NO_PROXY": ".example.org"}, "LOOPBACK,.example.org", "LOOPBACK,.example.org"),
        ({"no_proxy": "a.test", "no_grpc_proxy": "b.test"}, "LOOPBACK,a.test", "LOOPBACK,b.test"),
        ({"no_proxy": "*"}, "*", "LOOPBACK,*"),
    ],
)
def test_loopback_is_added_to_proxy_exclusions(monkeypatch, variables, expected, expected_for_grpc):
    monkeypatch.setattr(os, "environ", variables | {"https_proxy": "http://proxy.test"})
    environment = {
        name: value.replace("127.0.0.1,localhost,::1", "LOOPBACK") for name, value in get_driver_environment().items()
    }
    assert environment["no_proxy"] == environment["NO_PROXY"] == expected
    assert environment["no_grpc_proxy"] == expected_for_grpc
    assert environment["https_proxy"] == "http://proxy.test"
