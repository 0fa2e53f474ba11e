"""Time reading an ImageNet-C directory into float batches, against torchvision's ImageFolder on the same cores."""

import argparse
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from timing import format_ratio, measure_interleaved
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor
from workbench import write_images

from paretotta.datasets.catalog import BENCHMARKS, TEST_CORRUPTIONS
from paretotta.datasets.cpu_count import count_available_cpus
from paretotta.datasets.images import FileImages
from paretotta.datasets.layouts import open_dataset
from paretotta.datasets.loader import read_batches
from paretotta.datasets.streams import create_stream
from paretotta.orchestrator.models.wrappers import convert_to_float_batch
from paretotta.orchestrator.system.memory import disable_memory_trimming

CPU_COUNT = count_available_cpus()
DEVICE = torch.device("cpu")
BATCH_SIZE = 64
DOMAIN = ("fog", 5)


def benchmark_throughput(images: FileImages) -> None:
    """Check that both loaders give identical batches, and print their throughput."""
    stream = create_stream("standard", [DOMAIN], {DOMAIN: images.labels}, 0)

    def load_with_paretotta() -> Iterator[torch.Tensor]:
        for pixels in read_batches(stream, {DOMAIN: images}, stream.split_into_batches(BATCH_SIZE), CPU_COUNT):
            yield convert_to_float_batch(pixels, DEVICE)

    def load_with_torchvision() -> Iterator[torch.Tensor]:
        dataset = ImageFolder(images.directory, ToTensor())
        for batch, _ in DataLoader(dataset, BATCH_SIZE, sampler=stream.image_indices.tolist(), num_workers=CPU_COUNT):
            yield batch

    assert all(map(torch.equal, load_with_paretotta(), load_with_torchvision())), "The loaders give different pixels."
    # A deque of length 0 exhausts an iterator without retaining its items.
    loaders = {
        "paretotta": lambda: deque(load_with_paretotta(), maxlen=0),
        "ImageFolder": lambda: deque(load_with_torchvision(), maxlen=0),
    }
    timings = measure_interleaved(loaders, round_count=5)
    image_count = len(images.names)
    print(", ".join(f"{name} {image_count / median(seconds):,.0f} images/s" for name, seconds in timings.items()))
    print(f"Identical pixels. ImageFolder / paretotta: {format_ratio(timings['ImageFolder'], timings['paretotta'])}")


def benchmark_memory(images: FileImages, max_batch_count: int | None) -> None:
    """Print the memory growth over a mixed stream as long as ImageNet-C's, which repeats the files of `images`."""
    process = psutil.Process()
    initial_rss = process.memory_info().rss
    indices = np.arange(BENCHMARKS["imagenet-c"].image_count) % len(images.names)
    # The prefix makes each name a separate string object, as in a real listing.
    images_by_domain = {
        (name, 5): replace(
            images, names=[f"./{images.names[index]}" for index in indices], labels=images.labels[indices]
        )
        for name in TEST_CORRUPTIONS
    }
    labels = {domain: domain_images.labels for domain, domain_images in images_by_domain.items()}
    stream = create_stream("mixed", list(images_by_domain), labels, 0)
    batches = stream.split_into_batches(BATCH_SIZE)[:max_batch_count]
    reported_counts = (len(batches) // 100, len(batches) // 10, len(batches) // 2, len(batches))
    for batch_count, _ in enumerate(read_batches(stream, images_by_domain, batches, CPU_COUNT), start=1):
        if batch_count in reported_counts:
            growth_megabytes = (process.memory_info().rss - initial_rss) / 1e6
            image_count = batches[batch_count - 1].stop
            print(f"After {image_count:,} of {len(stream.labels):,} images: {growth_megabytes:+.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--stream-batches", type=int, help="Number of batches in the memory test. Default: all.")
    arguments = parser.parse_args()
    disable_memory_trimming()
    torch.set_num_threads(1)
    corruption, severity = DOMAIN
    with TemporaryDirectory() as temporary_directory:
        write_images(Path(temporary_directory, corruption, str(severity)), arguments.images, 224, "JPEG")
        images = open_dataset(Path(temporary_directory)).get_images(corruption, severity)
        benchmark_throughput(images)
        benchmark_memory(images, arguments.stream_batches)


if __name__ == "__main__":
    main()
