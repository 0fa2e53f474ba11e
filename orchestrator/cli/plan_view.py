"""The terminal output of a dry run."""

from collections import Counter, defaultdict

from paretotta.datasets.catalog import BENCHMARKS
from paretotta.datasets.streams import list_visited_domains
from paretotta.orchestrator.planning import Plan
from paretotta.orchestrator.study.trials import Trial

MAX_LISTED_VALUES = 20
LISTED_OPTIONS = ("optimizer", "lr", "ng", "rho", "solver")
# The approximate float32 peak of the GPU in cluster.yaml.
GPU_TERAFLOPS = 30


def print_plan(plan: Plan) -> None:
    """Print the number of trials, the values of each axis, and the inputs that are missing."""
    trials = plan.distinct_trials
    search_trial_count = sum(search.max_trial_count for search in plan.searches)
    heading = f"{plan.study.name}: {len(trials):,} trials"
    if search_trial_count:
        heading += f", after up to {search_trial_count:,} search trials"
    print(heading)
    # Before a search, the options of the test trials are placeholders.
    option_names = () if search_trial_count else LISTED_OPTIONS
    for key, values in _collect_axes(trials, option_names).items():
        text = ", ".join(map(str, values[:MAX_LISTED_VALUES]))
        if len(values) > MAX_LISTED_VALUES:
            text += f", and {len(values) - MAX_LISTED_VALUES:,} more"
        print(f"  {key:16}{text}")
    for line in plan.notes + _format_cost_estimates(trials):
        print(line)
    for requirement in plan.missing_requirements:
        print(f"Needed first: {requirement}")


def _collect_axes(trials: list[Trial], option_names: tuple[str, ...]) -> dict[str, list[object]]:
    """Return the distinct values of each study key that `trials` use."""
    axes: dict[str, list[object]] = defaultdict(list)
    for setting in dict.fromkeys(trial.setting for trial in trials):
        keys = setting.to_study_keys() | {"model": f"{setting.model}{setting.model.download_notice}"}
        for key, value in keys.items():
            axes[key].append(value)
    axes["corruption"] = [name for trial in trials for name in trial.corruptions]
    axes["seed"] = [trial.seed for trial in trials]
    methods = {id(trial.method): trial.method for trial in trials}.values()
    for name in option_names:
        axes[name] = [method.options[name] for method in methods if name in method.options]
    trial_counts = Counter(trial.method.name for trial in trials)
    axes["method"] = [f"{name} ({trial_count:,})" for name, trial_count in trial_counts.items()]
    return {key: list(dict.fromkeys(values)) for key, values in axes.items() if values}


def _format_cost_estimates(trials: list[Trial]) -> list[str]:
    """Estimate the GPU-hours of each method that declares `teraflops`, over the trials whose image count is known."""
    image_counts: Counter[tuple[str, float]] = Counter()
    for trial in trials:
        setting = trial.setting
        benchmark = BENCHMARKS.get(setting.dataset)
        images_per_domain = setting.samples or (benchmark.image_count if benchmark else 0)
        if trial.method.info.teraflops and images_per_domain:
            domains = list_visited_domains(setting.protocol, trial.corruptions, setting.severity, setting.repeats or 1)
            image_counts[trial.method.name, trial.method.info.teraflops] += images_per_domain * len(domains)
    return [
        f"Cost: {name} takes about {teraflops:g} TFLOP for each of {count:,} images at its default options. That is "
        f"at least {count * teraflops / GPU_TERAFLOPS / 3600:,.0f} hours on a GPU of {GPU_TERAFLOPS} TFLOP/s."
        for (name, teraflops), count in image_counts.items()
    ]


def print_dry_run_summary(plan: Plan, out: str, is_cluster: bool) -> None:
    """Print how many trials the output `out` holds, and why earlier trials would run again."""
    from paretotta.orchestrator.dry_run import summarize_dry_run
    from paretotta.orchestrator.results.store import Store

    store = Store(out)
    summary = summarize_dry_run(plan, store, is_cluster)
    print(f"In {store}: {summary.stored_count:,} stored, {summary.pending_count:,} to run")
    for reason, trial_count in summary.rerun_reasons.most_common():
        print(f"  {trial_count:,} would run again, because {reason}")
