"""A custom update, the element-wise median of the group gradients. It supports every objective."""

from torch import Tensor

from paretotta.methods import GroupGradients


def median(groups: GroupGradients) -> Tensor:
    return groups.rows.median(0).values
