"""α-BN (You et al., 2021; Schneider et al., 2020)."""

from paretotta.methods.errors import MethodError
from paretotta.methods.model.batch_norm import BlendedStatisticsPolicy, reject_frozen_batch_norm
from paretotta.methods.registry.options import option

from .source import Source


class AlphaBN(Source):
    """A blend of the source's and the test batch's statistics in BatchNorm."""

    version = 1
    batch_share: float = option(float, 0.1, "The weight α of the test batch in alpha-bn's statistics.", low=0, high=1)

    def setup(self) -> None:
        reject_frozen_batch_norm(self.model)
        policy = BlendedStatisticsPolicy(self.model, batch_weight=self.batch_share)
        if not any(layer.running_mean is not None for layer in policy.layers):
            raise MethodError("The model has no BatchNorm layer with stored statistics, so alpha-bn would do nothing.")
        self._model_runner.private_model.set_batch_norm_policy(policy)
