"""Matching of names that users type, ignoring case and separators."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from paretotta.methods.errors import MethodError

_MAX_LISTED_NAMES = 4


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def find_name(text: str, names: Iterable[str]) -> str | None:
    """Return the first of `names` that differs from `text` only in case, spaces, hyphens and underscores."""
    return next((name for name in names if _normalize_name(name) == _normalize_name(text)), None)


def resolve_name(text: object, names: Iterable[str], category: str) -> str:
    """Return the name that `find_name` matches to `text`.

    Raises:
        MethodError: If there is none. The message calls `text` an unknown `category`, and suggests the closest name.
    """
    names = list(names)
    if match := find_name(str(text), names):
        return match
    close_matches = get_close_matches(str(text).lower(), names, 1)
    hint = f"Did you mean {close_matches[0]!r}?" if close_matches else f"Choose from {', '.join(names)}."
    raise MethodError(f"Unknown {category} {str(text)!r}. {hint}")


def format_name_list(names: Sequence[str]) -> str:
    """Join the first few `names` for a message, followed by the number of omitted ones."""
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
