"""The checks that run on a model before it adapts, and the owner of their results."""

import logging
from collections.abc import Collection, Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from paretotta.methods.errors import MethodError, format_exception
from paretotta.methods.registry.names import format_name_list

from .cpu_probe import CpuPathRejections, ProbeValues, Rejection, probe_cpu_paths
from .fallback_log import FallbackLog
from .fast_paths import FastPathState
from .independence import find_sample_dependence
from .inspection import ModelInspection, inspect_forward_pass
from .invoker import ModelInvoker
from .memory_layout import supports_channels_last
from .private_model import PrivateModel

logger = logging.getLogger(__name__)

INSPECTION_BATCH_SIZE = 4
# The probe selects CPU kernels as for a batch of this size, so that it tests those that a real batch uses.
TYPICAL_BATCH_SIZE = 64


class ModelInspector:
    """Inspects the model, and probes the fast paths that depend on it. Every check leaves the model unchanged.

    Attributes:
        inspection: The latest result. Other classes read it and never assign it.
    """

    def __init__(
        self, private_model: PrivateModel, invoker: ModelInvoker, fast_paths: FastPathState, fallback_log: FallbackLog
    ) -> None:
        self._private_model = private_model
        self._invoker = invoker
        self._fast_paths = fast_paths
        self._fallback_log = fallback_log
        self._assumed_classifier_name: str | None = None
        self.inspection = ModelInspection()

    def inspect_once(self, images: Tensor) -> None:
        """Inspect the model on the first few `images`, unless a complete inspection exists.

        Raises:
            MethodError: If the model cannot be adapted.
        """
        if self.inspection.is_complete:
            return
        try:
            self._inspect(images[:INSPECTION_BATCH_SIZE].detach())
        except MethodError:
            raise
        except Exception as error:  # The model may support only one batch size.
            self._fallback_log.log_once(
                logger,
                logging.INFO,
                "inspection-retry",
                "The inspection is retried on all %d images, because the first %d raised %s",
                len(images),
                min(len(images), INSPECTION_BATCH_SIZE),
                format_exception(error),
            )
            self._inspect(images.detach())

    def get_classifier(self) -> nn.Linear | None:
        """Return the linear layer that computes the logits, if there is one.

        Before the inspection this is assumed to be the last linear layer, and the inspection verifies the assumption.
        """
        model = self._private_model.module
        if self.inspection.is_complete:
            name = self.inspection.classifier_name
        else:
            linear_names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
            name = linear_names[-1] if linear_names else None
            self._assumed_classifier_name = name
        return None if name is None else cast(nn.Linear, model.get_submodule(name))

    def is_sample_independent(self, images: Tensor, logits: Tensor) -> bool:
        """Return whether the model is stateless, deterministic and processes each sample independently.

        The check runs once, and its result is stored in the fast path state.

        Args:
            images: The batch to check on.
            logits: The logits of `images` at the current parameters.
        """
        if self._fast_paths.is_sample_independent is None:
            with self._private_model.roll_back_mutations() as mutated_keys:
                cause = find_sample_dependence(self._compute_logits, images, logits)
            mutated_keys = mutated_keys or self.inspection.mutated_keys
            if cause is None and mutated_keys:
                cause = f"a forward pass mutates {format_name_list(mutated_keys)}"
            self._fast_paths.record_sample_independence(cause is None)
            if cause is not None:
                message = "Dropped samples are not skipped, because %s."
                self._fallback_log.log_once(logger, logging.INFO, "sample-dependence", message, cause)
        return bool(self._fast_paths.is_sample_independent)

    def update_idle_names(self, idle_names: Collection[str]) -> None:
        """Remove the parameters that the latest pass used, which are those not in `idle_names`, from the idle ones."""
        if self.inspection.idle_names:
            still_idle = [name for name in self.inspection.idle_names if name in idle_names]
            self.inspection = replace(self.inspection, idle_names=still_idle)

    def create_report(self) -> dict[str, Any]:
        """Return the inspection and the results of the probes, as built-in types."""
        return {
            "inspection": self.state_dict(),
            "channels_last": self._fast_paths.uses_channels_last,
            "cpu_kernels": self._fast_paths.uses_cpu_kernels,
        }

    def load_report(self, report: Mapping[str, Any]) -> None:
        """Adopt the result of `create_report` for an equal model, unless a complete inspection exists."""
        if self.inspection.is_complete:
            return
        self.load_state_dict(report["inspection"])
        is_cpu = self._private_model.device.type == "cpu"
        self._fast_paths.set_cpu_paths(
            uses_channels_last=report["channels_last"] and is_cpu, uses_cpu_kernels=report["cpu_kernels"] and is_cpu
        )

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.inspection)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.inspection = ModelInspection(**deepcopy(dict(state)))

    def _inspect(self, images: Tensor) -> None:
        invoke = partial(self._invoker.invoke, needs_input_grad=self.inspection.has_hidden_graph)
        with self._private_model.roll_back_mutations() as mutated_keys:
            inspection = inspect_forward_pass(self._private_model, invoke, images)
        self._validate_inspection(inspection)
        self.inspection = replace(inspection, mutated_keys=mutated_keys)
        if not inspection.is_complete:
            message = "The inspection is repeated on the next batch, because the logits contain NaN."
            self._fallback_log.log_once(logger, logging.INFO, "incomplete-inspection", message)
        if self._private_model.is_frozen:
            self._select_cpu_paths(images)

    def _validate_inspection(self, inspection: ModelInspection) -> None:
        for pattern, names in self._private_model.selection.names_by_pattern.items():
            if set(names) <= set(inspection.idle_names):
                raise MethodError(
                    f"parameters: the model never uses what {pattern!r} selects ({format_name_list(names)}), so it "
                    "cannot adapt."
                )
        if inspection.is_complete and self._assumed_classifier_name not in (None, inspection.classifier_name):
            raise MethodError(
                f"The method's setup took {self._assumed_classifier_name} for the classifier, but the logits come from "
                f"{inspection.classifier_name or 'no linear layer'}. Read forward.classifier after a forward pass."
            )

    def _select_cpu_paths(self, images: Tensor) -> None:
        if not supports_channels_last(images):
            cause = f"the input is {images.ndim}-D {images.dtype} on {images.device}, not 4-D torch.float32 on the CPU"
            rejection = Rejection(cause=cause, log_level=logging.INFO)
            self._log_rejections(CpuPathRejections(channels_last=rejection, cpu_kernels=rejection))
            return
        rejections = probe_cpu_paths(partial(self._run_probe, images), self.inspection.channels_last_incompatibility)
        has_error = rejections.cpu_kernels is not None and rejections.cpu_kernels.is_exception
        if not self._invoker.has_dispatched_cpu_kernel and not has_error:
            # The kernel mode intercepts every operation, which costs time even if it replaces none.
            rejection = Rejection(cause="no layer has a shape that they support", log_level=logging.INFO)
            rejections = replace(rejections, cpu_kernels=rejection)
        self._fast_paths.set_cpu_paths(
            uses_channels_last=rejections.channels_last is None, uses_cpu_kernels=rejections.cpu_kernels is None
        )
        self._log_rejections(rejections)

    def _log_rejections(self, rejections: CpuPathRejections) -> None:
        messages = {
            "The channels-last layout is disabled, because %s": rejections.channels_last,
            "The CPU kernels are disabled, because %s": rejections.cpu_kernels,
        }
        for message, rejection in messages.items():
            if rejection is not None:
                self._fallback_log.log_once(logger, rejection.log_level, message, message, rejection.cause)

    def _run_probe(self, images: Tensor, *, channels_last: bool, cpu_kernels: bool) -> ProbeValues:
        parameters = list(self._private_model.selection.parameters.values())
        with self._private_model.roll_back_mutations(), torch.enable_grad():
            logits = self._compute_logits(images, channels_last=channels_last, cpu_kernels=cpu_kernels)
            if not parameters:
                return ProbeValues(logits=logits.detach(), gradient=None)
            gradients = torch.autograd.grad(logits.logsumexp(1).sum(), parameters, allow_unused=True)
            flat_gradient = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])
            return ProbeValues(logits=logits.detach(), gradient=flat_gradient)

    def _compute_logits(self, images: Tensor, *, channels_last: bool = False, cpu_kernels: bool = False) -> Tensor:
        output = self._invoker.invoke(
            images,
            needs_input_grad=self.inspection.has_hidden_graph,
            channels_last=channels_last,
            kernel_mode=self._invoker.get_kernel_mode(TYPICAL_BATCH_SIZE) if cpu_kernels else None,
        )
        return self.inspection.output_format.extract_logits(output)
