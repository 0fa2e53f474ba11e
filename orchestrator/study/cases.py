"""Expanding a study's cases by dataset and protocol."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import product

from paretotta.datasets.arrays import StackedArrayDataset
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.user_code.loading import load_user_code

from .dataset_index import DatasetIndex
from .method_parsing import parse_method_entries
from .schema import Case, Study
from .trials import NO_SEVERITY, Cases, ExpandedCase, count_trials, list_option_names, validate_trial_count


def expand_cases(study: Study, extra_option_names: Collection[str] = ()) -> Cases:
    """Split the cases of `study` by dataset and protocol, and resolve their corruptions and methods.

    Args:
        study: The study, with the overrides applied.
        extra_option_names: The options of methods that an override has removed, which the study may still set.

    Returns:
        The distinct cases, each with one dataset and one protocol.

    Raises:
        ValueError: If a corruption, a method or a key is invalid, or if the study has too many trials.
    """
    load_code = cache(load_user_code)
    get_dataset_index = cache(DatasetIndex.from_spec)
    cases: Cases = []
    for case in study.resolve_cases():
        for dataset, protocol in product(case.dataset, case.protocol):
            dataset_index = get_dataset_index(dataset)
            entries = parse_method_entries(case, load_code, dataset_index)
            corruptions = dataset_index.expand_corruptions(case.corruption)
            resolved_keys = {
                "dataset": [dataset],
                "protocol": [protocol],
                "corruption": list(corruptions),
                "severity": _resolve_severities(case, corruptions, dataset_index),
            }
            expanded_case = ExpandedCase(case=case.model_copy(update=resolved_keys), entries=entries)
            # Overrides can make two cases equal.
            if expanded_case not in cases:
                cases.append(expanded_case)
    _validate_user_option_keys(cases, extra_option_names)
    validate_trial_count(count_trials(cases))
    return cases


def _resolve_severities(case: Case, corruptions: Sequence[str], dataset_index: DatasetIndex) -> list[int]:
    if any(dataset_index.has_severities(corruption) for corruption in corruptions):
        return case.severity
    if isinstance(dataset_index.dataset, StackedArrayDataset) and "severity" in case.model_fields_set:
        # This call raises an error, because an array that should have severities may have been stacked incorrectly.
        dataset_index.dataset.get_native_images(corruptions[-1], case.severity[0])
    return [NO_SEVERITY]


def _validate_user_option_keys(cases: Cases, extra_option_names: Collection[str]) -> None:
    """Raise an error for a key that is neither a study key nor an option of any of the study's methods."""
    known_keys = dict.fromkeys([*Study.model_fields, *extra_option_names, *list_option_names(cases)])
    for case, _ in cases:
        for key in case.user_options:
            resolve_name(key, known_keys, "key")
