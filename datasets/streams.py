"""The order in which a trial receives its samples, as a function of the protocol, the labels and the seed."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from .images import Indices
from .protocols import parse_protocol

# A corruption name and a severity.
Domain = tuple[str, int]
# The correlated order redraws its time slots until each has this many samples.
MIN_SLOT_SIZE = 10
# A small dataset may never reach MIN_SLOT_SIZE, so the number of draws is bounded.
MAX_SLOT_DRAWS = 20


@dataclass(frozen=True, kw_only=True)
class SampleStream:
    """A sequence of samples from one or more domains.

    Attributes:
        domains: The distinct domains, in the order of their first visit.
        domain_indices: For each position, an index into `domains`.
        image_indices: For each position, an index into the images of its domain.
        labels: For each position, the label.
        segment_ends: The exclusive end position of each segment. A segment is one visit to a domain, or the whole
            stream if the corruptions are mixed.
    """

    domains: list[Domain]
    domain_indices: Indices
    image_indices: Indices
    labels: Indices
    segment_ends: list[int]

    def split_into_batches(self, batch_size: int) -> list[slice]:
        """Return the positions of each batch. No batch spans two segments, so a segment's last may be smaller."""
        return [
            slice(batch_start, min(batch_start + batch_size, segment_end))
            for segment_start, segment_end in pairwise([0, *self.segment_ends])
            for batch_start in range(segment_start, segment_end, batch_size)
        ]


def list_visited_domains(
    protocol: str, corruptions: Sequence[str], severity: int, repeats: int = 1, without_severities: Collection[str] = ()
) -> list[Domain]:
    """List the domain of each visit of a stream, in order.

    Args:
        protocol: A key of `PROTOCOL_ALIASES`.
        corruptions: Corruption names in stream order.
        severity: The severity, or its maximum in a gradual protocol.
        repeats: Number of passes over `corruptions`.
        without_severities: The corruptions that have no severities. Each pass visits them once, with severity 0.
    """
    severities = [severity]
    if parse_protocol(protocol).corruption_order == "gradual":
        severities = [*range(1, severity), severity, *range(severity - 1, 0, -1)]
    visits: list[Domain] = []
    for corruption in corruptions:
        if corruption in without_severities:
            visits.append((corruption, 0))
        else:
            visits.extend((corruption, visit_severity) for visit_severity in severities)
    return visits * repeats


def create_stream(
    protocol: str,
    order: Sequence[Domain],
    labels: Mapping[Domain, Indices],
    seed: int,
    *,
    imbalance_ratio: float = 500_000,
    block_size: int = 100,
    dirichlet: float = 0.1,
) -> SampleStream:
    """Draw the sample order of a trial.

    Args:
        protocol: A key of `PROTOCOL_ALIASES`.
        order: The domain of each visit, from `list_visited_domains`.
        labels: The labels of each domain's images, of shape (image_count,).
        seed: Seed of all random draws.
        imbalance_ratio: For label shift, the probability of a block's majority class relative to any other class.
        block_size: For label shift, the number of samples per class and visit.
        dirichlet: For the correlated order, the concentration. Smaller values give longer runs of one class.
    """
    spec = parse_protocol(protocol)
    is_mixed = spec.corruption_order == "mixed"
    domains = list(dict.fromkeys(order))

    def draw_class_order(sample_labels: Indices, visit_count: int, rng: np.random.Generator) -> Indices:
        if spec.class_order == "label-shift":
            return draw_label_shift_order(sample_labels, imbalance_ratio, visit_count * block_size, rng)
        if spec.class_order == "correlated":
            return draw_correlated_order(sample_labels, dirichlet, rng)
        return rng.permutation(len(sample_labels))

    visit_counts: Counter[Domain] = Counter()
    domain_segments = []
    image_segments = []
    label_segments = []
    for domain in order:
        # All corruptions share one order, as in the published protocols. Each repeated visit gets a new order.
        rng = np.random.default_rng([seed, visit_counts[domain]])
        visit_counts[domain] += 1
        # A mixed stream applies the class order below, to the samples of all visits together.
        image_indices = rng.permutation(len(labels[domain])) if is_mixed else draw_class_order(labels[domain], 1, rng)
        domain_segments.append(np.full(len(image_indices), domains.index(domain)))
        image_segments.append(image_indices)
        label_segments.append(labels[domain][image_indices])
    stream = SampleStream(
        domains=domains,
        domain_indices=np.concatenate(domain_segments),
        image_indices=np.concatenate(image_segments),
        labels=np.concatenate(label_segments, dtype=np.int64),
        segment_ends=list(accumulate(map(len, image_segments))),
    )
    if not is_mixed:
        return stream

    positions = draw_class_order(stream.labels, len(order), np.random.default_rng([seed, 0, 1]))
    return SampleStream(
        domains=domains,
        domain_indices=stream.domain_indices[positions],
        image_indices=stream.image_indices[positions],
        labels=stream.labels[positions],
        segment_ends=[len(positions)],
    )


def draw_label_shift_order(labels: Indices, ratio: float, block_size: int, rng: np.random.Generator) -> Indices:
    """Draw SAR's imbalanced stream, which samples with replacement.

    Each class is the majority class of one block of `block_size` samples, in which it is `ratio` times as likely as
    any other class.

    Returns:
        Indices into `labels`, of shape (class_count * block_size,).
    """
    _, class_sizes = np.unique(labels, return_counts=True)
    class_count = len(class_sizes)
    majority_classes = np.repeat(rng.permutation(class_count), block_size)
    sample_count = len(majority_classes)
    minority_classes = (majority_classes + rng.integers(1, max(class_count, 2), sample_count)) % class_count
    is_majority = rng.random(sample_count) < ratio / (ratio + class_count - 1)
    classes = np.where(is_majority, majority_classes, minority_classes)

    indices_by_class = np.argsort(labels, kind="stable")
    class_starts = np.cumsum(class_sizes) - class_sizes
    return np.asarray(indices_by_class[class_starts[classes] + rng.integers(class_sizes[classes])])


def draw_correlated_order(labels: Indices, concentration: float, rng: np.random.Generator) -> Indices:
    """Draw a temporally correlated permutation of the indices of `labels`.

    Each class is split over `class_count` time slots in proportions from a Dirichlet distribution. Within a slot, the
    samples of a class are consecutive, and the classes are in random order.
    """
    _, classes = np.unique(labels, return_inverse=True)
    class_count = int(classes.max()) + 1
    best_slots = classes
    best_min_size = -1
    for _ in range(MAX_SLOT_DRAWS):
        slots = _draw_time_slots(classes, class_count, concentration, rng)
        min_size = int(np.bincount(slots, minlength=class_count).min())
        if min_size > best_min_size:
            best_slots = slots
            best_min_size = min_size
        if best_min_size >= MIN_SLOT_SIZE:
            break
    class_sort_keys = rng.random((class_count, class_count))[best_slots, classes]
    sample_sort_keys = rng.random(len(labels))
    return np.lexsort((sample_sort_keys, class_sort_keys, best_slots))


def _draw_time_slots(classes: Indices, class_count: int, concentration: float, rng: np.random.Generator) -> Indices:
    """Return the time slot of each sample. A slot that has reached the mean slot size receives no further class."""
    slots = np.empty_like(classes)
    slot_sizes = np.zeros(class_count, np.int64)
    for class_index in range(class_count):
        sample_indices = rng.permutation(np.flatnonzero(classes == class_index))
        open_slots = np.flatnonzero(slot_sizes < len(classes) / class_count)
        # A Dirichlet draw over the open slots equals a renormalized draw over all slots, and cannot sum to 0.
        proportions = rng.dirichlet(np.full(len(open_slots), concentration))
        boundaries = (np.cumsum(proportions) * len(sample_indices)).astype(int)[:-1]
        slots[sample_indices] = open_slots[np.searchsorted(boundaries, np.arange(len(sample_indices)), side="right")]
        slot_sizes += np.bincount(slots[sample_indices], minlength=class_count)
    return slots
