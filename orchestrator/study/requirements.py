"""Finding what a study lacks before it can run, and the data that it omits, without loading any data or model."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from paretotta.datasets.benchmarks import find_missing_data
from paretotta.datasets.catalog import BENCHMARKS, CLEAN, DIGITS_DATASET, HELD_OUT_CORRUPTIONS, TEST_CORRUPTIONS
from paretotta.datasets.locations import get_data_root
from paretotta.datasets.streams import list_visited_domains
from paretotta.methods.errors import MethodError
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.commands import format_program

from .benchmark_directories import get_benchmark_directory
from .dataset_index import DatasetIndex
from .schema import Study
from .trials import Trial, list_distinct_methods

# A corruption and a severity.
_Domain = tuple[str, int]


def list_missing_requirements(trials: Sequence[Trial]) -> list[str]:
    """Return one message, with a remedy, for each method input, package or dataset that `trials` need and lack."""
    messages = [method.find_missing_input() for method in list_distinct_methods(trials)]
    for dataset, domains in _collect_domains_by_dataset(trials).items():
        if dataset in BENCHMARKS:
            messages.append(_find_missing_download(dataset, domains))
        elif dataset != DIGITS_DATASET and not Path(dataset).is_dir():
            messages.append(_format_missing_directory(Path(dataset)))
    return list(dict.fromkeys(message for message in messages if message))


def list_omitted_corruption_notes(study: Study) -> list[str]:
    """Return a note for each dataset with corruptions that `corruption: all` omits and that no case names."""
    cases = study.resolve_cases()
    requested = {name for case in cases for name in case.corruption}
    if "held-out" in requested:
        requested.update(HELD_OUT_CORRUPTIONS)
    notes = []
    for dataset in dict.fromkeys(dataset for case in cases if "all" in case.corruption for dataset in case.dataset):
        omitted = [name for name in DatasetIndex.from_spec(dataset).list_omitted_corruptions() if name not in requested]
        if omitted:
            notes.append(
                f"corruption: all leaves out {', '.join(omitted)} in {Path(dataset).name}. Name them to run them too."
            )
    return notes


def _collect_domains_by_dataset(trials: Sequence[Trial]) -> dict[str, list[_Domain]]:
    """Return the distinct domains that `trials` visit in each dataset, in the order of their first visit."""
    # Many trials share a stream, so the domains are listed only once per distinct stream.
    streams = dict.fromkeys(
        (trial.setting.dataset, trial.setting.protocol, trial.corruptions, trial.setting.severity) for trial in trials
    )
    domains_by_dataset: dict[str, list[_Domain]] = defaultdict(list)
    for dataset, protocol, corruptions, severity in streams:
        domains_by_dataset[dataset] += list_visited_domains(protocol, corruptions, severity, 1, [CLEAN])
    return {dataset: list(dict.fromkeys(domains)) for dataset, domains in domains_by_dataset.items()}


def _find_missing_download(benchmark: str, domains: list[_Domain]) -> str | None:
    """Return a message with the command that downloads the missing `domains`, or None if all are on disk."""
    missing = find_missing_data(benchmark, get_benchmark_directory(benchmark), domains)
    if not missing.archives:
        return None
    command = f"{format_program('paretotta')} data fetch {benchmark}"
    if BENCHMARKS[benchmark].has_image_files:
        corruptions = dict.fromkeys(corruption for corruption, _ in missing.domains)
        if set(corruptions) != set(TEST_CORRUPTIONS):
            command += f" --corruption {','.join(corruptions)}"
        for severity in sorted({severity for _, severity in missing.domains}):
            command += f" --severity {severity}"
    return (
        f"dataset: {benchmark} is missing or incomplete in {get_data_root()}. Download {missing}, with `{command}`, "
        "or point --data-root at the directory that holds your copy."
    )


def _format_missing_directory(directory: Path) -> str:
    try:
        hint = f"Did you mean {resolve_name(directory.name, [*BENCHMARKS, CLEAN, DIGITS_DATASET], 'dataset')!r}?"
    except MethodError as error:
        hint = str(error)
    return f"dataset: {directory} is not a directory. {hint}"
