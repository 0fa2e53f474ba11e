"""The resources of the Ray cluster that this process is connected to."""

import ray
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from paretotta.orchestrator.execution.backend import Capacity, NodeResources


def _can_autoscale() -> bool:
    # Every head runs an autoscaler, even if only to report. One that can add nodes gives them a cloud id and a type.
    node_states = get_cluster_resource_state(internal_kv_get_gcs_client()).node_states
    return any(state.instance_id or state.ray_node_type_name for state in node_states)


def get_cluster_capacity(*, is_embedded: bool) -> Capacity:
    nodes = [
        NodeResources(cpu_count=node["Resources"].get("CPU", 0), gpu_count=node["Resources"].get("GPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    ]
    return Capacity(nodes=nodes, can_autoscale=not is_embedded and _can_autoscale())
