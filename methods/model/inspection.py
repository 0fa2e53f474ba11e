"""The properties of a model that a traced forward pass reveals."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from .batch_norm import has_variance
from .layers import get_scripted_parameter_ids
from .outputs import OutputFormat, infer_output_format
from .private_model import PrivateModel
from .tracing import Operation, OperationTrace


@dataclass(frozen=True, kw_only=True)
class ModelInspection:
    """The result of an inspection. All fields have built-in types, so that they load with `weights_only=True`.

    Attributes:
        is_complete: False before the first inspection, and after one whose logits contained NaN.
        output_key: The `key` of the model's `OutputFormat`.
        returns_probabilities: The `is_probabilities` of the model's `OutputFormat`.
        classifier_name: The name of the linear layer that computes the logits, if there is one.
        idle_names: The names of the adapted parameters that no forward pass has used so far.
        mutated_keys: The keys of the members that a forward pass mutates, as in `ModelMutationTracker`.
        has_hidden_graph: Whether an adapted layer runs with gradients disabled, as under reentrant checkpointing.
        uses_float16: Whether any operation returns float16.
        uses_stored_statistics: Whether a BatchNorm call uses stored statistics although its batch has a variance.
        channels_last_incompatibility: The reason why the model must not run in channels-last, if there is one.
        nondeterministic_operation: The name of an operation whose CUDA backward pass is nondeterministic, if any.
    """

    is_complete: bool = False
    output_key: str | int | None = None
    returns_probabilities: bool = False
    classifier_name: str | None = None
    idle_names: list[str] = field(default_factory=list)
    mutated_keys: list[str] = field(default_factory=list)
    has_hidden_graph: bool = False
    uses_float16: bool = False
    uses_stored_statistics: bool = False
    channels_last_incompatibility: str | None = None
    nondeterministic_operation: str | None = None

    @cached_property
    def output_format(self) -> OutputFormat:
        return OutputFormat(key=self.output_key, is_probabilities=self.returns_probabilities)


def inspect_forward_pass(
    private_model: PrivateModel, invoke: Callable[[Tensor], Any], images: Tensor
) -> ModelInspection:
    """Trace `invoke(images)`, which calls the model, and derive every field of the inspection except `written`."""
    model = private_model.module
    adapted_parameters = private_model.selection.parameters
    original_tensor_names = private_model.get_original_tensor_names()
    linear_outputs: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(partial(_record_output, linear_outputs, name)))
        with torch.enable_grad(), OperationTrace(original_tensor_names) as trace:
            output = invoke(images)
    output_format = infer_output_format(output, len(images), trace)
    logits = output_format.extract_logits(output).detach()

    operations = trace.operations
    scripted_ids = get_scripted_parameter_ids(model)
    used_ids = {id(tensor) for operation in operations for tensor in operation.inputs} | scripted_ids
    no_grad_ids = {
        id(tensor) for operation in operations if not operation.is_grad_enabled for tensor in operation.inputs
    }
    return ModelInspection(
        is_complete=not logits.isnan().any(),
        output_key=output_format.key,
        returns_probabilities=output_format.is_probabilities,
        classifier_name=_find_classifier_name(linear_outputs, logits),
        idle_names=[name for name, parameter in adapted_parameters.items() if id(parameter) not in used_ids],
        has_hidden_graph=any(id(parameter) in no_grad_ids for parameter in adapted_parameters.values()),
        uses_float16=any(tensor.dtype == torch.float16 for operation in operations for tensor in operation.outputs),
        uses_stored_statistics=any(map(_uses_stored_statistics, operations)),
        channels_last_incompatibility=_find_channels_last_incompatibility(operations, is_scripted=bool(scripted_ids)),
        nondeterministic_operation=next(
            (operation.name for operation in operations if _is_nondeterministic_on_cuda(operation)), None
        ),
    )


def _record_output(outputs: dict[str, Tensor], name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
    if isinstance(output, Tensor):
        outputs[name] = output


def _find_classifier_name(linear_outputs: dict[str, Tensor], logits: Tensor) -> str | None:
    return next((name for name, output in reversed(linear_outputs.items()) if _matches_logits(output, logits)), None)


@torch.no_grad()
def _matches_logits(output: Tensor, logits: Tensor) -> bool:
    """Return whether `logits` equal `output` up to a softmax and a temperature, or are a subset of its columns."""
    if output.ndim != 2 or logits.ndim != 2:
        return False
    output = output.to(logits)
    if output.shape != logits.shape:
        return bool(torch.isin(logits, output).all())
    return torch.allclose(_standardize_rows(output), _standardize_rows(logits), atol=2e-2)


def _standardize_rows(matrix: Tensor) -> Tensor:
    return nn.functional.normalize(matrix - matrix.mean(1, keepdim=True))


def _uses_stored_statistics(operation: Operation) -> bool:
    if operation.name != "batch_norm":
        return False
    # `torch.batch_norm`, unlike `F.batch_norm`, receives `training` as a positional argument.
    training = operation.kwargs["training"] if "training" in operation.kwargs else operation.args[5]
    return not training and has_variance(operation.inputs[0])


def _find_channels_last_incompatibility(operations: list[Operation], *, is_scripted: bool) -> str | None:
    """Detect the bugs of torch's CPU kernels that a probe on a few images would miss or would crash on."""
    if is_scripted:
        return "the model contains TorchScript, whose operations cannot be traced"
    for operation in operations:
        if operation.name == "instance_norm":
            return "torch's InstanceNorm computes wrong channels-last gradients for a batch of one"
        is_old_group_norm = operation.name == "group_norm" and torch.__version__ < "2.14"
        if is_old_group_norm and operation.outputs[0].requires_grad and not operation.inputs[0].requires_grad:
            return "before torch 2.14, GroupNorm crashes in channels-last if only its parameters need gradients"
    return None


def _is_nondeterministic_on_cuda(operation: Operation) -> bool:
    """Match `operation` against the list in the documentation of `torch.use_deterministic_algorithms`."""
    output = operation.outputs[0]
    if not output.requires_grad:
        return False
    if operation.name in ("adaptive_avg_pool2d", "adaptive_avg_pool3d"):
        # Torch computes pooling to one value as a mean, which is deterministic.
        return any(size > 1 for size in output.shape[2:])
    if operation.name == "interpolate":
        return operation.kwargs.get("mode") in ("linear", "bicubic")
    return operation.name.startswith(("adaptive_max_pool2d", "fractional_max_pool", "avg_pool3d", "grid_sample"))
