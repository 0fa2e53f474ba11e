"""The entry point of the scheduler process, which runs the driver's attempts with Ray Tune.

The driver first sends a cluster's address, or None for an embedded Ray. The scheduler replies with a `Capacity`, or
with a `TimeoutError` if Ray did not start in time. From then on it receives `Submission`s and sends `AttemptEvent`s,
until the driver closes the connection. If the scheduler exits first, the driver shows the end of its output.
"""

import logging
import os
import shutil
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

import ray
from ray import tune

from paretotta.orchestrator.system.memory import unmap_large_buffers_on_free

from .actor import TrialActor
from .asset_server import create_asset_server_name, start_asset_server
from .capacity import get_cluster_capacity
from .driver_channel import DriverChannel, DriverDisconnectedError
from .embedded import kill_ray_processes, start_embedded_ray, wait_for_daemon_exit
from .tune_hooks import EventRelayCallback, RequestSearcher

# Tune visits every finished trial in each iteration of its loop, so the number of trials in one Tune run is limited.
# A run ends by waiting for its slowest trial, so the limit grows with the size of the cluster.
MIN_TRIALS_PER_RUN = 1000
TRIALS_PER_RUN_PER_CPU = 20


def _exit_process(scratch_directory: str) -> NoReturn:
    shutil.rmtree(scratch_directory, ignore_errors=True)
    sys.stderr.flush()
    os._exit(0)


def _exit_after_daemon_death(channel: DriverChannel, scratch_directory: str) -> None:
    """Exit once a daemon of the embedded Ray has died, because Ray would then block forever."""
    daemon_name = wait_for_daemon_exit()
    if not channel.is_closed:
        print(f"Ray's {daemon_name} died. The usual cause is the system running out of memory.", flush=True)
        kill_ray_processes()
        _exit_process(scratch_directory)


def _run_tuner(channel: DriverChannel, asset_server_name: str, scratch_directory: str) -> None:
    """Run a limited number of the driver's requests as one Tune run."""
    cpu_count = int(ray.cluster_resources().get("CPU", 0))
    max_trial_count = max(MIN_TRIALS_PER_RUN, TRIALS_PER_RUN_PER_CPU * cpu_count)
    searcher = RequestSearcher(channel, asset_server_name, max_trial_count)
    tuner = tune.Tuner(
        TrialActor,
        tune_config=tune.TuneConfig(search_alg=searcher, num_samples=-1, reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=f"{scratch_directory}/tune",
            verbose=0,
            callbacks=[EventRelayCallback(channel)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    tuner.fit()


def _serve_driver(connection: Connection, scratch_directory: str) -> None:
    address: str | None = connection.recv()
    is_embedded = address is None
    if is_embedded:
        try:
            start_embedded_ray(scratch_directory)
        except TimeoutError as error:
            connection.send(error)
            return
    else:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    asset_server_name = create_asset_server_name()
    channel = DriverChannel(connection, start_asset_server(asset_server_name))
    if is_embedded:
        threading.Thread(target=_exit_after_daemon_death, args=(channel, scratch_directory), daemon=True).start()
    channel.send(get_cluster_capacity(is_embedded=is_embedded))
    while True:
        _run_tuner(channel, asset_server_name, scratch_directory)


def main(connection: Connection) -> None:
    """Serve the driver until it disconnects, then shut Ray down and delete the scratch directory, `sys.argv[2]`."""
    scratch_directory = sys.argv[2]
    unmap_large_buffers_on_free()
    try:
        _serve_driver(connection, scratch_directory)
    except DriverDisconnectedError, EOFError, BrokenPipeError:
        pass  # A disconnect is the normal signal to shut down.
    except BaseException:
        traceback.print_exc()
    finally:
        ray.shutdown()
        _exit_process(scratch_directory)
