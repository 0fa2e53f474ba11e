"""Test-time normalization (Schneider et al., 2020; Nado et al., 2020)."""

from torch import Tensor

from paretotta.methods.errors import MethodError
from paretotta.methods.model.batch_norm import BatchStatisticsPolicy, reject_frozen_batch_norm

from .source import Source


class Norm(Source):
    """Test-batch statistics in BatchNorm."""

    version = 2
    keeps_source_model = False

    def setup(self) -> None:
        policy = BatchStatisticsPolicy(self.model)
        self._model_runner.private_model.set_batch_norm_policy(policy)
        self._has_batch_norm = bool(policy.layers)
        reject_frozen_batch_norm(self.model)

    def step(self, images: Tensor) -> Tensor:
        self._validate_model(images)
        with self._model_runner.private_model.track_statistics(images):
            return super().step(images)

    def _validate_model(self, images: Tensor) -> None:
        if self._model_runner.inspection.uses_stored_statistics:
            raise MethodError(
                "The model calls batch_norm with its stored statistics even in training mode, so `norm` cannot change "
                "them. Build the model with plain torch.nn.BatchNorm2d layers."
            )
        if not self._has_batch_norm:
            raise MethodError(
                "The model has no BatchNorm layer, so `norm` would do nothing. Use `source` for this model."
            )
