"""Batch reading of a sample stream, with prefetching."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from .images import ArrayImages, Images, Pixels
from .streams import Domain, SampleStream


def read_batches(
    stream: SampleStream, images: Mapping[Domain, Images], batches: Sequence[slice], thread_count: int = 1
) -> Iterator[Pixels]:
    """Yield the pixels of each batch in stream order, as uint8 of shape (batch_size, height, width, 3).

    Args:
        stream: The order of the samples.
        images: The images of each domain of `stream`.
        batches: The stream positions of each batch, from `SampleStream.split_into_batches`.
        thread_count: Number of decoding threads. At most `thread_count + 1` batches are buffered at a time.
    """

    def read_batch(batch: slice) -> Pixels:
        domain_indices = stream.domain_indices[batch]
        image_indices = stream.image_indices[batch]
        pixels_by_domain = [
            images[stream.domains[domain_index]].read(image_indices[domain_indices == domain_index])
            for domain_index in np.unique(domain_indices)
        ]
        if len(pixels_by_domain) == 1:
            return pixels_by_domain[0]
        # The concatenation is sorted by domain. The inverse of that permutation restores the stream order.
        inverse_permutation = np.argsort(np.argsort(domain_indices, kind="stable"))
        return np.concatenate(pixels_by_domain)[inverse_permutation]

    # Arrays that are not resized need no decoding, so they are read in the calling thread.
    if all(
        isinstance(domain_images, ArrayImages) and not domain_images.image_size for domain_images in images.values()
    ):
        yield from map(read_batch, batches)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        prefetched: deque[Future[Pixels]] = deque()
        for batch in batches:
            prefetched.append(executor.submit(read_batch, batch))
            if len(prefetched) > thread_count:
                yield prefetched.popleft().result()
        while prefetched:
            yield prefetched.popleft().result()
