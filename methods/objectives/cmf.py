"""Continual momentum filtering (Lee and Chang, 2024)."""

from torch import Tensor

from paretotta.methods.model.flat_parameters import FlatParameters

from .roid import Roid

# The fractions of the hidden weights and of the adapted weights that each step retains.
HIDDEN_MOMENTUM = 0.99
WEIGHT_MOMENTUM = 0.99
# The process noise of the hidden weights, which was published as 0.005 for 38,400 adapted parameters.
PROCESS_NOISE_PER_PARAMETER = 0.005 / 38_400


class CMF(Roid):
    """ROID, averaged with a Kalman filter's estimate instead of the source weights."""

    version = 1

    hidden_weights: Tensor | None = None
    variance = 0.0

    def average_weights(self, weights: FlatParameters) -> None:
        # A noise of 1 would make the filter divide by 0. That takes millions of adapted parameters.
        noise = min(PROCESS_NOISE_PER_PARAMETER * len(weights.source), 0.999)
        hidden_weights = weights.source if self.hidden_weights is None else self.hidden_weights
        predicted_weights = hidden_weights.lerp(weights.source, 1 - HIDDEN_MOMENTUM)
        predicted_variance = HIDDEN_MOMENTUM**2 * self.variance + noise
        # This is 1 minus the Kalman gain.
        prediction_weight = max((1 - noise) / (predicted_variance + 1 - noise), 0.89)
        if prediction_weight >= 0.9999:
            prediction_weight = 1.0
        self.variance = prediction_weight * predicted_variance
        self.hidden_weights = predicted_weights.lerp(weights.theta, 1 - prediction_weight)
        weights.theta.lerp_(self.hidden_weights, 1 - WEIGHT_MOMENTUM)
