"""Checks that a trial runs on exactly the inputs that its id was computed from. A result that fails is not stored."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from torch import nn

from paretotta.datasets.errors import DataError
from paretotta.datasets.fingerprint import compute_file_signature
from paretotta.orchestrator.errors import ExecutionError, HostSetupError
from paretotta.orchestrator.identity.code_versions import SHARED_CODE, get_code_version
from paretotta.orchestrator.identity.components import (
    METHOD_INPUTS_KEY,
    METHOD_KEY,
    OPERATIONS_KEY,
    SHARED_CODE_KEY,
    hash_external_inputs,
    hash_model_operations,
    hash_user_code,
    restrict_file_access,
)
from paretotta.orchestrator.identity.object_graph import ObjectGraphHash
from paretotta.orchestrator.user_code.loading import UserCode
from paretotta.orchestrator.user_code.serialization import SerializedObject

from .assets import TrialAssets
from .prepared import PreparedTrial

# The code that a process has imported does not change when its files do, so each version is computed once.
get_loaded_code_version = cache(get_code_version)


class DataModifiedError(DataError):
    """An image file was written to during the trial. A new attempt detects whether its content has changed."""


def validate_code_versions(trial: PreparedTrial) -> None:
    """Check that this process has the driver's versions of the shared code and of the built-in method.

    Raises:
        HostSetupError: The shared code differs, so every trial would fail on this host.
        ExecutionError: Only the method's code differs.
    """
    _validate_code_version(SHARED_CODE, trial.identity[SHARED_CODE_KEY], HostSetupError)
    if isinstance(trial.method.base, str):
        # The hash of a user's direction may follow the version, after a space.
        driver_version = trial.identity[METHOD_KEY].partition(" ")[0]
        _validate_code_version(trial.method.base, driver_version, ExecutionError)


def _validate_code_version(name: str, driver_version: str, error_type: type[Exception]) -> None:
    worker_version = get_loaded_code_version(name)
    if worker_version != driver_version:
        raise error_type(
            f"This worker's paretotta differs from the driver's: its {name} code has version {worker_version}, "
            f"expected {driver_version}. Install the same version everywhere, and do not edit it during a sweep."
        )


def validate_images_unmodified(assets: TrialAssets) -> None:
    """Raise `DataModifiedError` if an image file was written to after `assets` was fetched."""
    for images, file_signature in assets.verified_images.values():
        if compute_file_signature(images) != file_signature:
            raise DataModifiedError(
                f"{images.directory} was written to while the trial ran, so its result was not stored."
            )


class IntegrityChecker:
    """Checks what the user's method and the model depend on outside their code.

    Create it before the model is deserialized for the trial, because `validate_external_inputs` deserializes the model
    too, which resets the model's classes.

    Args:
        trial: The trial, whose `identity` has the driver's hashes.
        model: The trial's source model.
        user_objects: The deserialized class or function for each element of `trial.method.user_code`.
        verified_model_keys: The models whose operations need no check. This model is added once it passes.
    """

    def __init__(
        self,
        trial: PreparedTrial,
        *,
        model: SerializedObject,
        user_objects: Mapping[UserCode, Any],
        verified_model_keys: set[str],
    ) -> None:
        self._trial = trial
        self._model = model
        self._verified_model_keys = verified_model_keys
        self._code_hashes = [hash_user_code(code, user_objects[code]) for code in trial.method.user_code]
        # From here on only the trial itself can change the environment, so every check uses this copy.
        self._environment = dict(os.environ) if self._code_hashes else {}

    def restrict_file_access(self) -> AbstractContextManager[None]:
        """Return a context in which the method may read only the files that the trial's id covers."""
        return restrict_file_access(self._trial.method, self._code_hashes)

    def validate_external_inputs(self) -> None:
        """Raise `ExecutionError` if the method's external inputs or the model's operations differ from the driver's.

        Call it before and after the stream but not during it, because deserializing the model resets its classes.
        """
        trial = self._trial
        inputs = trial.inputs
        if (
            hash_external_inputs(trial.method, self._code_hashes, self._environment)
            != trial.identity[METHOD_INPUTS_KEY]
        ):
            raise _create_mismatch_error("A file or an environment variable that the method reads")
        if inputs.model_reads_external_inputs or inputs.model_key not in self._verified_model_keys:
            if hash_model_operations(self._model, inputs.image_shape) != trial.identity[OPERATIONS_KEY]:
                raise _create_mismatch_error("A library, file or variable that the model's operations depend on")
            self._verified_model_keys.add(inputs.model_key)


def _create_mismatch_error(dependency: str) -> ExecutionError:
    return ExecutionError(
        f"{dependency} is not as it was on the driver when the sweep began. Make it the same everywhere, and run again."
    )


class UserCodeSnapshot:
    """The hashes of the user's globals and classes at one time. A checkpoint cannot hold a change to those.

    Args:
        model: The adapter's model.
        model_packages: The user's top-level modules that define the model.
        user_objects: The deserialized classes and functions of the method.
    """

    def __init__(
        self, *, model: nn.Module, model_packages: frozenset[str], user_objects: Mapping[UserCode, Any]
    ) -> None:
        self._model = model
        self._model_packages = model_packages
        self._user_objects = user_objects
        self._initial_digests = self._compute_digests()

    def has_changed(self) -> bool:
        """Return whether a global or a class of the user's code has changed since the snapshot was created."""
        return self._compute_digests() != self._initial_digests

    def _compute_digests(self) -> list[str]:
        digests = []
        if self._model_packages:
            digests.append(ObjectGraphHash(self._model, self._model_packages, with_state=False).digest)
        digests += [hash_user_code(code, value).digest for code, value in self._user_objects.items()]
        return digests
