"""No source file that can affect a result drops out of the code versions when it is added or moved."""

import re

import pytest

from paretotta.methods.registry.catalog import METHODS
from paretotta.orchestrator.identity.source_files import list_method_files, list_shared_files


def test_all_files_of_methods_package_are_hashed(source_root):
    hashed_paths = set(list_shared_files()).union(*map(list_method_files, METHODS))
    source_paths = {path for path in (source_root / "methods").rglob("*.py") if path.name != "__init__.py"}
    assert source_paths
    assert source_paths - hashed_paths == set()


@pytest.mark.parametrize(
    ("relative_path", "is_shared"),
    [
        ("methods/added/nested/module.py", True),
        ("orchestrator/trial/added/module.py", True),
        ("methods/objectives/added.py", False),
        ("methods/baselines/added/module.py", False),
        ("methods/.ipynb_checkpoints/loop-checkpoint.py", False),
    ],
)
def test_added_file_is_shared_by_location(source_root, relative_path, is_shared):
    path = source_root / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    assert (path in list_shared_files()) == is_shared


@pytest.mark.parametrize("relative_path", ["datasets/streams.py", "orchestrator/trial"])
def test_moved_shared_path_is_an_error(source_root, relative_path):
    (source_root / relative_path).rename(source_root / "moved")
    with pytest.raises(FileNotFoundError, match=re.escape(f"_SHARED_PATHS lists '{relative_path}'")):
        list_shared_files()


@pytest.mark.parametrize(
    ("statement", "package"),
    [
        ("from .direct import VALUE", "objectives"),
        ("from . import direct", "objectives"),
        ("from ..baselines.direct import VALUE", "baselines"),
        ("from paretotta.methods.objectives.direct import VALUE", "objectives"),
        ("from paretotta.methods.baselines import direct", "baselines"),
        ("import paretotta.methods.objectives.direct as direct", "objectives"),
        ("def load():\n    from .direct import VALUE", "objectives"),
    ],
)
def test_method_files_follow_imports_transitively(source_root, statement, package):
    directory = source_root / "methods" / package
    (directory / "direct.py").write_text("from .indirect import VALUE")
    (directory / "indirect.py").write_text("from . import direct\nVALUE = 1")
    with (source_root / "methods/objectives/tent.py").open("a") as file:
        file.write(f"\n{statement}\n")
    paths = list_method_files("tent")
    assert {directory / "direct.py", directory / "indirect.py"} <= set(paths)
    assert set(paths).isdisjoint(list_shared_files())
