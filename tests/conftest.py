import os
import signal
import sysconfig

import pytest

# Two test processes share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Ray lowers its workers' priority, and the other test process would then starve them.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
# Messages format commands identically, whether or not the environment is activated.
os.environ["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolate_user_environment(tmp_path_factory, monkeypatch):
    """Hide the user's cache, data root, tracking server and Ray cluster from every test."""
    monkeypatch.setenv("PARETOTTA_CACHE", str(tmp_path_factory.mktemp("cache")))
    for name in ("PARETOTTA_DATA", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def no_mirror(monkeypatch):
    """Disable the MLflow mirror and the figures, which take seconds and which other tests cover."""
    for name in ("__init__", "start", "notify", "finish", "close"):
        monkeypatch.setattr(
            f"paretotta.orchestrator.results.tracking.client.MirrorClient.{name}", lambda *arguments: None
        )
    monkeypatch.setattr("paretotta.orchestrator.report.contents.MAX_SETTINGS_WITH_FIGURES", 0)


@pytest.fixture(scope="session")
def demo_cache(tmp_path_factory):
    """Return a cache directory that all test processes share, so that the demo's data is generated once."""
    base_directory = tmp_path_factory.getbasetemp()
    return (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "demo-cache"
