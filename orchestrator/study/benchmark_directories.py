"""Locating a benchmark's directory under the data root."""

from pathlib import Path

from paretotta.datasets.catalog import BENCHMARKS
from paretotta.datasets.locations import get_data_root
from paretotta.methods.registry.names import find_name


def get_benchmark_directory(name: str) -> Path:
    """Return the directory of the benchmark `name`, or its download destination if there is none.

    An existing directory matches under any usual spelling, such as CIFAR-10-C or cifar10_c.
    """
    data_root = get_data_root()
    directory_names = sorted(path.name for path in data_root.iterdir() if path.is_dir()) if data_root.is_dir() else []
    return data_root / (find_name(name, directory_names) or BENCHMARKS[name].directory_name)
