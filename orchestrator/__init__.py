"""Runs studies and reports on them: study → trials → records → store → report."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import load_results, run_search, run_study, run_trial

__all__ = ["load_results", "run_search", "run_study", "run_trial"]


def __getattr__(name: str) -> Any:
    # The import is deferred, so that --help and the child processes start quickly.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".api", __name__), name)
