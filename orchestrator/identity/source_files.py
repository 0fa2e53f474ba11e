"""Selection of the source files of paretotta that each code version covers."""

import ast
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from paretotta.methods.registry.catalog import METHODS

# The code that determines the result of every method, as paths inside the `paretotta` package. A directory stands for
# all the Python files below it, except for those of _METHOD_PACKAGES.
_SHARED_PATHS = (
    "methods",
    "datasets/loader.py",
    "datasets/protocols.py",
    "datasets/streams.py",
    "orchestrator/models/wrappers.py",
    "orchestrator/results/measures.py",
    "orchestrator/results/outcomes.py",
    "orchestrator/system/process_state.py",
    "orchestrator/trial",
)
# A module of these subpackages of `paretotta.methods` is versioned with each method that imports it.
_METHOD_PACKAGES = ("objectives", "baselines")


def list_shared_files() -> list[Path]:
    """List the source files that all methods share.

    Raises:
        FileNotFoundError: If an entry of `_SHARED_PATHS` does not exist, because code that was moved would otherwise
            drop out of the hash unnoticed.
    """
    method_directories = [_get_package_directory("methods") / package for package in _METHOD_PACKAGES]
    paths = [path for shared_path in _SHARED_PATHS for path in _expand_shared_path(shared_path)]
    return [path for path in paths if not any(map(path.is_relative_to, method_directories))]


def list_method_files(method_name: str) -> list[Path]:
    """List the file of a built-in method, and the files of `objectives/` and `baselines/` that it imports transitively.

    For example, the files of EATA include that of ETA.
    """
    module_name = METHODS[method_name].target.partition(":")[0]
    paths = [_get_package_directory("methods") / f"{module_name.replace('.', '/')}.py"]
    # The loop also visits the paths that it appends.
    for path in paths:
        for imported_name in _list_imported_names(parse_source_file(path), _get_package_name(path)):
            imported_path = _find_method_module(imported_name)
            if imported_path is not None and imported_path not in paths:
                paths.append(imported_path)
    return paths


def parse_source_file(path: Path) -> ast.Module:
    """Parse `path`. The same tree object is returned until the file is modified, so it can be a cache key."""
    return _parse_revision(path, path.stat().st_mtime_ns)


@lru_cache(512)
def _parse_revision(path: Path, modification_time_ns: int) -> ast.Module:
    """Parse `path`. `modification_time_ns` is only part of the cache key."""
    return ast.parse(path.read_bytes())


def _get_package_directory(package: str) -> Path:
    """Return the directory of `paretotta.PACKAGE`. In an editable install, each package is mapped separately."""
    spec = find_spec(f"paretotta.{package}")
    assert spec and spec.origin
    return Path(spec.origin).parent


def _expand_shared_path(shared_path: str) -> list[Path]:
    package, _, relative_path = shared_path.partition("/")
    path = _get_package_directory(package) / relative_path
    if path.is_file():
        return [path]
    # Hidden files and directories, such as .ipynb_checkpoints, belong to editors and cannot be imported.
    source_paths = [
        source_path
        for source_path in sorted(path.rglob("*.py"))
        if not any(part.startswith(".") for part in source_path.relative_to(path).parts)
    ]
    if not source_paths:
        raise FileNotFoundError(
            f"_SHARED_PATHS lists {shared_path!r}, but {path} is neither a file nor a directory with Python files. "
            f"If the code was moved, update _SHARED_PATHS in {__file__}. Otherwise, reinstall paretotta."
        )
    return source_paths


def _get_package_name(path: Path) -> str:
    """Return the name of the package that contains `path`, which is a file below `methods/`."""
    return ".".join(["paretotta.methods", *path.parent.relative_to(_get_package_directory("methods")).parts])


@lru_cache(512)
def _list_imported_names(tree: ast.Module, package_name: str) -> tuple[str, ...]:
    """List the absolute names that `tree` imports at any depth. `from a import b` gives both `a` and `a.b`."""
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.extend(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module_name = resolve_name("." * node.level + (node.module or ""), package_name)
            names.append(module_name)
            names.extend(f"{module_name}.{alias.name}" for alias in node.names)
    return tuple(names)


def _find_method_module(name: str) -> Path | None:
    """Return the file of the module `name`, or None if `name` is not a module of `_METHOD_PACKAGES`."""
    match name.split("."):
        case ["paretotta", "methods", package, *parts] if package in _METHOD_PACKAGES:
            stem = _get_package_directory("methods").joinpath(package, *parts)
            candidates = [stem / "__init__.py", stem.with_suffix(".py")]
            return next((path for path in candidates if path.is_file()), None)
    return None
