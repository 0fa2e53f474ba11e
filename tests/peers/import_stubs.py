"""Patches that make single modules of a published repository importable without its other dependencies."""

import sys
from types import ModuleType
from unittest.mock import MagicMock

from torchvision import transforms


def add_repository(root_directory, *package_names):
    """Add `root_directory` to `sys.path`, and register `package_names` without running their `__init__.py`.

    An `__init__.py` would import the whole repository.
    """
    sys.path.insert(0, str(root_directory))
    for name in package_names:
        package = ModuleType(name)
        package.__path__ = [str(root_directory / name.replace(".", "/"))]
        sys.modules[name] = package


def mock_module(name):
    """Register a mock as the module `name`, and return it."""
    sys.modules[name] = MagicMock()
    return sys.modules[name]


def patch_random_affine():
    """Make `RandomAffine` accept the keywords `resample` and `fillcolor`, which torchvision has removed."""

    class RandomAffine(transforms.RandomAffine):
        def __init__(self, resample, fillcolor, **kwargs):
            super().__init__(interpolation=transforms.InterpolationMode.BILINEAR, **kwargs)

    is_patched = transforms.RandomAffine.__module__ == __name__
    if not is_patched:
        transforms.RandomAffine = RandomAffine
