"""The directories in which this machine stores caches and downloads."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_root() -> Path:
    """Return `PARETOTTA_CACHE` as an absolute path, or the platform's cache directory if it is unset."""
    return Path(os.environ.get("PARETOTTA_CACHE") or user_cache_path("paretotta")).expanduser().absolute()


def get_data_root() -> Path:
    """Return `PARETOTTA_DATA` as an absolute path, or `data` in the cache root if it is unset."""
    return Path(os.environ.get("PARETOTTA_DATA") or get_cache_root() / "data").expanduser().absolute()
