"""Default values that depend on the number of classes."""

import math

from torch import Tensor


def scale_max_entropy(fraction: float, logits: Tensor) -> float:
    """Return `fraction` times the entropy of the uniform distribution over the classes of `logits`."""
    return fraction * math.log(logits.shape[1])


def select_by_class_count(logits: Tensor, *, cifar10: float, cifar100: float, imagenet: float) -> float:
    """Return the published value of the smallest benchmark that has at least as many classes as `logits`."""
    class_count = logits.shape[1]
    if class_count <= 10:
        return cifar10
    return cifar100 if class_count <= 100 else imagenet
