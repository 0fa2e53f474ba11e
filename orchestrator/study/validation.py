"""Rejecting overrides that would change no trial."""

from collections.abc import Collection, Iterable

from paretotta.methods.registry.catalog import OPTIONS
from paretotta.methods.registry.names import find_name
from paretotta.orchestrator.errors import StudyError

from .methods import INPUT_DESCRIPTIONS, MethodEntry
from .schema import Study
from .trials import Cases, get_ignored_keys, list_option_names

# The method entry and the name of each option that a search varies.
SearchedOptions = Collection[tuple[MethodEntry, str]]


def validate_overrides_have_effect(
    override_keys: Iterable[str], cases: Cases, searched_options: SearchedOptions | None
) -> None:
    """Raise a `StudyError` for the first override that no method, protocol or dataset reads.

    Args:
        override_keys: The keys as the user wrote them, which may be dotted.
        cases: The study's cases, with the overrides applied.
        searched_options: The options that the search varies, or None if no search is run.
    """
    known_keys = [*Study.model_fields, *list_option_names(cases)]
    for dotted_key in override_keys:
        top_level_key = dotted_key.partition(".")[0]
        key = find_name(top_level_key, known_keys) or top_level_key
        if reason := _find_no_effect_reason(key, cases, searched_options):
            raise StudyError(f"{dotted_key}= would have no effect: {reason}. Leave it out, or change the study file.")


def _find_no_effect_reason(key: str, cases: Cases, searched_options: SearchedOptions | None) -> str | None:
    """Return the reason why `key` has no effect, or None if it has one."""
    entries = [entry for expanded_case in cases for entry in expanded_case.entries]
    if key in OPTIONS or key not in Study.model_fields:
        searched = searched_options or ()
        has_effect = any(entry.inherits_option(key) and (entry, key) not in searched for entry in entries)
        reason = "every method either does not read it, fixes it in its own entry or has it searched"
    elif key in (*INPUT_DESCRIPTIONS, "source_samples"):
        has_effect = any(key in entry.template.inputs for entry in entries)
        reason = "no method here needs it"
    elif key == "clean_samples":
        has_effect = any(case.clean_data for case, _ in cases)
        reason = "there is no clean_data"
    elif key == "search":
        has_effect = searched_options is not None
        reason = "only `paretotta search` reads it"
    else:
        has_effect = any(key not in get_ignored_keys(case) for case, _ in cases)
        reason = "this protocol or data does not use it"
    return None if has_effect else reason
