"""Isolating the imports of a user's file from those of the calling program."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path
from types import ModuleType

from paretotta.orchestrator.errors import StudyError

from .modules import get_import_directories, is_library_directory, is_user_module, list_user_modules

# The `__name__` under which a user's file runs. It is a hash input, so changing it changes trial ids.
USER_MODULE_NAME = "_paretotta_own_code"


@contextmanager
def isolate_imports(script_directory: Path) -> Iterator[None]:
    """Resolve imports as a script in `script_directory` would, even if the caller has imported the same names.

    On exit, the user modules that were imported are unloaded and the caller's are restored. The entries that the
    user's code added to `sys.path` are removed, but those that a library added are kept.
    """
    hidden_modules = {name: sys.modules.pop(name) for name in list_user_modules(shadowing_directory=script_directory)}
    original_sys_path = list(sys.path)
    original_dont_write_bytecode = sys.dont_write_bytecode
    sys.path.insert(0, str(script_directory))
    sys.dont_write_bytecode = True
    invalidate_caches()
    try:
        yield
    finally:
        unload_user_modules()
        user_entries = _list_user_path_entries(original_sys_path)
        library_entries = [entry for entry in sys.path if entry not in original_sys_path and entry not in user_entries]
        sys.path[:] = original_sys_path + library_entries
        sys.dont_write_bytecode = original_dont_write_bytecode
        sys.modules.update(hidden_modules)


def unload_user_modules() -> dict[str, ModuleType]:
    """Remove the user's file and all user modules from `sys.modules`, and return them by name."""
    names = {*list_user_modules(), USER_MODULE_NAME}
    return {name: sys.modules.pop(name) for name in names if name in sys.modules}


def validate_libraries_importable(module_names: Iterable[str], original_sys_path: list[str]) -> None:
    """Raise a `StudyError` if a library was imported from a directory that the user's code added to `sys.path`.

    A library is pickled by name, so the workers must be able to import it with their unmodified `sys.path`.

    Args:
        module_names: The modules that the user's file imported.
        original_sys_path: The value of `sys.path` before the user's file ran.
    """
    added_directories = {os.path.realpath(entry) for entry in _list_user_path_entries(original_sys_path)}
    added_directories -= {os.path.realpath(entry) for entry in original_sys_path}
    library_names = sorted(name for name in module_names if "." not in name and not is_user_module(name))
    for name in library_names:
        for directory in get_import_directories(sys.modules[name]):
            if directory in added_directories:
                raise StudyError(
                    f"{name} is imported from {directory}, which the workers do not have on their path. It is "
                    "installed or compiled code, so it cannot be sent to them. Install it, or add that directory to "
                    "PYTHONPATH."
                )


def _list_user_path_entries(original_sys_path: list[str]) -> list[str]:
    """List the entries added to `sys.path`, except those inside a library directory, which a library added."""
    library_directories = [entry for entry in original_sys_path if is_library_directory(entry)]
    return [
        entry
        for entry in sys.path
        if entry not in original_sys_path
        and not any(Path(entry).is_relative_to(directory) for directory in library_directories)
    ]
