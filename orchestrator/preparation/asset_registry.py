"""The models and images that prepared trials refer to by key."""

from dataclasses import replace

from paretotta.datasets.fingerprint import compute_file_signature, compute_fingerprint
from paretotta.datasets.images import StoredImages
from paretotta.orchestrator.trial.assets import VerifiedImages
from paretotta.orchestrator.trial.prepared import DataAsset
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .dataset_source import create_data_changed_error


class AssetRegistry:
    """Holds each model and each set of images under the hash of its content. It implements `AssetProvider`."""

    def __init__(self) -> None:
        self.assets: dict[str, SerializedObject | DataAsset] = {}

    def add_model(self, key: str, model: SerializedObject) -> None:
        self.assets[key] = model

    def add_images(self, asset: DataAsset) -> str:
        """Register `asset` and return its key."""
        self.assets[asset.fingerprint] = asset
        return asset.fingerprint

    def get_model(self, key: str) -> SerializedObject:
        asset = self.assets[key]
        assert isinstance(asset, SerializedObject)
        return asset

    def get_images(self, key: str) -> VerifiedImages:
        """Return the images with this key and the signature of their files.

        Raises:
            DataError: The fingerprint of the images no longer equals `key`.
        """
        images = self.get_unverified_images(key)
        file_signature = compute_file_signature(images)
        if compute_fingerprint(images, file_signature) != key:
            raise create_data_changed_error(images)
        return VerifiedImages(images=images, file_signature=file_signature)

    def get_unverified_images(self, key: str) -> StoredImages:
        """Return the images with this key, without checking that their files are unchanged."""
        asset = self.assets[key]
        assert isinstance(asset, DataAsset)
        # Reading from a copy leaves the asset without a memory map, so that it stays small when it is pickled.
        return replace(asset.images)
