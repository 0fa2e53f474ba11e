"""The models and images of one trial, and the interface that provides them."""

from typing import NamedTuple, Protocol

from paretotta.datasets.images import StoredImages
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .prepared import PreparedTrial

# The method input that consists of images. Every other method input is a model.
SOURCE_DATA = "source_data"


class VerifiedImages(NamedTuple):
    """Images, and the signature that their files had when their fingerprint was verified."""

    images: StoredImages
    file_signature: str


class AssetProvider(Protocol):
    """A provider of models and images by asset key, which is the hash of their content."""

    def get_model(self, key: str) -> SerializedObject:
        """Return the model with this key."""

    def get_images(self, key: str) -> tuple[StoredImages, str]:
        """Return the images with this key and the signature of their files.

        Raises:
            DataError: The fingerprint of the images no longer equals `key`.
        """


class TrialAssets:
    """All models and images of one trial, fetched from a provider before the trial starts.

    Attributes:
        source_model: The model to adapt.
        method_models: The other models that the method needs, by input name.
        verified_images: The images of the stream, of `clean_data` and of `source_data`, by asset key.
        stream_images: The images of each domain of the stream.
    """

    def __init__(self, trial: PreparedTrial, provider: AssetProvider) -> None:
        self.source_model = provider.get_model(trial.inputs.model_key)
        self.method_models: dict[str, SerializedObject] = {}
        image_keys = list(trial.inputs.image_keys.values())
        if trial.clean_id:
            image_keys.append(trial.clean_id)
        for name, key in trial.method_input_keys.items():
            if name == SOURCE_DATA:
                image_keys.append(key)
            else:
                self.method_models[name] = provider.get_model(key)

        self.verified_images: dict[str, VerifiedImages] = {}
        for key in image_keys:
            images, file_signature = provider.get_images(key)
            self.verified_images[key] = VerifiedImages(images=images, file_signature=file_signature)
        self.stream_images = {domain: self.get_images(key) for domain, key in trial.inputs.image_keys.items()}

    def get_images(self, key: str) -> StoredImages:
        return self.verified_images[key].images
