"""Fixtures for the tests that need a real server."""

import os
import subprocess

import pytest
from servers import find_free_port, is_listening, wait_until


@pytest.fixture
def start_server(tmp_path):
    """A function that starts a server command on a free loopback port and returns its `host:port`."""
    processes = []

    def start_process(command, **environment):
        port = find_free_port()
        process = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            env=os.environ | environment,
            cwd=tmp_path,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        processes.append(process)
        wait_until(lambda: is_listening(port))
        return f"127.0.0.1:{port}"

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
