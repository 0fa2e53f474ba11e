"""The demo dataset: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998) as 32-pixel RGB images."""

import logging
from pathlib import Path

import cv2
import numpy as np
from filelock import FileLock

from .build import build_dataset
from .catalog import DIGITS_DATASET
from .images import Images, MemoryImages
from .locations import get_cache_root

logger = logging.getLogger(__name__)

DIGIT_CLASSES = tuple("0123456789")


def load_digit_images(train: bool) -> Images:
    """Load the training split or the test split, which is every third image."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    gray = np.stack([cv2.resize(image / 16, (32, 32), interpolation=cv2.INTER_LINEAR) for image in digits.images])
    # Values from 90 to 165 keep corruptions that brighten or darken from saturating.
    pixels = np.repeat((90 + 75 * gray).astype(np.uint8)[..., None], 3, axis=3)
    images = MemoryImages(pixels=pixels, labels=digits.target.astype(np.int64))
    is_test = np.arange(len(pixels)) % 3 == 0
    return images.take(np.flatnonzero(~is_test if train else is_test))


def build_corrupted_digits() -> Path:
    """Generate the corrupted test split in the cache unless it exists, and return its directory."""
    directory = get_cache_root() / DIGITS_DATASET
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(get_cache_root() / f".{DIGITS_DATASET}.check"):
        if not directory.exists():
            logger.info("Generating %s, because %s does not exist.", DIGITS_DATASET, directory)
            build_dataset(load_digit_images(train=False), DIGIT_CLASSES, directory)
    return directory
