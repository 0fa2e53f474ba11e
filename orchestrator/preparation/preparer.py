"""Loading and validation of everything that trials need, so that bad input is reported before any trial starts."""

import logging
from collections.abc import Callable
from dataclasses import replace

from paretotta.orchestrator.errors import StudyError
from paretotta.orchestrator.identity.digests import hash_json
from paretotta.orchestrator.study.trials import Setting, Trial
from paretotta.orchestrator.system.devices import format_nondeterminism_error
from paretotta.orchestrator.system.hardware import Hardware
from paretotta.orchestrator.trial.prepared import PreparedTrial

from .asset_registry import AssetRegistry
from .input_preparer import InputPreparer
from .method_preparer import MethodPreparer

logger = logging.getLogger(__name__)


class TrialPreparer(AssetRegistry):
    """Prepares trials, and is the registry of their assets. Work that several trials share is done once.

    Args:
        hardware: The hardware that the trials will run on. The default is the CPU.
        on_message: Receives notices for the user, such as the name of a model that is being loaded.
    """

    def __init__(
        self, hardware: Hardware | None = None, on_message: Callable[[str], object] = lambda text: None
    ) -> None:
        super().__init__()
        self._hardware = hardware or Hardware()
        self._input_preparer = InputPreparer(self, on_message)
        self._method_preparer = MethodPreparer(self)
        self._has_logged_precision_fallback = False

    def prepare(self, trial: Trial) -> PreparedTrial:
        """Load and validate the model, the images and the method of `trial`, and compute its id.

        Raises:
            StudyError: An input is missing or invalid, or the method cannot adapt the model on this hardware.
            DataError: The dataset cannot be read.
        """
        if missing_input_message := trial.method.find_missing_input():
            raise StudyError(missing_input_message)
        setting = self._resolve_precision(trial.setting)
        inputs = self._input_preparer.prepare(setting, trial.corruptions)
        method = self._method_preparer.prepare(trial.method, inputs)
        inspection = self._method_preparer.inspect_model(trial.method, inputs, method.input_keys, setting.precision)
        clean_id = None
        if trial.extra_outputs.clean_data:
            clean_id = self._input_preparer.prepare_clean_data(setting, trial.corruptions, trial.extra_outputs)
        prepared_trial = PreparedTrial(
            setting=setting,
            method=trial.method,
            corruptions=trial.corruptions,
            seed=trial.seed,
            cosines=trial.cosines,
            extra_outputs=trial.extra_outputs,
            id=hash_json([inputs.id, method.id, trial.seed, trial.cosines]),
            inputs=inputs,
            method_id=method.id,
            method_identity=method.identity,
            method_input_keys=method.input_keys,
            inspection=inspection,
            clean_id=clean_id,
        )
        self._validate_determinism(prepared_trial)
        return prepared_trial

    def _resolve_precision(self, setting: Setting) -> Setting:
        """Replace `tf32` by `fp32` unless the device is CUDA, which alone has TF32."""
        if setting.precision != "tf32" or self._hardware.device == "cuda":
            return setting
        if not self._has_logged_precision_fallback:
            self._has_logged_precision_fallback = True
            logger.info("precision=tf32 runs as fp32, because device=%s has no TF32.", self._hardware.device)
        return replace(setting, precision="fp32")

    def _validate_determinism(self, trial: PreparedTrial) -> None:
        operation = trial.nondeterministic_operation
        if operation and self._hardware.requires_determinism:
            raise StudyError(
                f"model: in {trial.inputs.setting_columns['model']}, {format_nondeterminism_error(operation)}"
            )
