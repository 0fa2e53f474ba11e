"""The forward pass through which every method runs the model."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from paretotta.methods.errors import FastPathError
from paretotta.methods.registry.names import format_name_list

from .fallback_log import FallbackLog
from .fast_paths import FastPathState
from .inspection import ModelInspection
from .inspector import ModelInspector
from .invoker import ModelInvoker
from .layers import get_scripted_parameter_ids
from .outputs import ModelOutput, OutputFormat
from .private_model import PrivateModel
from .tracing import TensorUsageMode
from .work_counter import WorkCounter


class ModelRunner:
    """Runs counted forward passes on a private copy of `model`, with the fast paths that are enabled.

    Attributes:
        private_model: Owns the copy and its state.
        invoker: Calls the copy.
        inspector: Owns what is known about the model.
        fast_paths: Owns the decisions about fast paths.
        counter: Owns the pass counts.
        fallback_log: Logs each fallback of this adapter once.
    """

    def __init__(self, model: nn.Module) -> None:
        self.private_model = PrivateModel(model)
        self.invoker = ModelInvoker(self.private_model)
        self.fast_paths = FastPathState()
        self.counter = WorkCounter()
        self.fallback_log = FallbackLog()
        self.inspector = ModelInspector(self.private_model, self.invoker, self.fast_paths, self.fallback_log)
        self._usage_mode: TensorUsageMode | None = TensorUsageMode()

    @property
    def inspection(self) -> ModelInspection:
        return self.inspector.inspection

    @property
    def uses_float16(self) -> bool:
        return self.inspection.uses_float16 or self.invoker.autocast_dtype == torch.float16

    def finish_setup(self) -> None:
        """Record the state to which a reset returns, and enable the fast paths if the model is frozen.

        Fast paths are disabled during `setup()`, because it cannot be retried after a `FastPathError`.
        """
        self.fast_paths.set_enabled(self.private_model.is_frozen)
        self.private_model.record_initial_state()
        self.counter.reset()

    def run(self, images: Tensor) -> ModelOutput:
        """Run one forward pass on `images`, which must be on the model's device and in its dtype."""
        self.inspector.inspect_once(images)
        self.counter.add_forward_passes()
        inspection = self.inspection
        fast_paths = self.fast_paths
        classifier_inputs: list[Tensor] = []
        with ExitStack() as stack:
            stack.enter_context(fast_paths.wrap_fast_path_errors())
            if inspection.classifier_name is not None:
                classifier = self.private_model.module.get_submodule(inspection.classifier_name)
                hook_handle = classifier.register_forward_pre_hook(lambda _, inputs: classifier_inputs.extend(inputs))
                stack.enter_context(hook_handle)
            if self._usage_mode is not None and self.private_model.selection.parameters and torch.is_grad_enabled():
                stack.enter_context(self._usage_mode)
            uses_cpu_kernels = fast_paths.is_enabled and fast_paths.uses_cpu_kernels
            output = self.invoker.invoke(
                images,
                needs_input_grad=inspection.has_hidden_graph,
                channels_last=fast_paths.is_enabled and fast_paths.uses_channels_last,
                kernel_mode=self.invoker.get_kernel_mode() if uses_cpu_kernels else None,
            )
        return ModelOutput(
            logits=inspection.output_format.extract_logits(output),
            features=classifier_inputs[-1] if classifier_inputs else None,
        )

    def reset_usage_tracking(self, *, is_enabled: bool = True) -> None:
        """Forget which tensors earlier passes used, and set whether later passes record that."""
        self._usage_mode = TensorUsageMode() if is_enabled else None

    def get_used_names(self, parameters: Mapping[str, Tensor]) -> list[str]:
        """Return the names in `parameters` that a forward pass has used since `reset_usage_tracking`.

        Raises:
            FastPathError: If usage tracking is disabled, so that the passes must be repeated with it.
        """
        if self._usage_mode is None:
            raise FastPathError(
                f"{format_name_list(list(parameters))} got no gradient in a pass without usage tracking"
            )
        used_ids = self._usage_mode.used_ids | get_scripted_parameter_ids(self.private_model.module)
        return [name for name, parameter in parameters.items() if id(parameter) in used_ids]

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.private_model.state_dict(), **self.get_execution_state()}

    def get_execution_state(self) -> dict[str, Any]:
        """Return the entries of `state_dict` that a periodic reset of the model preserves."""
        return {
            "inspection": self.inspector.state_dict(),
            "fast_paths": self.fast_paths.state_dict(),
            "counts": self.counter.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.private_model.load_state_dict(state["model"])
        self.inspector.load_state_dict(state["inspection"])
        self.fast_paths.load_state_dict(state["fast_paths"])
        self.counter.load_state_dict(state["counts"])


def infer_logits(model: nn.Module, images: Tensor) -> tuple[Tensor, OutputFormat]:
    """Return the logits of `model` for `images`, and the format of its output. `model` is not modified."""
    runner = ModelRunner(model)
    with runner.invoker.isolate_from_caller(), torch.no_grad():
        logits = runner.run(runner.private_model.prepare_images(images)).logits
    return logits, runner.inspection.output_format
