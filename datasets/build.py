"""Generation of a corrupted dataset from clean images."""

import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from .atomic_io import create_staging_directory
from .catalog import CLEAN, CORRUPTIONS, SEVERITIES
from .corruptions import corrupt_images
from .corruptions.parameters import CIFAR_SCALE, IMAGENET_SCALE
from .cpu_count import count_available_cpus
from .dataset import MANIFEST_FILE_NAME, Manifest
from .directories import list_image_names
from .errors import DataError
from .images import MIN_IMAGENET_SIDE, Images, Pixels, decode_image, read_chunk_with_first_image
from .writers import ImageFolderWriter, StackedArrayWriter

logger = logging.getLogger(__name__)

# Each chunk has a separate random generator, so the output depends on this value but not on the number of workers.
PIXELS_PER_CHUNK = 128 * 32 * 32


def build_dataset(
    images: Images,
    classes: Sequence[str],
    output_directory: Path,
    *,
    corruptions: Sequence[str] = CORRUPTIONS,
    severities: Sequence[int] = SEVERITIES,
    scale: int | None = None,
    seed: int = 0,
    frost_photos: Path | None = None,
    worker_count: int | None = None,
    on_progress: Callable[[int], object] = lambda image_count: None,
) -> None:
    """Write the clean images, their corruptions and a manifest to `output_directory`, atomically.

    Args:
        images: Clean images, all of one size.
        classes: Class name of each label.
        output_directory: Directory to create. If it exists, it must be empty.
        corruptions: Names of the corruptions to generate. The clean images are always written.
        severities: Severities to generate, from 1 to 5.
        scale: 32 for the parameters and layout of CIFAR-10-C, 224 for those of ImageNet-C, or None to choose by the
            image size.
        seed: Seed of all random draws.
        frost_photos: Directory of frost photos, or None to use a procedural texture.
        worker_count: Number of threads, or None for one per available CPU.
        on_progress: Progress callback, which receives the number of images in each completed chunk.

    Raises:
        DataError: `output_directory` is not empty, an image is unreadable or has a different size, or
            `frost_photos` is unusable.
    """
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise DataError(f"{output_directory} already exists. Choose a new directory.")
    image_shape = images.read(np.array([0])).shape[1:]
    height, width = image_shape[:2]
    scale = scale or _select_scale(height, width)
    corruptions = [name for name in corruptions if name != CLEAN]
    severities = sorted(set(severities))
    photos = _load_frost_photos(frost_photos) if frost_photos else []
    if "frost" in corruptions and not photos:
        logger.info("Frost uses a procedural texture, because frost_photos is not set.")
    chunk_size = max(1, PIXELS_PER_CHUNK // (height * width))

    with (
        create_staging_directory(output_directory) as staging_directory,
        # The chunks already occupy every core, so BLAS threads would oversubscribe the CPU.
        threadpool_limits(1),
        ThreadPoolExecutor(worker_count or count_available_cpus()) as executor,
    ):
        writer: ImageFolderWriter | StackedArrayWriter
        if scale == IMAGENET_SCALE:
            writer = ImageFolderWriter(staging_directory, images, classes, corruptions)
        else:
            writer = StackedArrayWriter(staging_directory, images.labels, image_shape, corruptions, severities)

        def build_chunk(start: int) -> int:
            pixels = read_chunk_with_first_image(images, start, chunk_size)[1:]
            writer.write_chunk(CLEAN, 0, start, pixels)
            for name, severity in product(corruptions, severities):
                rng = np.random.default_rng([seed, CORRUPTIONS.index(name), severity, start])
                writer.write_chunk(name, severity, start, corrupt_images(pixels, name, severity, scale, rng, photos))
            return len(pixels)

        for image_count in executor.map(build_chunk, range(0, len(images.labels), chunk_size)):
            on_progress(image_count)
        manifest = Manifest(
            generated=True,
            seed=seed,
            parameters=scale,
            severities=severities,
            frost="photos" if photos else "procedural",
            classes=list(classes),
        )
        (staging_directory / MANIFEST_FILE_NAME).write_text(json.dumps(manifest, indent=1))
        staging_directory.replace(output_directory)


def _select_scale(height: int, width: int) -> int:
    scale = IMAGENET_SCALE if min(height, width) >= MIN_IMAGENET_SIDE else CIFAR_SCALE
    logger.info("Using the %d-pixel corruption parameters for images of %d×%d pixels.", scale, width, height)
    return scale


def _load_frost_photos(directory: Path) -> list[Pixels]:
    names = list_image_names(directory) if directory.is_dir() else []
    if not names:
        raise DataError(f"--frost-photos must be a directory that contains images, got {directory}.")
    return [decode_image(directory / name) for name in names]
