"""The checks of `paretotta doctor`, on this host or on one node of each kind in a cluster.

torch is imported inside the functions, because the processes that only dispatch the checks do not need it.
"""

import platform
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

from paretotta.datasets.catalog import BENCHMARKS
from paretotta.datasets.locations import get_data_root

from .errors import ExecutionError, redact_urls, validate_platform
from .execution.ray_backend import node_probe, runtime
from .study.benchmark_directories import get_benchmark_directory
from .system.child_process import ChildExitedError, ChildProcess

if TYPE_CHECKING:
    import torch

MAX_LISTED_FAILURES = 6
TIMED_METHODS = ("tent", "tent+pareto")
LABEL_WIDTH = 12


@dataclass(kw_only=True)
class Diagnosis:
    """The properties of one host by label, and the problems that prevent correct trials on it."""

    properties: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def format_text(self) -> str:
        """Format it for a bug report, without the host name or a user name."""
        lines = [f"{label:{LABEL_WIDTH}}{value}" for label, value in self.properties.items()]
        for problem in self.problems:
            lines.append("PROBLEM".ljust(LABEL_WIDTH) + problem.replace("\n", "\n" + " " * LABEL_WIDTH))
        return redact_urls(indent("\n".join(lines), "  "))


def diagnose_host(device_type: str | None) -> Diagnosis:
    """Run every built-in method on a device of this host. If `device_type` is None, select it as a study does."""
    import torch

    from .identity.code_versions import SHARED_CODE, get_code_version
    from .system.devices import has_usable_gpu, list_nvidia_gpus
    from .system.hardware import Hardware, get_software_versions

    versions = get_software_versions() | {package: version(package) for package in ("ray", "mlflow")}
    diagnosis = Diagnosis(
        properties={
            "versions": ", ".join(f"{package} {number}" for package, number in versions.items()),
            "results": f"version {get_code_version(SHARED_CODE)}",
            "system": f"{platform.system()} {platform.machine()}, CUDA build {torch.version.cuda or 'none'}",
            "cards": "; ".join(list_nvidia_gpus()) or "none from NVIDIA",
            "data root": _format_data_root(),
        }
    )
    try:
        hardware = Hardware(device=device_type or ("cuda" if has_usable_gpu() else "cpu"))
        with hardware.activate("fp32") as device:
            diagnosis.properties["device"] = hardware.name
            _check_methods(diagnosis, device)
            if not diagnosis.problems:
                diagnosis.properties["a step"] = _measure_steps(device)
    except (ExecutionError, RuntimeError) as error:
        diagnosis.problems.append(str(error))
    return diagnosis


def diagnose_cluster(address: str, device_type: str | None) -> dict[str, Diagnosis]:
    """Run `diagnose_host` on one node of each kind, and return the diagnoses by a description of the kind."""
    validate_platform()
    if runtime.resolve_cluster_address(address) != "auto":
        runtime.validate_reachable(address)
    child = ChildProcess(node_probe.__name__, runtime.get_driver_environment())
    try:
        child.send(node_probe.ProbeRequest(address=address, device_type=device_type, function=diagnose_host))
        replies: dict[str, Diagnosis | node_probe.ProbeFailure] = child.receive(None)
    except ChildExitedError as error:
        raise ExecutionError(f"The cluster at {address} could not be queried. Ray's log ends:\n{error}") from None
    finally:
        child.close(timeout_seconds=10)
    return {
        node_kind: reply if isinstance(reply, Diagnosis) else Diagnosis(problems=[reply.message])
        for node_kind, reply in replies.items()
    }


def _format_data_root() -> str:
    benchmarks = [name for name in BENCHMARKS if get_benchmark_directory(name).is_dir()]
    data_root = get_data_root()
    if data_root.is_relative_to(Path.home()):
        data_root = "~" / data_root.relative_to(Path.home())
    return f"{data_root}, with {', '.join(benchmarks) or 'no benchmark'}"


def _check_methods(diagnosis: Diagnosis, device: torch.device) -> None:
    """Add the result of the methods' self-checks on `device` to `diagnosis`."""
    from paretotta.methods.selfcheck import list_checked_methods, run_checks

    from .system.devices import UPGRADE_TORCH_COMMAND

    checks = list(run_checks(device))
    failed_checks = [check for check in checks if not check.passed]
    diagnosis.properties["checks"] = (
        f"{len(checks) - len(failed_checks)} of {len(checks)} passed: {len(list_checked_methods())} methods on both "
        "gradient paths, against float64 on the CPU and repeated bit for bit"
    )
    if failed_checks:
        lines = [f"{check.name}: {check.detail}" for check in failed_checks[:MAX_LISTED_FAILURES]]
        lines.append(
            f"Results from this device cannot be trusted. Reinstall torch ({UPGRADE_TORCH_COMMAND} --force-reinstall) "
            "or update the driver. If that does not help, report this text."
        )
        diagnosis.problems.append("\n".join(lines))


def _measure_steps(device: torch.device) -> str:
    import torch

    from paretotta.methods.selfcheck import measure_step_milliseconds

    from .models.wide_resnet import Architecture, WideResNet

    model = WideResNet(Architecture(depth=10, width=2, norm="group", classes=10, image_size=32)).to(device)
    images = torch.rand(64, 3, 32, 32)
    times = [f"{method} {measure_step_milliseconds(model, images, method):.0f} ms" for method in TIMED_METHODS]
    return f"{', '.join(times)} (GroupNorm WRN-10-2, batch 64)"
