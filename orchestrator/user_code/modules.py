"""Distinguishing user modules from libraries.

User modules are hashed and sent to the workers by value. Libraries must be installed on the workers.
"""

import os
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

# These are libraries even in an editable install. Importing one of them a second time would break it.
_KNOWN_LIBRARIES = {"__main__", "__mp_main__", "paretotta", "torch", "torchvision", "timm", "numpy", "scipy"}


def get_top_level_name(module_name: str) -> str:
    return module_name.partition(".")[0]


@cache
def is_library_directory(directory: str) -> bool:
    """Return whether `directory` is inside site-packages or dist-packages, or contains an installed distribution."""
    path = Path(directory)
    return "site-packages" in path.parts or "dist-packages" in path.parts or any(path.glob("*.dist-info"))


def get_import_directories(module: ModuleType) -> list[str]:
    """Return the real paths of the `sys.path` entries that a top-level `module` was imported from."""
    attributes = getattr(module, "__dict__", {})
    locations = list(attributes.get("__path__") or []) or [attributes.get("__file__")]
    return [os.path.realpath(Path(location).parent) for location in locations if isinstance(location, str)]


def is_user_module(name: str) -> bool:
    """Return whether the imported top-level module `name` is pure Python code that is not installed."""
    module = sys.modules[name]
    if _is_known_library(name):
        return False
    # A module that is registered under another name, or that no import created, belongs to the code that registered it.
    directories = get_import_directories(module) if getattr(module, "__name__", "") == name else []
    if not directories:
        return False
    standard_library_directory = os.path.realpath(Path(os.__file__).parent)
    is_installed = any(
        is_library_directory(directory) or directory.startswith(standard_library_directory) for directory in directories
    )
    return not is_installed and not _has_extension_module(name)


def is_user_import(name: str) -> bool:
    """Return whether `import name` refers to a user module, without importing it. A missing module gives False."""
    package = get_top_level_name(name)
    if package in sys.modules:
        return is_user_module(package)
    spec = None if _is_known_library(package) else find_spec(package)
    if spec is None:
        return False
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return any(location and not is_library_directory(os.path.realpath(Path(location).parent)) for location in locations)


def list_user_modules(shadowing_directory: Path | None = None) -> list[str]:
    """List the names of the imported user modules and of their submodules.

    Args:
        shadowing_directory: If given, also list the imported libraries whose name is that of a module or a package in
            this directory.
    """
    top_level_names = [name for name in list(sys.modules) if "." not in name]
    packages = {name for name in top_level_names if is_user_module(name)}
    if shadowing_directory is not None:
        local_names = {path.stem for path in shadowing_directory.glob("*.py")}
        local_names |= {path.parent.name for path in shadowing_directory.glob("*/__init__.py")}
        packages |= {name for name in local_names.intersection(top_level_names) if not _is_known_library(name)}
    return list(_get_imported_modules(packages))


def _is_known_library(name: str) -> bool:
    return name in _KNOWN_LIBRARIES or name in sys.stdlib_module_names


def _get_imported_modules(packages: set[str]) -> dict[str, ModuleType]:
    """Return the imported modules of `packages`, by name."""
    return {name: module for name, module in list(sys.modules.items()) if get_top_level_name(name) in packages}


def _has_extension_module(package: str) -> bool:
    paths = [getattr(module, "__dict__", {}).get("__file__") for module in _get_imported_modules({package}).values()]
    return any(str(path).endswith(tuple(EXTENSION_SUFFIXES)) for path in paths)
