"""The resources that a trial requests, and whether a backend can provide them."""

import math

from paretotta.orchestrator.errors import ExecutionError, StudyError
from paretotta.orchestrator.study.schema import Study
from paretotta.orchestrator.system.hardware import Hardware
from paretotta.orchestrator.trial.prepared import PreparedTrial

from .backend import Backend, Capacity

# A trial with at most this many pixels in a batch requests SMALL_TRIAL_GPU_SHARE.
SMALL_BATCH_PIXEL_COUNT = 256 * 32 * 32
SMALL_TRIAL_GPU_SHARE = 0.25


def get_default_gpu_share(trial: PreparedTrial) -> float:
    """Return the fraction of a GPU that `trial` requests if the study does not set `gpus_per_trial`."""
    batch_pixel_count = math.prod(trial.inputs.image_shape[:2]) * trial.setting.batch_size
    if batch_pixel_count <= SMALL_BATCH_PIXEL_COUNT and not trial.method.info.needs_whole_gpu:
        return SMALL_TRIAL_GPU_SHARE
    return 1.0


class Placement:
    """Computes the resource requests of a study's trials, and checks them against a backend's capacity.

    Raises:
        StudyError: If a cluster has no GPU and the study names no device.
    """

    def __init__(self, study: Study, hardware: Hardware, backend: Backend, capacity: Capacity) -> None:
        if backend.is_cluster and not (capacity.has_gpu or study.requested_device):
            raise StudyError(
                "The cluster shows no GPU. Set device=cuda to wait for one, or device=cpu to use its CPUs."
            )
        self._study = study
        self._hardware = hardware
        self._backend = backend
        self._capacity = capacity

    def get_gpu_share(self, trial: PreparedTrial) -> float:
        """Return the fraction of a GPU that the first attempt of `trial` requests, or 0 for none."""
        uses_cuda = self._hardware.device == "cuda"
        if not self._backend.supports_gpu_sharing:
            return 1 if uses_cuda else 0
        if self._study.gpus_per_trial:
            return self._study.gpus_per_trial
        return get_default_gpu_share(trial) if uses_cuda else 0

    def format_request(self, gpu_share: float) -> str:
        """Format the resources of one trial, such as "1 CPU and 0.25 GPU"."""
        cpu_request = f"{self._hardware.thread_count} CPU"
        return f"{cpu_request} and {gpu_share:g} GPU" if gpu_share else cpu_request

    def requires_autoscaling(self, gpu_share: float) -> bool:
        """Return whether an autoscaler must add a node before a trial with `gpu_share` can run.

        Raises:
            ExecutionError: If no node fits the request, and there is no autoscaler.
        """
        if self._capacity.can_fit(cpu_count=self._hardware.thread_count, gpu_share=gpu_share):
            return False
        if self._capacity.can_autoscale:
            return True
        node_types = "; ".join(
            f"{node.cpu_count:g} CPU, {node.gpu_count:g} GPU" for node in sorted(set(self._capacity.nodes))
        )
        raise ExecutionError(
            f"A trial needs {self.format_request(gpu_share)}, which no node has or can get (nodes: {node_types}). "
            "Change device, gpus_per_trial or cpus_per_trial."
        )
