"""Directions from TorchJD's weightings. All have the scale of the mean gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from paretotta.methods.errors import MethodError
from paretotta.methods.registry.updates import get_missing_package_message

from .group_gradients import GroupGradients
from .randomness import fork_rng

# CAGrad's maximum distance from the mean gradient, as a fraction of that gradient's norm. TorchJD has no default.
CAGRAD_RADIUS = 0.5
_WEIGHTING_CLASS_NAMES = {"upgrad": "UPGradWeighting", "pcgrad": "PCGradWeighting", "imtlg": "IMTLGWeighting"}


def _create_weighting(name: str) -> Any:
    if message := get_missing_package_message(name):
        raise MethodError(message)
    from torchjd import aggregation

    if name == "cagrad":
        return aggregation.CAGradWeighting(CAGRAD_RADIUS)
    return getattr(aggregation, _WEIGHTING_CLASS_NAMES[name])()


def aggregate_gradients(name: str, groups: GroupGradients) -> Tensor:
    """Combine the group gradients with the TorchJD weighting `name`, which is a key of `AGGREGATORS`."""
    weighting = _create_weighting(name)
    trace = groups.gram.trace()
    if len(groups.rows) == 1 or not 0 < trace < np.inf:
        # A NaN propagates to the parameters, so the next logits show that the run has diverged.
        return groups.mean
    with fork_rng(torch.device("cpu")), torch.device("cpu"):
        torch.default_generator.manual_seed(int(groups.rng.integers(2**63)))
        # TorchJD treats gradients below a fixed norm as zero, and those of confident samples are far smaller.
        weights = weighting(torch.from_numpy(groups.gram / trace)).numpy()
    # PCGrad sums its projections, whereas the other weightings average.
    return groups.combine(weights / len(weights) if name == "pcgrad" else weights)
