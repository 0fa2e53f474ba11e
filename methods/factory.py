"""`adapt`, which creates the adapter of a method."""

from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from .adapter import Adapter
from .errors import MethodError
from .introspection import describe_method, load_built_in_class
from .loop import UpdateLoop
from .objective import Objective
from .registry.catalog import DEFAULTS_CHOICES, MethodInfo, get_published_options, resolve_options
from .registry.names import resolve_name
from .registry.updates import split_method_name


def adapt(
    model: nn.Module,
    method: str | type[Objective] | type[Adapter],
    *,
    seed: int = 0,
    defaults: str = "paper",
    source_data: Iterable[Tensor] | None = None,
    diffusion: nn.Module | None = None,
    **options: Any,
) -> Adapter:
    """Create a callable that scores a batch of images and then adapts to it.

    Args:
        model: A classifier that maps images of shape (batch_size, channels, height, width) to logits of shape
            (batch_size, class_count), on the device to adapt on. It is not modified, because the adapter works on a
            copy, `adapter.model`.
        method: The name of a built-in method, such as "tent" or "sar+paretosam", or a subclass of `Objective` or
            `Adapter`.
        seed: The seed of all random draws.
        defaults: The source of the optimizer's defaults. "paper" uses those of the Pareto paper. "cifar" and "imagenet"
            use those that the method was published with, and "published" selects between them by the class count.
        source_data: Batches of clean images, each of shape (batch_size, channels, height, width). `eata` requires them.
        diffusion: A diffusers UNet. `dda` requires it.
        **options: The method's options, such as `lr`, `ng` and `rho`. `perturb` and `descend` also accept a function
            that maps `GroupGradients` to a direction. An option that only other methods read is validated and ignored.

    Returns:
        The adapter.

    Raises:
        MethodError: If the method or an option is unknown, an option's value is invalid, a required input is missing,
            or the model cannot be copied or has no parameters that the method adapts. It is a `ValueError`.

    Examples:
        >>> model = nn.Sequential(nn.Flatten(), nn.LayerNorm(192), nn.Linear(192, 10))
        >>> adapter = adapt(model, "tent+paretosam", lr=2.5e-4, ng=8)
        >>> adapter(torch.rand(16, 3, 8, 8)).shape
        torch.Size([16, 10])
    """
    if isinstance(method, str):
        name, update = split_method_name(method)
        info = describe_method(load_built_in_class(name))
    else:
        info = describe_method(method)
        name = method.__name__
        update = None
    default_options = _get_default_options(info, resolve_name(defaults, DEFAULTS_CHOICES, "defaults"), model)
    resolved_options = resolve_options(info, update, {**default_options, **options})
    inputs = {"source_data": source_data, "diffusion": diffusion}
    for input_name in info.needs:
        resolved_options[input_name] = inputs[resolve_name(input_name, inputs, "input in `needs`:")]
        if resolved_options[input_name] is None:
            raise MethodError(f"{name} needs {input_name}. Pass it to adapt().")
    if info.is_objective:
        return UpdateLoop(model, resolved_options, seed, objective=info.target(resolved_options))
    adapter: Adapter = info.target(model, resolved_options, seed)
    return adapter


def _get_default_options(info: MethodInfo, defaults: str, model: nn.Module) -> Mapping[str, Any]:
    if defaults != "published":
        return get_published_options(info, defaults, 0)
    output_sizes = [layer.out_features for layer in model.modules() if isinstance(layer, nn.Linear)]
    if not output_sizes:
        raise MethodError(
            "defaults='published' needs the class count, but the model has no linear layer to read it from. Set "
            "defaults to cifar or imagenet."
        )
    return get_published_options(info, defaults, output_sizes[-1])
