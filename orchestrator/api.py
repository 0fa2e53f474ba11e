"""The Python interface, which runs studies and searches and loads their results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any

from .errors import ExecutionError, StudyError
from .planning import Plan, plan_study
from .progress import ProgressCallback
from .results.store import Store
from .study.error_messages import StudySource, wrap_study_errors
from .sweep import open_sweep
from .system.memory import suspend_memory_trimming

if TYPE_CHECKING:
    import pandas as pd

    from .report.contents import Report
    from .report.results import Results

MAX_LISTED_REASONS = 5


def run_study(
    study: StudySource, out: str | Path, *, address: str | None = None, local: bool = False, **overrides: Any
) -> "Results":
    """Run the trials of a study that are not stored yet, and write the report, as `paretotta run` does.

    Conditions that need attention, such as an MLflow mirror that is behind, are issued as `UserWarning`.

    Args:
        study: The path of a study file, the name of a preset, or a mapping with the keys of a study file.
        out: The output directory, or the URI of an object store such as `s3://bucket/prefix`.
        address: A Ray cluster to join, as `auto` or `HOST:PORT`. By default, an embedded Ray is started.
        local: Whether to run the trials in this process, one at a time and without Ray.
        **overrides: Values that replace keys of the study, such as `seed=[0, 1]`.

    Returns:
        The results of the study's trials, including those that were stored already.

    Raises:
        StudyError: If the study, its data, its model or `out` is invalid.
        ExecutionError: If Ray cannot start or a trial fails. Finished trials remain stored.
    """
    plan = plan_study(study, overrides)
    results, _ = execute_plan(plan, out, address=address, local=local, callback=ProgressCallback())
    validate_complete(results)
    return results


def run_search(
    study: StudySource, out: str | Path, *, address: str | None = None, local: bool = False, **overrides: Any
) -> "Results":
    """Tune every method with the same budget and test the winners, as `paretotta search` does.

    Args:
        study: The path of a study file, the name of a preset, or a mapping. It must have a `search` section.
        out: The output directory, or the URI of an object store. It also receives `winners.yaml`.
        address: A Ray cluster to join, as `auto` or `HOST:PORT`. By default, an embedded Ray is started.
        local: Whether to run the trials in this process, one at a time and without Ray.
        **overrides: Values that replace keys of the study, such as `**{"search.budget": 32}`.

    Returns:
        The results of the winners on the test corruptions and seeds.

    Raises:
        StudyError: If the study, its search space, its data, its model or `out` is invalid.
        ExecutionError: If Ray cannot start or a trial fails. Finished trials remain stored.
    """
    plan = plan_study(study, overrides, search=True)
    results, _ = execute_plan(plan, out, address=address, local=local, callback=ProgressCallback())
    validate_complete(results)
    return results


def load_results(
    out: str | Path | Sequence[str | Path],
    baseline: str | None = None,
    plan: str | None = None,
    *,
    all: bool = False,
    where: Mapping[str, Any] | None = None,
    metric: str = "accuracy",
    pool_checkpoints: bool = False,
) -> "Results":
    """Load stored results, with the options of `paretotta report`. No file is written.

    Args:
        out: One output, or several to report jointly.
        baseline: A method or label to compare all other methods with. It replaces the study's `baseline`.
        plan: The key of an earlier study in this output, as `paretotta status` lists it. The default is the latest.
        all: Whether to load every study in the outputs.
        where: Conditions that select trials, such as `{"batch_size": [8, 64]}`.
        metric: One of `accuracy`, `error`, `balanced_accuracy`, `ece`, `nll` and `clean_accuracy`.
        pool_checkpoints: Whether the unit of the statistics is the source model instead of the seed.

    Returns:
        The results of the selected trials.

    Raises:
        StudyError: If an output holds no results, or `where` matches no trial.
        ValueError: If `baseline`, `plan`, `metric` or a key of `where` is unknown.
    """
    from .report.results import ReportOptions, Results

    locations = [out] if isinstance(out, str | Path) else out
    view = ReportOptions(
        baseline=baseline,
        plan=plan,
        all_plans=all,
        where=where or {},
        metric=metric,
        pool_checkpoints=pool_checkpoints,
    )
    return Results([Store(location) for location in locations], view)


def run_trial(study: StudySource, **overrides: Any) -> "pd.DataFrame":
    """Run a study that has exactly one trial in this process, without Ray, MLflow or a store.

    Args:
        study: The path of a study file, the name of a preset, or a mapping with the keys of a study file.
        **overrides: Values that replace keys of the study, such as `corruption="fog"`.

    Returns:
        One row for each corruption of the trial's stream, with the columns of `trials/`.

    Raises:
        StudyError: If the study is invalid, has several trials, or sets `save_model`.
    """
    import pyarrow as pa

    from .preparation.chance_check import collect_near_chance_warnings
    from .preparation.hardware_selection import select_hardware
    from .preparation.preparer import TrialPreparer
    from .results.records import get_clean_columns
    from .results.schema import TRIALS_SCHEMA
    from .trial.run import TrialRun

    plan = plan_study(study, overrides)
    plan.validate_ready()
    callback = ProgressCallback()
    hardware = select_hardware(plan.study, is_cluster=False)
    with wrap_study_errors(study):
        trials = plan.distinct_trials
        if len(trials) != 1:
            raise StudyError(f"run_trial runs one trial, but this study has {len(trials)}. Use run_study.")
        if trials[0].extra_outputs.save_model:
            raise StudyError("save_model: run_trial has no output to save into. Use run_study, or save_model=False.")
        preparer = TrialPreparer(hardware, callback.on_message)
        trial = preparer.prepare(trials[0])
    for text in collect_near_chance_warnings([trial], preparer):
        callback.on_warning(text)
    with suspend_memory_trimming(), TrialRun(trial, preparer, hardware) as run:
        run.advance()
        record = run.create_record()
    rows = [row | {"selection": plan.selection} | get_clean_columns(record) for row in record.rows]
    return pa.Table.from_pylist(rows, TRIALS_SCHEMA).to_pandas()


def execute_plan(
    plan: Plan, out: str | Path, *, address: str | None, local: bool, callback: ProgressCallback
) -> "tuple[Results, Report]":
    """Run the missing trials of `plan` and write the report.

    Returns:
        The results, whose status records any failed trial, and the report's contents.
    """
    plan.validate_ready()
    with open_sweep(plan, Store(out), address=address, local=local, callback=callback) as sweep:
        if plan.searches:
            from .search_runner import run_searches

            run_searches(sweep, plan.searches)
        else:
            sweep.run(sweep.test_trials)
        # Ray shuts down, and the MLflow mirror finishes, while the report is written.
        sweep.backend.disconnect()
        from .report.results import ReportOptions, Results
        from .report.writer import write_report

        # Another driver on this output may have replaced the latest plan during the sweep.
        sweep.write_plan()
        results = Results([sweep.store], ReportOptions(), callback)
        return results, write_report(results)


def validate_complete(results: "Results") -> None:
    """Check that every planned trial is stored.

    Raises:
        ExecutionError: If a trial has failed or is missing. The message groups the trials by reason.
    """
    status = results.status
    if not status.failed and not status.missing:
        return
    lines = [f"Not every trial finished: {status}."]
    for reason, trial_ids in list(status.group_by_reason().items())[:MAX_LISTED_REASONS]:
        lines.append(f"  {len(trial_ids):,} {reason}")
        failure = status.failed.get(trial_ids[0])
        if failure and failure.details:
            lines.append(indent(failure.details, "    "))
    lines.append(f"The full errors are in {results.store}/failures. The study's command runs only what is left.")
    raise ExecutionError("\n".join(lines))
