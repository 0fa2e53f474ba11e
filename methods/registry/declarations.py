"""The class attributes with which a method, whether an `Objective` or an `Adapter`, describes itself."""

from collections.abc import Mapping
from typing import Any, ClassVar

from .options import HasOptions


class MethodDeclarations(HasOptions):
    """The declarations that `Objective` and `Adapter` share. A subclass overrides those that apply.

    Attributes:
        defaults: The method's options as names with default values, a short form of `option`. Each has the type of its
            value, and is read from `self.options`.
        loop_defaults: Other defaults for the options that all objectives or all adapters have, such as `perturb`.
        published: The options that the method was published with, under the keys "cifar" and "imagenet".
        needs: The keyword arguments of `adapt` that the method requires, out of "source_data" and "diffusion". They are
            passed in `self.options`.
        version: A number in the id of each trial. Increment it when the method's results change.
        cost: The approximate number of forward and backward passes for each image. Expensive trials start first.
        teraflops: The work for each image, if most of it is in a network other than the classifier. A dry run estimates
            the duration from it.
        needs_whole_gpu: Whether a trial must not share its GPU.
        keeps_source_model: Whether the export is always the source model.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    loop_defaults: ClassVar[Mapping[str, Any]] = {}
    published: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    needs: ClassVar[tuple[str, ...]] = ()
    version: ClassVar[int] = 1
    cost: ClassVar[float] = 2
    teraflops: ClassVar[float] = 0
    needs_whole_gpu: ClassVar[bool] = False
    keeps_source_model: ClassVar[bool] = False
