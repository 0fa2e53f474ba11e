"""Models from RobustBench's zoo for common corruptions."""

import sys
import warnings
from collections.abc import Iterable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType

from filelock import FileLock
from torch import nn

from paretotta.datasets.locations import get_data_root
from paretotta.methods.registry.names import resolve_name
from paretotta.orchestrator.errors import StudyError, create_missing_extra_error

from .built_model import BuiltModel
from .checkpoints import allow_numpy_scalars, format_load_error


def import_robustbench() -> ModuleType:
    """Import `robustbench.utils`, with substitutes for the two modules that RobustBench 1.1.1 cannot import."""
    # setuptools has removed pkg_resources, which only RobustBench's data loaders call.
    placeholder = ModuleType("pkg_resources")
    sys.modules.setdefault("pkg_resources", placeholder)
    try:
        # RobustBench imports `autoattack`, but the package that it depends on is named `pyautoattack`.
        for suffix in ("", ".state"):
            sys.modules.setdefault(f"autoattack{suffix}", import_module(f"pyautoattack{suffix}"))
        with warnings.catch_warnings(action="ignore"):
            return import_module("robustbench.utils")
    except ImportError as error:
        raise create_missing_extra_error("robustbench", error) from None
    finally:
        if sys.modules["pkg_resources"] is placeholder:
            del sys.modules["pkg_resources"]


def build_robustbench_model(name: str, class_count: int) -> BuiltModel:
    """Build the model `name` from the smallest zoo that has at least `class_count` classes, or else from ImageNet's.

    Raises:
        StudyError: If RobustBench is not installed, or the checkpoint cannot be downloaded or read.
    """
    if class_count <= 10:
        return BuiltModel(module=_load_zoo_model(name, "cifar10"), photo_size=32)
    if class_count <= 100:
        return BuiltModel(module=_load_zoo_model(name, "cifar100"), photo_size=32)
    return BuiltModel(module=_load_zoo_model(name, "imagenet"), photo_size=224)


def _load_zoo_model(name: str, dataset_name: str) -> nn.Module:
    utils = import_robustbench()
    zoo = utils.all_models[utils.BenchmarkDataset(dataset_name)][utils.ThreatModel.corruptions]
    name = resolve_name(name, zoo, f"RobustBench {dataset_name} model")
    model_directory = get_data_root() / "robustbench"
    path = model_directory / dataset_name / "corruptions" / f"{name}.pt"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")), redirect_stdout(sys.stderr):
        existing_paths = _find_checkpoint_files(path)
        try:
            with allow_numpy_scalars():
                model: nn.Module = utils.load_model(name, model_directory, dataset_name, "corruptions")
        except Exception as error:  # gdown and torch.load raise many exception types.
            if _quarantine_web_pages(_find_checkpoint_files(path) - existing_paths):
                cause = "the server sent a web page, which was renamed to the suffix .bad"
            else:
                cause = format_load_error(error)
            remedy = f"Check {path}, which was not modified." if path.exists() else "Try again later."
            raise StudyError(
                f"model: could not load robustbench:{name} ({cause}). {remedy} "
                f"You can also download it manually to {path}."
            ) from None
    return model


def _find_checkpoint_files(path: Path) -> set[Path]:
    """Find the files whose names start with that of `path`, because an ensemble has one file for each member."""
    return set(path.parent.glob(f"{path.name}*"))


def _quarantine_web_pages(downloaded_paths: Iterable[Path]) -> list[Path]:
    """Give the suffix .bad to each downloaded file that is a web page, and return their original paths.

    RobustBench would otherwise treat a server's error page as the checkpoint in every later run.
    """
    page_paths = [path for path in downloaded_paths if _is_web_page(path)]
    for path in page_paths:
        path.replace(path.with_suffix(".bad"))
    return page_paths


def _is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(100).lstrip().startswith(b"<")
