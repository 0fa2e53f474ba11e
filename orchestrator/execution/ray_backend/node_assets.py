"""A worker's access to the driver's models and datasets."""

import logging
import pickle
import shutil
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray

from paretotta.datasets.atomic_io import create_staging_directory
from paretotta.datasets.errors import DataError
from paretotta.datasets.fingerprint import compute_file_signature, compute_fingerprint
from paretotta.datasets.images import ArrayImages, StoredImages
from paretotta.datasets.locations import get_cache_root
from paretotta.orchestrator.identity.digests import hash_json
from paretotta.orchestrator.preparation.dataset_source import create_data_changed_error
from paretotta.orchestrator.study.benchmark_directories import get_benchmark_directory
from paretotta.orchestrator.trial.prepared import DataAsset

from .asset_server import FileCursor, FilePage

logger = logging.getLogger(__name__)

# DDA needs a classifier and a UNet at once.
MODEL_CACHE_SIZE = 2
DATA_ASSET_CACHE_SIZE = 128


def _find_local_directory(asset: DataAsset) -> Path | None:
    """Return this node's copy of a dataset, at the driver's path or in this node's benchmark directory."""
    candidates = [asset.images.directory]
    if asset.benchmark:
        benchmark_directory = get_benchmark_directory(asset.benchmark)
        if benchmark_directory.is_dir():
            relative_path = asset.images.directory.relative_to(asset.root_directory)
            candidates.append(benchmark_directory / relative_path)
            candidates.append(benchmark_directory / benchmark_directory.name / relative_path)
    return next((directory for directory in candidates if (directory / asset.images.names[0]).exists()), None)


class NodeAssets:
    """An `AssetProvider` that fetches from an `AssetServer` actor, and caches on this node."""

    def __init__(self, asset_server: Any) -> None:
        self._asset_server = asset_server
        self.get_model = lru_cache(MODEL_CACHE_SIZE)(self._fetch_object)
        self._get_data_asset = lru_cache(DATA_ASSET_CACHE_SIZE)(self._fetch_object)

    def fetch_bytes(self, key: str, *, remove: bool = False) -> bytes:
        """Fetch the asset under `key`, and remove it from the server if `remove` is set."""
        references: Any = ray.get(self._asset_server.get_reference.remote(key, remove))
        content: Any = ray.get(references[0])
        return bytes(content)

    def _fetch_object(self, key: str) -> Any:
        return pickle.loads(self.fetch_bytes(key))

    def get_images(self, key: str) -> tuple[StoredImages, str]:
        """Return the images with the fingerprint `key` and their file signature, downloading them if necessary.

        The fingerprint is checked for every trial. That costs a `stat` for each file, and detects data that changes
        during the sweep.

        Raises:
            DataError: If this node's copy differs from the driver's, or if the driver's files have changed.
        """
        asset: DataAsset = self._get_data_asset(key)
        local_directory = _find_local_directory(asset)
        images = replace(asset.images, directory=local_directory or self._download_if_missing(key, asset.images))
        signature = compute_file_signature(images)
        if compute_fingerprint(images, signature) == key:
            return images, signature
        if local_directory is None:
            # The cached files were downloaded while the driver's files were changing.
            shutil.rmtree(images.directory, ignore_errors=True)
        if local_directory is None or ray.get(self._asset_server.has_data_changed.remote(key)):
            raise create_data_changed_error(asset.images)
        raise DataError(
            f"{images.directory} on node {ray.util.get_node_ip_address()} differs from the driver's data. "
            "Make the two the same, or give that node's copy another name, so that the node fetches the driver's."
        )

    def _download_if_missing(self, key: str, images: StoredImages) -> Path:
        """Return the directory of `images` in this node's cache."""
        # Images with one fingerprint may be stored in different files, or in different rows of an array.
        rows = images.rows.tolist() if isinstance(images, ArrayImages) else None
        layout_hash = hash_json([list(images.names), rows])
        cache_directory = get_cache_root() / "staged" / f"{key}-{layout_hash}"
        if cache_directory.exists():
            return cache_directory
        with create_staging_directory(cache_directory) as staging_directory:
            # Another actor on this node may have downloaded the files while this one waited for the lock.
            if not cache_directory.exists():
                logger.info("%s is not on the worker's node, so it is copied from the driver.", images.directory)
                self._download_files(key, staging_directory)
            if not cache_directory.exists():
                staging_directory.rename(cache_directory)
        return cache_directory

    def _download_files(self, key: str, directory: Path) -> None:
        cursor: FileCursor | None = FileCursor()
        while cursor is not None:
            page: FilePage = ray.get(self._asset_server.read_file_page.remote(key, cursor))
            for name, content in page.chunks:
                path = directory / name
                path.parent.mkdir(exist_ok=True)
                with path.open("ab") as file:
                    file.write(content)
            cursor = page.next_cursor
