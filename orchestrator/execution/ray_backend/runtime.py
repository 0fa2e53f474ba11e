"""The environment that restricts an embedded Ray to loopback, and the validation of a cluster's address."""

import os
import secrets
import site
import socket
import sys
from pathlib import Path

from paretotta.orchestrator.errors import ExecutionError
from paretotta.orchestrator.user_code.modules import is_library_directory

USER_HOME_VARIABLE = "PARETOTTA_USER_HOME"
# Ray's defaults, of 5 to 60 s, assume a local disk and idle CPUs. The user's environment overrides these values.
EMBEDDED_TIMEOUTS = {
    "RAY_gcs_server_port_wait_time_s": "300",
    "RAY_gcs_server_request_timeout_seconds": "300",
    "RAY_gcs_rpc_server_connect_timeout_s": "300",
    "RAY_py_gcs_connect_timeout_s": "300",
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_worker_register_timeout_seconds": "600",
    # The scheduler monitors the daemons' processes, so a slow raylet need not be declared dead.
    "RAY_health_check_timeout_ms": "600000",
}
CONNECT_TIMEOUT_SECONDS = 10
_LOOPBACK_HOSTS = "127.0.0.1,localhost,::1"


def get_driver_environment() -> dict[str, str]:
    """Return the environment for a process that calls `ray.init`, whether it starts Ray or joins a cluster."""
    excluded_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    # gRPC reads its own variable first, and has no wildcard.
    excluded_grpc_hosts = os.environ.get("no_grpc_proxy") or excluded_hosts  # noqa: SIM112
    no_proxy = "*" if excluded_hosts == "*" else f"{_LOOPBACK_HOSTS},{excluded_hosts}".rstrip(",")
    return dict(os.environ) | {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Under `uv run`, Ray would upload the working directory and build another environment for the workers.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
        "no_grpc_proxy": f"{_LOOPBACK_HOSTS},{excluded_grpc_hosts}".rstrip(","),
    }


def create_loopback_environment(home_directory: Path) -> dict[str, str]:
    """Create the environment of a Ray that uses only loopback, and requires an authentication token.

    By default, a Ray head listens on the network, and queries cloud metadata addresses to detect its provider.

    Args:
        home_directory: A private directory that becomes Ray's HOME. A cluster configuration is written into it.
    """
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")
    inherited = {key: value for key, value in get_driver_environment().items() if key != "RAY_ADDRESS"}
    return inherited | {
        USER_HOME_VARIABLE: str(Path.home()),
        "HOME": str(home_directory),
        # Python looks for the packages of `pip install --user` under HOME.
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def get_worker_python_path() -> str:
    """Return PYTHONPATH as absolute paths, followed by the library directories that the caller added to `sys.path`."""
    configured_directories = [
        str(Path(directory).absolute()) for directory in os.environ.get("PYTHONPATH", "").split(os.pathsep) if directory
    ]
    site_directories = (*site.getsitepackages(), site.getusersitepackages())
    added_directories = [
        directory
        for directory in sys.path
        if is_library_directory(directory) and not directory.startswith(site_directories)
    ]
    return os.pathsep.join(dict.fromkeys(configured_directories + added_directories))


def resolve_cluster_address(address: str | None) -> str | None:
    """Return the address to pass to `ray.init`, or None for an embedded Ray.

    Without an `address`, a job that `ray job submit` started joins the cluster that runs it.

    Raises:
        ExecutionError: If `address` is neither "auto" nor HOST:PORT.
    """
    if address is None:
        return "auto" if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else None
    if address != "auto" and ("://" in address or not address.rpartition(":")[2].isdecimal()):
        raise ExecutionError(
            f"--address must be auto or the head's HOST:PORT, got {address}. "
            "From outside a cluster, use `ray job submit`."
        )
    return address


def validate_reachable(address: str) -> None:
    """Raise ExecutionError if nothing listens at the HOST:PORT `address`, where Ray would retry for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise ExecutionError(f"No Ray cluster answers at {address} ({error}). Check --address.") from None
