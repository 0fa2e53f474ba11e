"""Construction of a trial's source model and adapter from their serialized forms."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paretotta.datasets.images import Images
from paretotta.methods import Adapter, adapt
from paretotta.methods.integration import transfer_ownership
from paretotta.orchestrator.models.wrappers import Bfloat16, Restricted, convert_to_float_batch
from paretotta.orchestrator.study.methods import Method
from paretotta.orchestrator.system.process_state import seed_python_and_numpy
from paretotta.orchestrator.user_code.loading import UserCode
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .assets import SOURCE_DATA, TrialAssets
from .prepared import PreparedTrial, TrialInputs


def create_source_model(serialized: SerializedObject, inputs: TrialInputs, precision: str) -> nn.Module:
    """Deserialize a new copy of the model, restricted to `inputs.outputs` and running in `precision`."""
    model: nn.Module = serialized.deserialize()
    if inputs.scored_outputs:
        model = Restricted(model, inputs.scored_outputs, inputs.output_format)
    if precision == "bf16":
        model = Bfloat16(model)
    return transfer_ownership(model)


def create_adapter(
    model: nn.Module,
    method: Method,
    *,
    user_objects: Mapping[UserCode, Any],
    seed: int,
    method_inputs: Mapping[str, Any],
) -> Adapter:
    """Create the adapter for a study's method.

    Args:
        model: The source model.
        method: The method. Its options fully specify the update, so `adapt` needs only the base of its name.
        user_objects: The deserialized class or function for each element of `method.user_code`.
        seed: The seed of the adapter's random draws.
        method_inputs: The value of `source_data` or `diffusion`, if the method needs one.
    """

    def resolve_user_code(value: Any) -> Any:
        return user_objects[value] if isinstance(value, UserCode) else value

    options = {name: resolve_user_code(value) for name, value in method.options.items()}
    return adapt(model, resolve_user_code(method.base), seed=seed, **method_inputs, **options)


def create_trial_adapter(
    trial: PreparedTrial,
    assets: TrialAssets,
    *,
    user_objects: Mapping[UserCode, Any],
    device: torch.device,
    on_batch: Callable[[], object],
) -> Adapter:
    """Create the adapter of `trial` on `device`, in its state before the first batch.

    `on_batch` is called for each batch of `source_data` that the method reads.
    """
    model = create_source_model(assets.source_model, trial.inputs, trial.setting.precision).to(device)
    method_inputs: dict[str, Any] = {}
    for name, key in trial.method_input_keys.items():
        if name == SOURCE_DATA:
            method_inputs[name] = _iterate_source_batches(assets.get_images(key), trial, device, on_batch)
        else:
            method_inputs[name] = assets.method_models[name].deserialize().to(device)
    seed_python_and_numpy(trial.seed, 0)
    adapter = create_adapter(
        model, trial.method, user_objects=user_objects, seed=trial.seed, method_inputs=method_inputs
    )
    adapter.load_inspection(trial.inspection)
    return adapter


def _iterate_source_batches(
    images: Images, trial: PreparedTrial, device: torch.device, on_batch: Callable[[], object]
) -> Iterator[Tensor]:
    # The suffix (0, 3) makes this permutation independent of those that order the stream.
    indices = np.random.default_rng([trial.seed, 0, 3]).permutation(len(images.labels))
    batch_size = trial.setting.batch_size
    for start in range(0, len(indices), batch_size):
        on_batch()
        yield convert_to_float_batch(images.read(indices[start : start + batch_size]), device)
