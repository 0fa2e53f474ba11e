"""Content hashes of the pixels and labels that a trial reads, cached by file metadata."""

import hashlib
import logging
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from PIL import features

from .atomic_io import write_bytes_atomically
from .cpu_count import count_available_cpus
from .images import ArrayImages, StoredImages, read_chunk_with_first_image
from .locations import get_cache_root

logger = logging.getLogger(__name__)

# The chunk boundaries are an input of the hash, so changing this value changes every fingerprint.
IMAGES_PER_CHUNK = 128


def compute_file_signature(images: StoredImages) -> str:
    """Compute a cheap digest, mostly of file metadata, that changes whenever the decoded pixels may have changed."""
    digest = hashlib.sha256(images.labels.tobytes())
    if isinstance(images, ArrayImages):
        digest.update(images.rows.tobytes())
    digest.update(repr(images.image_size).encode())
    for name in images.names:
        path = f"{images.directory}/{name}"
        stat = os.stat(path)  # noqa: PTH116 - constructing a Path for each of 750,000 files is slow
        # Unlike mtime, ctime cannot be set to an earlier value.
        digest.update(os.fsencode(f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {stat.st_ino}"))
    if images.image_size or not isinstance(images, ArrayImages):
        # A different decoder may give different pixels. The versions detect an upgrade, and the images detect a patch.
        digest.update(_format_decoder_versions().encode())
        for index in {0, len(images.labels) // 2, len(images.labels) - 1}:
            digest.update(images.read(np.array([index])).tobytes())
    return digest.hexdigest()


def compute_fingerprint(images: StoredImages, signature: str | None = None) -> str:
    """Return a hash of the decoded pixels and the labels, as 32 hexadecimal digits.

    On a cache miss, this reads every image, which also verifies that all are readable and have one size.

    Args:
        images: The images to hash.
        signature: The result of `compute_file_signature(images)` if the caller has just computed it.

    Raises:
        DataError: An image is unreadable or differs in size from the first.
    """
    cache_path = get_cache_root() / "fingerprints" / (signature or compute_file_signature(images))
    if cache_path.exists():
        cached_fingerprint = cache_path.read_text(errors="replace")
        if re.fullmatch("[0-9a-f]{32}", cached_fingerprint):
            return cached_fingerprint
        logger.warning("The cache entry %s is corrupt, so %s is hashed again.", cache_path, images.directory)
    fingerprint = _hash_content(images)
    write_bytes_atomically(cache_path, fingerprint.encode())
    return fingerprint


@cache
def _format_decoder_versions() -> str:
    with warnings.catch_warnings(action="ignore"):
        return str([(name, features.version(name)) for name in features.get_supported()])


def _hash_content(images: StoredImages) -> str:
    def hash_chunk(start: int) -> bytes:
        pixels = read_chunk_with_first_image(images, start, IMAGES_PER_CHUNK)
        return str(pixels.shape).encode() + hashlib.sha256(np.ascontiguousarray(pixels).data).digest()

    with ThreadPoolExecutor(count_available_cpus()) as executor:
        chunk_digests = b"".join(executor.map(hash_chunk, range(0, len(images.labels), IMAGES_PER_CHUNK)))
    return hashlib.sha256(images.labels.astype("<i8").tobytes() + chunk_digests).hexdigest()[:32]
