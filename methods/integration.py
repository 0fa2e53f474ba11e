"""The model utilities that a program which runs adapters, such as the orchestrator, may import."""

from .model.cloning import clone_model
from .model.invoker import disable_compilation
from .model.layers import ModelWrapper, is_scripted
from .model.memory_errors import is_out_of_memory
from .model.outputs import OutputFormat
from .model.precision import get_named_tensors
from .model.private_model import transfer_ownership
from .model.runner import infer_logits
from .model.tracing import iterate_tensors
from .step.randomness import seed_torch
from .step.tensors import to_device

__all__ = [
    "ModelWrapper",
    "OutputFormat",
    "clone_model",
    "disable_compilation",
    "get_named_tensors",
    "infer_logits",
    "is_out_of_memory",
    "is_scripted",
    "iterate_tensors",
    "seed_torch",
    "to_device",
    "transfer_ownership",
]
