"""Preparation of a trial's method: its inputs, its id and its inspection of the model."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from paretotta.methods.introspection import validate_catalog_entry
from paretotta.orchestrator.identity.components import (
    METHOD_INPUTS_KEY,
    compute_code_identity,
    hash_external_inputs,
    hash_user_code,
    restrict_file_access,
)
from paretotta.orchestrator.identity.digests import hash_json
from paretotta.orchestrator.identity.object_graph import ObjectGraphHash
from paretotta.orchestrator.identity.operations import create_probe_images
from paretotta.orchestrator.study.methods import Method
from paretotta.orchestrator.trial.adapter_factory import create_adapter, create_source_model
from paretotta.orchestrator.trial.assets import SOURCE_DATA
from paretotta.orchestrator.trial.prepared import TrialInputs
from paretotta.orchestrator.user_code.loading import UserCode
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .asset_registry import AssetRegistry
from .clean_data import load_source_data
from .source_models import isolate_user_code


@dataclass(frozen=True, kw_only=True)
class PreparedMethod:
    """The part of a `PreparedTrial` that its method determines.

    Attributes:
        id: The hash of `identity`.
        identity: The hashes of the method's code, options and inputs, keyed by a description of each.
        input_keys: The asset key of `source_data` or `diffusion`, if the method needs one.
    """

    id: str
    identity: Mapping[str, str]
    input_keys: Mapping[str, str]


class MethodPreparer:
    """Prepares each method once, and adds the images or the model that it needs to `registry`."""

    def __init__(self, registry: AssetRegistry) -> None:
        self._registry = registry
        self._prepared_methods: dict[Hashable, PreparedMethod] = {}
        self._code_identities: dict[Hashable, dict[str, str]] = {}
        self._inspections: dict[Hashable, dict[str, Any]] = {}
        self._get_code_hash = cache(_compute_code_hash)
        self._load_source_data = cache(load_source_data)
        self._get_diffusion_key = cache(self._register_diffusion_model)

    def prepare(self, method: Method, inputs: TrialInputs) -> PreparedMethod:
        """Load the inputs of `method` and compute its id."""
        # `source_data` is resized like the stream's images. `InputPreparer` keeps `inputs` alive, so its id is unique.
        inputs_key = id(inputs) if method.info.needs else None
        cache_key = (method.key, inputs.model_key, inputs.image_shape, inputs_key)
        if cache_key not in self._prepared_methods:
            self._prepared_methods[cache_key] = self._create_prepared_method(method, inputs)
        return self._prepared_methods[cache_key]

    def inspect_model(
        self, method: Method, inputs: TrialInputs, input_keys: Mapping[str, str], precision: str
    ) -> dict[str, Any]:
        """Return the result of `Adapter.inspect_model` for `method` on the model of `inputs`.

        The inspection runs on probe images, so that its result does not depend on the data of whichever trial is first.

        Raises:
            StudyError: The method cannot adapt the model, for example because layers are missing or get no gradient.
        """
        usage_key: Hashable = method.key
        if isinstance(method.base, str):
            # Only these options of a built-in method determine how it uses the model.
            usage_key = (method.base, method.options.get("parameters"), method.options.get("batch_statistics"))
        cache_key = (usage_key, inputs.model_key, inputs.image_shape, inputs.scored_outputs, precision == "bf16")
        if cache_key not in self._inspections:
            with isolate_user_code(f"method: {method.name} cannot adapt {inputs.setting_columns['model']}"):
                self._inspections[cache_key] = self._run_inspection(method, inputs, input_keys, precision)
        return self._inspections[cache_key]

    def _create_prepared_method(self, method: Method, inputs: TrialInputs) -> PreparedMethod:
        input_keys = {name: self._register_input(name, method, inputs) for name in method.info.needs}
        code_hashes = [self._get_code_hash(code) for code in method.user_code]
        built_in_name = method.base if isinstance(method.base, str) else None
        code_key = (method.base, *method.user_code)
        if code_key not in self._code_identities:
            if built_in_name:
                validate_catalog_entry(built_in_name)
            self._code_identities[code_key] = compute_code_identity(method, code_hashes)
        # The keys of `identity` are hash inputs.
        identity = {
            **self._code_identities[code_key],
            METHOD_INPUTS_KEY: hash_external_inputs(method, code_hashes, os.environ),
            "the method's options": hash_json([built_in_name, method.get_plain_options("name")]),
            "the method's source_data or diffusion": hash_json(input_keys),
        }
        return PreparedMethod(id=hash_json(identity), identity=identity, input_keys=input_keys)

    def _register_input(self, name: str, method: Method, inputs: TrialInputs) -> str:
        """Load the method input `name`, which is `source_data` or `diffusion`, and return its asset key."""
        path = method.inputs[name]
        if name == "diffusion":
            return self._get_diffusion_key(path)
        sample_count = method.inputs.get("source_samples") or 1
        return self._registry.add_images(self._load_source_data(path, sample_count, inputs.clean_image_size))

    def _register_diffusion_model(self, path: str) -> str:
        # The import is deferred, because only DDA needs a diffusion model.
        from paretotta.orchestrator.models.diffusion import load_diffusion_model

        unet: Any = load_diffusion_model(Path(path))
        config = {name: value for name, value in unet.config.items() if not name.startswith("_")}
        key = hash_json([ObjectGraphHash(unet, ()).digest, config])
        self._registry.add_model(key, SerializedObject(unet))
        return key

    def _run_inspection(
        self, method: Method, inputs: TrialInputs, input_keys: Mapping[str, str], precision: str
    ) -> dict[str, Any]:
        images = create_probe_images(inputs.image_shape)
        method_inputs = {
            name: [images] if name == SOURCE_DATA else self._registry.get_model(key).deserialize()
            for name, key in input_keys.items()
        }
        model = create_source_model(self._registry.get_model(inputs.model_key), inputs, precision)
        user_objects = method.deserialize_user_objects()
        code_hashes = [hash_user_code(code, user_objects[code]) for code in method.user_code]
        with restrict_file_access(method, code_hashes):
            adapter = create_adapter(model, method, user_objects=user_objects, seed=0, method_inputs=method_inputs)
            return adapter.inspect_model(images)


def _compute_code_hash(code: UserCode) -> ObjectGraphHash:
    return hash_user_code(code, code.deserialize())
