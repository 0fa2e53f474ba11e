"""The versions of paretotta's code that are part of a trial id: one for each built-in method, and one for shared code.

versions.json, which `make versions` writes, maps each declared version to the hashes of its source. Source that matches
those hashes has the declared version, so a release that changes no result reruns nothing. Any other source, such as an
edited file in an editable install, gets a version that includes its hash.
"""

import ast
import hashlib
import json
import logging
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import psutil

from paretotta.methods.registry.catalog import METHODS
from paretotta.orchestrator.errors import StudyError

from .digests import hash_json
from .source_files import list_method_files, list_shared_files, parse_source_file
from .syntax import FunctionNode, collect_string_constants, normalize_syntax

logger = logging.getLogger(__name__)

VERSIONS_PATH = Path(__file__).with_name("versions.json")
# The name of the code that all methods share: the update loop, the sample streams, the trial and the scoring.
SHARED_CODE = "shared"
# Increment this when a change of the shared code changes any result.
SHARED_VERSION = 3
# The operating system reports the start time of a process with about this accuracy.
_START_TIME_TOLERANCE_SECONDS = 1


def get_code_version(name: str) -> str:
    """Return the version of a built-in method or of the shared code.

    Args:
        name: The name of a built-in method, or `SHARED_CODE`.

    Returns:
        The declared version if the source matches versions.json, and "VERSION+edit.HASH" otherwise.

    Raises:
        StudyError: If an imported source file was edited after this process started.
    """
    version = _get_declared_version(name)
    entry = json.loads(VERSIONS_PATH.read_bytes()).get(name, {})
    # The text is compared first, because hashing it is much faster than hashing the syntax.
    is_same_source = entry.get("text") == _hash_text(name) or entry.get("syntax") == _hash_syntax(name)
    if is_same_source and entry["version"] == version:
        return str(version)
    _validate_imports_are_current(_list_files(name))
    edited_version = f"{version}+edit.{_hash_syntax(name)}"
    _log_edited_version(name, edited_version)
    return edited_version


def format_versions_json() -> str:
    """Format the content of versions.json for the current source."""
    entries = {
        name: {"version": _get_declared_version(name), "syntax": _hash_syntax(name), "text": _hash_text(name)}
        for name in [SHARED_CODE, *METHODS]
    }
    return json.dumps(entries, indent=1) + "\n"


def _get_declared_version(name: str) -> int | str:
    return SHARED_VERSION if name == SHARED_CODE else METHODS[name].version


def _list_files(name: str) -> list[Path]:
    return list_shared_files() if name == SHARED_CODE else list_method_files(name)


def _hash_text(name: str) -> str:
    return hash_json([hashlib.sha256(path.read_bytes()).hexdigest() for path in _list_files(name)])


def _hash_syntax(name: str) -> str:
    shared_trees = tuple(map(parse_source_file, list_shared_files()))
    if name == SHARED_CODE:
        # No shared function is omitted as unused, because its caller may be outside the hash, as the worker is.
        return _hash_trees(shared_trees, frozenset())
    method_trees = tuple(map(parse_source_file, list_method_files(name)))
    return _hash_trees(method_trees, _find_unused_functions(method_trees, shared_trees))


@lru_cache(64)
def _hash_trees(trees: tuple[ast.Module, ...], excluded_names: frozenset[str]) -> str:
    return hash_json([normalize_syntax(tree, excluded_names) for tree in trees])


def _find_unused_functions(method_trees: Sequence[ast.Module], shared_trees: Sequence[ast.Module]) -> frozenset[str]:
    """Find the functions of `method_trees` whose names neither the method nor the shared code references."""
    referenced_names = frozenset().union(*map(_collect_referenced_names, [*method_trees, *shared_trees]))
    function_names = {node.name for tree in method_trees for node in ast.walk(tree) if isinstance(node, FunctionNode)}
    return frozenset(name for name in function_names - referenced_names if not name.startswith("__"))


@lru_cache(512)
def _collect_referenced_names(tree: ast.Module) -> frozenset[str]:
    """Collect the variable names, the attribute names and the strings, which `getattr` can use as names."""
    names = collect_string_constants(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
    return frozenset(names)


def _validate_imports_are_current(paths: Sequence[Path]) -> None:
    """Raise if one of `paths` was imported and may have changed since, so that its hash is not that of the code run."""
    imported_paths = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
    start_time = psutil.Process().create_time()
    for path in paths:
        if str(path) in imported_paths and path.stat().st_mtime > start_time + _START_TIME_TOLERANCE_SECONDS:
            raise StudyError(
                f"{path} was edited while this Python was running. Start Python again to use the new code."
            )


@cache
def _log_edited_version(name: str, version: str) -> None:
    """Log once for each `name` and `version`."""
    logger.info("The source of %r differs from versions.json, so trial ids use the version %s.", name, version)
