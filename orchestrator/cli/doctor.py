"""The command `doctor`."""

from typing import Annotated

import typer
from typer import Option

from paretotta.methods.registry.names import resolve_name

from .arguments import DataRoot, Verbose


def doctor(
    device: Annotated[str, Option(help="auto, cpu, cuda or mps.")] = "auto",
    address: Annotated[str | None, Option(metavar="RAY", help="Check each kind of node of this cluster.")] = None,
    data_root: DataRoot = None,
    verbose: Verbose = False,
) -> None:
    """Check this installation: run every method on the device, and compare it with float64 on the CPU.

    Example: paretotta doctor
    """
    from paretotta.orchestrator.doctor import diagnose_cluster, diagnose_host

    device = resolve_name(device, ("auto", "cpu", "cuda", "mps"), "device")
    device_type = None if device == "auto" else device
    if address:
        diagnoses = {f"Nodes: {kind}": diagnosis for kind, diagnosis in diagnose_cluster(address, device_type).items()}
    else:
        diagnoses = {"This machine": diagnose_host(device_type)}
    for title, diagnosis in diagnoses.items():
        print(f"{title}\n{diagnosis.format_text()}")
    if any(diagnosis.problems for diagnosis in diagnoses.values()):
        raise typer.Exit(1)
    print("No problem was found.")
