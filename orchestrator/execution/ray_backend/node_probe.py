"""A child process that calls a function on one node of each kind in a cluster.

Ray is imported inside the functions, because the driver imports this module for its message types.
"""

import logging
import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

TIMEOUT_SECONDS = 300
# A minimal share, so that the task is scheduled beside running trials.
GPU_SHARE = 0.01


@dataclass(frozen=True, kw_only=True)
class ProbeRequest:
    """The driver's message.

    Attributes:
        address: The address of the cluster.
        device_type: The argument of `function`. None means "cuda" on a node that has a GPU, and otherwise "cpu".
        function: A module-level function, which each node imports from its own installation.
    """

    address: str
    device_type: str | None
    function: Callable[[str], object]


@dataclass(frozen=True)
class ProbeFailure:
    """The reply for a node on which the function raised or timed out."""

    message: str


def _format_node_kind(resources: dict[str, float]) -> str:
    accelerators = [name.partition(":")[2] for name in resources if name.startswith("accelerator_type:")]
    return " ".join([f"{resources.get('CPU', 0):g} CPU, {resources.get('GPU', 0):g} GPU", *accelerators])


def _submit_task(node: dict[str, Any], request: ProbeRequest) -> Any:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    has_gpu = bool(node["Resources"].get("GPU"))
    device_type = request.device_type or ("cuda" if has_gpu else "cpu")
    options: dict[str, Any] = {
        "num_cpus": 0,
        "num_gpus": GPU_SHARE if has_gpu and device_type == "cuda" else 0,
        "max_calls": 1,
        "max_retries": 0,
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
    }
    return ray.remote(**options)(request.function).remote(device_type)


def _get_reply(reference: Any) -> object:
    import ray

    try:
        return ray.get(reference, timeout=TIMEOUT_SECONDS)
    except ray.exceptions.GetTimeoutError:
        return ProbeFailure(f"No answer in {TIMEOUT_SECONDS} s. Run this when the node's GPUs are free.")
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        return ProbeFailure(f"{cause}\nInstall the same paretotta on every node.")


def main(connection: Connection) -> None:
    """Receive a ProbeRequest, and send each kind of node's return value or ProbeFailure."""
    import ray

    request: ProbeRequest = connection.recv()
    ray.init(request.address, log_to_driver=False, logging_level=logging.ERROR)
    nodes_by_kind = defaultdict(list)
    for node in ray.nodes():
        if node["Alive"]:
            nodes_by_kind[_format_node_kind(node["Resources"])].append(node)
    references = {
        f"{len(nodes)} × {kind}": _submit_task(nodes[0], request) for kind, nodes in sorted(nodes_by_kind.items())
    }
    connection.send({description: _get_reply(reference) for description, reference in references.items()})
    ray.shutdown()
    os._exit(0)
