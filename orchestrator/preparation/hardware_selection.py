"""The choice of the device that a study's trials run on."""

from paretotta.orchestrator.study.schema import Study
from paretotta.orchestrator.system.devices import has_usable_gpu
from paretotta.orchestrator.system.hardware import Hardware


def select_hardware(study: Study, is_cluster: bool) -> Hardware:
    """Return the hardware for the trials of `study`. A cluster uses its CPUs only if the study requests them."""
    # This also runs for `device: cuda`, because `has_usable_gpu` raises if torch cannot use the local GPU.
    has_gpu = is_cluster or (study.requested_device != "cpu" and has_usable_gpu())
    default_device = "cuda" if has_gpu else "cpu"
    device = study.requested_device or default_device
    return Hardware(device=device, thread_count=study.cpus_per_trial, deterministic=study.deterministic)
