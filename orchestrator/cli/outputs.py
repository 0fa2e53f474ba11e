"""The commands `report`, `status` and `sync`, which read an existing output."""

from contextlib import closing
from typing import Annotated

from typer import Argument, Option

from paretotta.orchestrator.errors import ExecutionError, StudyError, validate_platform

from .arguments import Verbose

DEFAULT_JOINT_OUTPUT = "results/joint"

PlanKey = Annotated[str | None, Option("--plan", help="An earlier study of this output, as `status` lists them.")]
OutputDirectory = Annotated[str, Argument(metavar="DIR", help="The --out of a run or a search.")]


def _parse_conditions(arguments: list[str]) -> dict[str, list[str]]:
    values_by_key: dict[str, list[str]] = {}
    for argument in arguments:
        key, separator, value = argument.partition("=")
        if not separator:
            raise StudyError(f"--where takes KEY=VALUE, such as batch_size=8, not {argument!r}.")
        values_by_key.setdefault(key.strip(), []).append(value)
    return values_by_key


def report(
    directories: Annotated[list[str], Argument(metavar="DIR...", help="The --out of one or more runs or searches.")],
    out: Annotated[str | None, Option(metavar="DIR", help=f"Default: the one DIR, or {DEFAULT_JOINT_OUTPUT}.")] = None,
    metric: Annotated[str, Option(help="accuracy, error, balanced_accuracy, ece, nll or clean_accuracy.")] = "accuracy",
    where: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Only these trials; repeat for more.")] = None,
    all_plans: Annotated[bool, Option("--all", help="Every stored study, not only the latest.")] = False,
    pool_checkpoints: Annotated[
        bool, Option("--pool-checkpoints", help="The model as the unit, not the seed.")
    ] = False,
    baseline: Annotated[str | None, Option(help="Also compare every method with this method or label.")] = None,
    plan: PlanKey = None,
    verbose: Verbose = False,
) -> None:
    """Write tables, statistics and figures from stored trials.

    Example: paretotta report results/a results/b --metric error --where batch_size=8 --out results/rebuttal
    """
    from paretotta.orchestrator.report.results import ReportOptions, Results
    from paretotta.orchestrator.report.writer import write_report
    from paretotta.orchestrator.results.store import Store

    from .progress import TerminalProgress
    from .report_view import print_report

    default_output = directories[0] if len(directories) == 1 else DEFAULT_JOINT_OUTPUT
    destination = Store(out or default_output)
    destination.validate_directory()
    view = ReportOptions(
        baseline=baseline,
        plan=plan,
        all_plans=all_plans,
        where=_parse_conditions(where or []),
        metric=metric,
        pool_checkpoints=pool_checkpoints,
    )
    with TerminalProgress(is_live=True) as progress:
        results = Results([Store(directory) for directory in directories], view, progress)
        contents = write_report(results, destination)
    print_report(contents, destination)


def status(directory: OutputDirectory, plan: PlanKey = None, verbose: Verbose = False) -> None:
    """Show the done, running, failed and missing trials.

    Example: paretotta status results/demo
    """
    from paretotta.orchestrator.results.store import Store

    from .status_view import print_status

    print_status(Store(directory), plan)


def sync(directory: OutputDirectory, verbose: Verbose = False) -> None:
    """Copy to MLflow the trials that it lacks.

    Example: MLFLOW_TRACKING_URI=http://localhost:5000 paretotta sync results/demo
    """
    from paretotta.orchestrator.results.store import Store
    from paretotta.orchestrator.results.tracking.client import MirrorClient, format_ui_command

    validate_platform()
    store = Store(directory)
    study_name = store.read_plan().study["name"]
    with closing(MirrorClient(store)) as mirror:
        mirror.start(study_name)
        if cause := mirror.finish(wait_indefinitely=True):
            raise ExecutionError(f"MLflow is still behind ({cause}). Check MLFLOW_TRACKING_URI and the server.")
    print(f"MLflow has every trial: {format_ui_command(store)}")
