"""Serialization of the adapted weights for `save_model`, under the parameter names of the user's model."""

import logging
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from paretotta.methods import adapt
from paretotta.methods.integration import ModelWrapper
from paretotta.orchestrator.identity.operations import create_probe_images
from paretotta.orchestrator.results.saved_models import RESTORES_MODEL_KEY

from .prepared import PreparedTrial

logger = logging.getLogger(__name__)


def serialize_weights(adapted_model: nn.Module, source_model: nn.Module, trial: PreparedTrial) -> bytes:
    """Return the weights of `adapted_model` as a safetensors file.

    The file's metadata records whether loading the weights into the source model reproduces `adapted_model`. That test
    overwrites the weights of `source_model`.
    """
    state: dict[str, Any] = _unwrap_model(adapted_model).state_dict()
    # The tensors are cloned, because safetensors rejects tied weights.
    tensors = {name: value.cpu().contiguous().clone() for name, value in state.items() if isinstance(value, Tensor)}
    try:
        _unwrap_model(source_model).load_state_dict(tensors)
        images = create_probe_images(trial.inputs.image_shape)
        restores_model = torch.equal(adapt(adapted_model, "source")(images), adapt(source_model, "source")(images))
    except RuntimeError as error:
        # The method has changed the model's layers.
        logger.info("The saved weights of trial %s do not fit the source model: %s", trial.id, error)
        restores_model = False
    metadata = {"format": "pt", "trial_id": trial.id, RESTORES_MODEL_KEY: str(restores_model)}
    return safetensors.torch.save(tensors, metadata)


def load_serialized_weights(model: nn.Module, weights: bytes) -> None:
    """Load the result of `serialize_weights` into `model`."""
    _unwrap_model(model).load_state_dict(safetensors.torch.load(weights))


def _unwrap_model(model: nn.Module) -> nn.Module:
    while isinstance(model, ModelWrapper):
        model = model.model
    return model
