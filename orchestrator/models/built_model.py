"""A source model as its library provides it, before it is wrapped and serialized."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from paretotta.datasets.images import ImageSize


@dataclass(frozen=True, kw_only=True)
class Normalization:
    """The mean and standard deviation for images in [0, 1]. Each has one value, or one for each channel."""

    mean: Sequence[float]
    std: Sequence[float]


@dataclass(frozen=True, kw_only=True)
class BuiltModel:
    """A module and the preprocessing that its library declares.

    Attributes:
        module: The network.
        normalization: The normalization of its input, or None if it takes images in [0, 1].
        photo_size: How to resize the images of a dataset whose images vary in size.
        benchmark_size: How to resize the images of a corruption benchmark, which all have one size.
        class_names: The name of each output, if the library declares them.
    """

    module: nn.Module
    normalization: Normalization | None = None
    photo_size: ImageSize = None
    benchmark_size: ImageSize = None
    class_names: tuple[str, ...] | None = None
