"""The terminal output of `status`."""

from datetime import datetime
from textwrap import indent

from paretotta.orchestrator.commands import format_command
from paretotta.orchestrator.results.status import Status
from paretotta.orchestrator.results.store import Store

MAX_LISTED_TRIALS = 5
MAX_LISTED_STREAMS = 3


def print_status(store: Store, plan_key: str | None) -> None:
    """Print the state of a plan's trials, with examples of the unfinished ones. None selects the latest plan."""
    plan = store.read_plan(plan_key)
    status = Status.from_store(store, plan)
    print(f"{plan.study['name']}: {status}")
    row_indices = {trial_id: index for index, trial_id in enumerate(plan.trials["trial_id"].to_pylist())}
    for reason, trial_ids in status.group_by_reason().items():
        print(f"\n{len(trial_ids):,} {reason}")
        for trial_id in trial_ids[:MAX_LISTED_TRIALS]:
            (row,) = plan.trials.slice(row_indices[trial_id], 1).to_pylist()
            stream = row["corruptions"][0] if len(row["corruptions"]) == 1 else row["protocol"]
            print(f"  {trial_id}  {row['method']}, {stream}, batch {row['batch_size']}, seed {row['seed']}")
        if len(trial_ids) > MAX_LISTED_TRIALS:
            print(f"  and {len(trial_ids) - MAX_LISTED_TRIALS:,} more")
        failure = status.failed.get(trial_ids[0])
        if failure and failure.details:
            print(indent(failure.details, "    "))
    if status.failed:
        print(f"\nThe full errors are in {store}/failures")
    _print_plan_list(store)


def _print_plan_list(store: Store) -> None:
    plans = store.list_plans()
    if len(plans) < 2:
        return
    report_command = format_command("paretotta", "report", store, "--plan", "KEY")
    print(f"\nStudies in this output, the latest first. For one's report: {report_command}")
    for plan in plans:
        timestamp = f"{datetime.fromtimestamp(plan.written_at):%Y-%m-%d %H:%M}" if plan.written_at else "format 1"
        streams = plan.trials["stream"].unique().to_pylist()[:MAX_LISTED_STREAMS]
        streams_text = "; ".join(streams).replace("{}", "all images")
        print(f"  {plan.key}  {timestamp:16}  {plan.study['name']}: {len(plan.trials):,} trials, {streams_text}")
