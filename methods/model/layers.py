"""Predicates that classify the layers of a model."""

import re

from torch import nn

_INSTANCE_NORMS = (nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d)
# The RMSNorms of timm and Hugging Face have no common base class, and a scripted layer keeps only its class name.
_NORM_CLASS_PATTERN = re.compile(r"(?i:rms_?norm)|^(Group|Layer|Batch|Instance)Norm(\dd)?$")


class ModelWrapper(nn.Module):
    """A module that paretotta wraps around the user's model. The `parameters` option matches names inside `model`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model


def is_scripted(layer: nn.Module) -> bool:
    """Return whether `layer` is a TorchScript module. This avoids `isinstance`, since torch is removing TorchScript."""
    return hasattr(type(layer), "original_name")


def get_class_name(layer: nn.Module) -> str:
    """Return the class name of `layer`, or its name before scripting."""
    return str(layer.original_name) if is_scripted(layer) else type(layer).__name__


def is_batch_norm(layer: nn.Module) -> bool:
    """Return whether `layer` is a BatchNorm layer that can be switched to batch statistics."""
    return hasattr(layer, "track_running_stats") and not isinstance(layer, _INSTANCE_NORMS) and not is_scripted(layer)


def is_norm_layer(layer: nn.Module) -> bool:
    return (
        is_batch_norm(layer)
        or isinstance(layer, (nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, *_INSTANCE_NORMS))
        or _NORM_CLASS_PATTERN.search(get_class_name(layer)) is not None
    )


def get_norm_parameters(model: nn.Module) -> dict[str, list[nn.Parameter]]:
    """Return the affine parameters of each normalization layer that has any, by layer name."""
    parameters_by_layer = {}
    for name, layer in model.named_modules():
        if not is_norm_layer(layer):
            continue
        parameters = list(layer.parameters(recurse=False))
        # A parametrization stores the underlying parameter in a submodule.
        if hasattr(layer, "parametrizations"):
            parameters.extend(layer.get_submodule("parametrizations").parameters())
        if parameters:
            parameters_by_layer[name] = parameters
    return parameters_by_layer


def get_scripted_parameter_ids(model: nn.Module) -> set[int]:
    """Return the ids of the parameters inside TorchScript. Its operations cannot be traced, so they count as used."""
    scripted_layers = [layer for layer in model.modules() if is_scripted(layer)]
    return {id(parameter) for layer in scripted_layers for parameter in layer.parameters(recurse=False)}
