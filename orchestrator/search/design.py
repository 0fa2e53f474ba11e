"""Expanding the `search` section of a study into one search for each method and setting."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, product

from paretotta.datasets.protocols import is_reset_protocol
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.study.dataset_index import DatasetIndex
from paretotta.orchestrator.study.methods import MethodEntry
from paretotta.orchestrator.study.schema import Case, Search, SelectedOn
from paretotta.orchestrator.study.trials import Cases, expand_settings, list_option_names, validate_trial_count

from .method_search import MethodSearch
from .space import OptionValues, SearchSpace, count_categorical_combinations, parse_search_space

DEFAULT_BUDGET = 16


def create_method_searches(search: Search | None, cases: Cases, all_cases: Cases) -> list[MethodSearch]:
    """Create a search for each case, setting, method and combination of the method's unsearched options.

    Args:
        search: The `search` section of the study.
        cases: The cases to run, with their method entries.
        all_cases: The cases with all of the study's methods, if `cases` has only some of them. The budget depends on
            all methods, so that a method gets the same search when it is run alone.

    Raises:
        StudyError: If `search` is None or invalid for these cases, or if it needs too many trials.
    """
    if search is None:
        raise StudyError("search is missing. Add, for example: search: {space: {lr: {log_uniform: [1e-5, 1e-2]}}}")
    study_cases = cases + all_cases
    option_names = list_option_names(study_cases)
    searched_names = {resolve_name(key, option_names, "option in search.space:") for key in search.space}
    spaces = [parse_search_space(search.space, entry) for _, entries in study_cases for entry in entries]
    if not any(spaces):
        raise StudyError(f"search.space: no method here is free to vary {', '.join(sorted(searched_names))}.")
    budget = _resolve_budget(search, spaces)
    method_searches: list[MethodSearch] = []
    for case, entries in cases:
        _validate_case(search, case)
        method_searches += _create_case_searches(search, case, entries, budget)
    validate_trial_count(sum(method_search.max_trial_count for method_search in method_searches))
    return method_searches


def summarize_selection(searches: list[MethodSearch]) -> SelectedOn:
    """Return the corruptions, seeds, image subset and score that `searches` select their winners on."""
    corruptions = [name for method_search in searches for name in method_search.corruptions]
    subsets = {method_search.selection_setting.subset for method_search in searches}
    subset = subsets.pop() if len(subsets) == 1 else "all"
    search = searches[0].search
    return SelectedOn(corruption=corruptions, seed=search.seed, subset=subset, by=search.select_by)


def _resolve_budget(search: Search, spaces: Sequence[SearchSpace]) -> int:
    """Return the candidate count for each method, which for a grid covers every combination of listed values."""
    if search.algorithm != "grid":
        return search.budget or DEFAULT_BUDGET
    min_grid_size = max(count_categorical_combinations(space) for space in spaces)
    if search.budget and search.budget < min_grid_size:
        raise StudyError(
            f"search.budget is {search.budget}, but the lists in search.space alone make a grid of {min_grid_size}. "
            "Raise it, or set search.algorithm to random or tpe."
        )
    return search.budget or max(min_grid_size, DEFAULT_BUDGET)


def _validate_case(search: Search, case: Case) -> None:
    if shared_seeds := sorted(set(search.seed) & set(case.seed)):
        raise StudyError(
            f"search.seed: winners are tested on fresh seeds, but seed has {shared_seeds[0]} too. Change one."
        )
    if search.disjoint_images and case.subset != "all":
        raise StudyError(
            f"search.disjoint_images sets subset itself, so subset must be 'all', got {case.subset!r}. "
            "Remove one of the two."
        )


def _create_case_searches(
    search: Search, case: Case, entries: Sequence[MethodEntry], budget: int
) -> Iterator[MethodSearch]:
    corruptions = _resolve_selection_corruptions(search, case)
    spaces = [parse_search_space(search.space, entry) for entry in entries]
    for setting in expand_settings(case):
        for entry, space in zip(entries, spaces, strict=True):
            for fixed_options in _expand_fixed_options(entry, space):
                yield MethodSearch(
                    case=case,
                    setting=setting,
                    entry=entry,
                    fixed_options=fixed_options,
                    space=space,
                    corruptions=corruptions,
                    search=search,
                    budget=budget,
                )


def _resolve_selection_corruptions(search: Search, case: Case) -> tuple[str, ...]:
    """Expand `search.select_on` to the corruptions that candidates are scored on, in stream order."""
    names: list[str] = []
    for name in search.select_on:
        names += case.corruption if name == "test" else [name]
    try:
        corruptions = DatasetIndex.from_spec(case.dataset[0]).expand_corruptions(names)
    except StudyError as error:
        raise StudyError(f"search.select_on: {error} Or set it to test, which is labelled oracle.") from None
    if is_reset_protocol(case.protocol[0]):
        return corruptions
    # Collapse occurs late in a stream, so the corruptions are repeated to the length of the winner's test stream.
    return tuple(islice(cycle(corruptions), max(len(corruptions), len(case.corruption))))


def _expand_fixed_options(entry: MethodEntry, space: SearchSpace) -> list[OptionValues]:
    """List the combinations of the axes of `entry` that are not in `space`. Each gets a separate search."""
    fixed_entry = replace(entry, axes={name: axis for name, axis in entry.axes.items() if name not in space})
    first_values = {name: axis[0] for name, axis in fixed_entry.axes.items()}
    return [
        first_values | dict(zip(grid, values, strict=True))
        for grid in fixed_entry.list_grids()
        for values in product(*grid.values())
    ]
