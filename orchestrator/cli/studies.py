"""The commands `run` and `search`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from .arguments import DataRoot, Verbose
from .terminal import print_message

if TYPE_CHECKING:
    from paretotta.orchestrator.planning import Plan

# The shell's exit status for a process that SIGINT has ended.
INTERRUPTED_STATUS = 130

StudyName = Annotated[str, Argument(metavar="STUDY", help="A study file, or a preset from `paretotta list`.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Replace keys of the study.")]
Out = Annotated[str | None, Option(metavar="DIR", help="A directory or s3://, gs://, ... Default: results/STUDY.")]
Address = Annotated[str | None, Option(metavar="RAY", help="Join this Ray cluster: auto or HOST:PORT.")]
Local = Annotated[bool, Option("--local", help="Run the trials in this process, for print and breakpoint().")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan and what is stored already, and stop.")]


def run(
    study: StudyName,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    local: Local = False,
    dry_run: DryRun = False,
    data_root: DataRoot = None,
    verbose: Verbose = False,
) -> None:
    """Run the trials of a study that are missing, and report.

    Example: paretotta run table1 samples=500 'seed=[0,1]' --out results/small
    """
    plan = _create_plan(study, overrides or [], is_search=False)
    if plan.study.search:
        print_message("This runs the study's own values. `paretotta search` runs its search section.")
    _execute(plan, out or _get_default_output(study), address=address, local=local, dry_run=dry_run)


def search(
    study: StudyName,
    overrides: Overrides = None,
    out: Out = None,
    address: Address = None,
    local: Local = False,
    dry_run: DryRun = False,
    data_root: DataRoot = None,
    verbose: Verbose = False,
) -> None:
    """Tune every method with the same budget, then test the winners.

    Example: paretotta search study.yaml search.budget=32
    """
    plan = _create_plan(study, overrides or [], is_search=True)
    _execute(plan, out or _get_default_output(study), address=address, local=local, dry_run=dry_run)


def _get_default_output(study: str) -> str:
    return f"results/{Path(study).stem}"


def _create_plan(study: str, override_arguments: list[str], is_search: bool) -> Plan:
    from paretotta.orchestrator.planning import plan_study
    from paretotta.orchestrator.study.error_messages import wrap_study_errors
    from paretotta.orchestrator.study.loading import parse_overrides

    with wrap_study_errors("command line"):
        overrides = parse_overrides(override_arguments)
    return plan_study(study, overrides, search=is_search)


def _execute(plan: Plan, out: str, *, address: str | None, local: bool, dry_run: bool) -> None:
    if dry_run:
        from .plan_view import print_dry_run_summary, print_plan

        print_plan(plan)
        if not plan.missing_requirements and not plan.searches:
            print_dry_run_summary(plan, out, is_cluster=address is not None)
        return

    from paretotta.orchestrator.api import execute_plan, validate_complete
    from paretotta.orchestrator.results.tracking.client import format_ui_command

    from .progress import TerminalProgress
    from .report_view import print_report

    try:
        with TerminalProgress(is_live=not local) as progress:
            results, report = execute_plan(plan, out, address=address, local=local, callback=progress)
    except KeyboardInterrupt:
        print_message("Interrupted. Finished trials are kept, and the same command runs the rest.")
        raise typer.Exit(INTERRUPTED_STATUS) from None
    print_report(report, results.store)
    reused_count = len(results.status.done) - progress.done_count
    print(f"Ran {progress.done_count:,} trials; {reused_count:,} were stored already.")
    if plan.searches and results.panels:
        print(f"Winners: {results.store}/winners.yaml")
    print(f"MLflow: {format_ui_command(results.store)}")
    validate_complete(results)
