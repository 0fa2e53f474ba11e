"""The outputs that a study may request from the adapted model: a clean evaluation and the saved weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import torch
from torch import nn

from paretotta.datasets.images import StoredImages
from paretotta.orchestrator.results.schema import Record
from paretotta.orchestrator.system.hardware import Hardware

from .adapter_factory import create_source_model
from .assets import TrialAssets
from .cache import TrialCache
from .clean_evaluation import evaluate_on_clean_images
from .integrity import validate_images_unmodified
from .prepared import PreparedTrial
from .saved_weights import load_serialized_weights, serialize_weights


@dataclass(frozen=True, kw_only=True)
class ExtraOutputBuilder:
    """Computes the outputs that `trial.extras` requests. `on_batch` is called after each batch of clean images."""

    trial: PreparedTrial
    assets: TrialAssets
    hardware: Hardware
    device: torch.device
    cache: TrialCache
    on_batch: Callable[[], object]

    def add_to_record(self, record: Record, create_adapted_model: Callable[[], nn.Module]) -> Record:
        """Return `record` with the requested outputs. `create_adapted_model` is called only if one needs the model."""
        trial = self.trial
        if trial.clean_id:
            outcomes = self._compute_clean_outcomes(self.assets.get_images(trial.clean_id), create_adapted_model)
            validate_images_unmodified(self.assets)
            record = replace(record, clean_id=trial.clean_id, clean_outcomes=outcomes)
        if trial.extra_outputs.save_model:
            record = replace(record, weights=serialize_weights(create_adapted_model(), self._create_model(), trial))
        return record

    def create_record_from_weights(self, weights: bytes | None) -> Record:
        """Return a record with only the requested outputs, for the source model with `weights` loaded, if any."""
        return self.add_to_record(Record(trial_id=self.trial.id), partial(self._create_model, weights))

    def _create_model(self, weights: bytes | None = None) -> nn.Module:
        trial = self.trial
        model = create_source_model(self.assets.source_model, trial.inputs, trial.setting.precision).to(self.device)
        if weights:
            load_serialized_weights(model, weights)
        return model

    def _compute_clean_outcomes(self, images: StoredImages, create_adapted_model: Callable[[], nn.Module]) -> pa.Table:
        trial = self.trial

        def evaluate_model(model: nn.Module) -> pa.Table:
            return evaluate_on_clean_images(model, trial, images, self.device, self.on_batch)

        if not trial.keeps_source_model:
            return evaluate_model(create_adapted_model())
        cache_key = (
            trial.inputs.model_key,
            trial.clean_id,
            images.source_indices.tobytes(),
            trial.inputs.scored_outputs,
            trial.setting.batch_size,
            trial.setting.precision,
            self.hardware,
        )
        return self.cache.get_source_clean_outcomes(cache_key, lambda: evaluate_model(self._create_model()))
