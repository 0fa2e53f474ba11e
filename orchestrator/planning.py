"""Planning a study: its trials and its missing requirements, determined before any data or model is loaded."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from paretotta.methods.registry.names import find_name, resolve_name

from .errors import StudyError
from .study.cases import expand_cases
from .study.error_messages import StudySource, wrap_study_errors
from .study.loading import load_study
from .study.requirements import list_missing_requirements, list_omitted_corruption_notes
from .study.schema import Study
from .study.selection import compute_selection_label, get_study_selection_label
from .study.trials import Cases, Trial, expand_trials, list_distinct_methods, list_option_names
from .study.validation import validate_overrides_have_effect

if TYPE_CHECKING:
    from .search.method_search import MethodSearch

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A validated study and the trials that it expands into.

    Attributes:
        source: The file, preset name or mapping that the study was read from.
        study: The study, with the overrides applied.
        trials: The trials, including duplicates. For a search, these are the test trials, with placeholders for the
            options that the search selects.
        missing_requirements: One message for each missing requirement, such as a dataset that has not been downloaded.
        selection: How the options were selected, such as "held-out" or "oracle", or None if the study does not say.
        notes: Messages for the user that do not prevent a run.
        searches: The search of each method in each setting. It is empty unless a search was planned.
    """

    source: StudySource
    study: Study
    trials: list[Trial]
    missing_requirements: list[str]
    selection: str | None
    notes: list[str]
    searches: list[MethodSearch] = field(default_factory=list)

    @property
    def distinct_trials(self) -> list[Trial]:
        """The trials without duplicates. A search keeps all of them, because equal placeholders may later differ."""
        if self.searches:
            return self.trials
        return list({trial.key: trial for trial in self.trials}.values())

    def validate_ready(self) -> None:
        """Raise a `StudyError` that lists the missing requirements, if there are any."""
        with wrap_study_errors(self.source):
            if self.missing_requirements:
                raise StudyError("\n".join(self.missing_requirements))


def plan_study(source: StudySource, overrides: Mapping[str, Any], search: bool = False) -> Plan:
    """Load and validate a study, and expand it into trials.

    Args:
        source: The path of a study file, the name of a preset, or a mapping of study keys.
        overrides: Values that replace the study's, by key. A dotted key such as "search.budget" sets a nested value.
        search: Whether to plan the study's `search` section instead of its grid.

    Returns:
        The plan. Missing data is listed in `Plan.needs` and raises no error, so that a dry run can report it.

    Raises:
        StudyError: If the study or an override is invalid. The message starts with `source`.
    """
    with wrap_study_errors(source):
        study = load_study(source, overrides)
        # The search space, the baseline and the user's options may refer to methods that `method=` has removed.
        refers_to_methods = search or study.baseline or any(case.user_options for case in study.resolve_cases())
        unfiltered_cases = _expand_cases_without_method_override(source, overrides) if refers_to_methods else []
        cases = expand_cases(study, extra_option_names=list_option_names(unfiltered_cases))

        if search:
            # The import is deferred, because the module imports Optuna.
            from .search.design import create_method_searches, summarize_selection

            searches = create_method_searches(study.search, cases, unfiltered_cases)
            trials = [trial for method_search in searches for trial in method_search.create_test_trials()]
            selection: str | None = compute_selection_label(summarize_selection(searches), trials)
            searched_options = [
                (method_search.entry, name) for method_search in searches for name in method_search.space
            ]
        else:
            searches = []
            trials = expand_trials(cases)
            selection = get_study_selection_label(study, trials)
            searched_options = None

        validate_overrides_have_effect(overrides, cases, searched_options)
        if study.baseline:
            _validate_baseline(study.baseline, trials, unfiltered_cases)
        return Plan(
            source=source,
            study=study,
            trials=trials,
            missing_requirements=list_missing_requirements(trials + _create_example_selection_trials(searches)),
            selection=selection,
            notes=list_omitted_corruption_notes(study),
            searches=searches,
        )


def _expand_cases_without_method_override(source: StudySource, overrides: Mapping[str, Any]) -> Cases:
    """Expand the cases of the study with all of its methods.

    Returns:
        No cases if `overrides` does not set `method`, or if the study is invalid without that override.
    """
    other_overrides = {key: value for key, value in overrides.items() if not find_name(key, ["method"])}
    if len(other_overrides) == len(overrides):
        return []
    try:
        return expand_cases(load_study(source, other_overrides))
    except ValueError as error:
        logger.info("Ignoring the study's other methods, because it is invalid without method=: %s", error)
        return []


def _create_example_selection_trials(searches: list[MethodSearch]) -> list[Trial]:
    """Create the selection trials of one candidate and one seed per search, which read all data that it needs."""
    return [trial for search in searches for trial in search.create_selection_trials(search.winner, [0])]


def _validate_baseline(baseline: str, trials: list[Trial], unfiltered_cases: Cases) -> None:
    """Raise an error unless `baseline` is the name or label of a method, which `method=` may have removed."""
    if not find_name(baseline, _list_method_names(expand_trials(unfiltered_cases))):
        resolve_name(baseline, _list_method_names(trials), "baseline")


def _list_method_names(trials: list[Trial]) -> list[str]:
    """List the distinct names and labels of the methods of `trials`."""
    names = (name for method in list_distinct_methods(trials) for name in (method.name, method.label) if name)
    return list(dict.fromkeys(names))
