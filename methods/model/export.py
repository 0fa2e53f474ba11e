"""Export of the adapted model as a module that does not depend on paretotta."""

import torch
from torch import nn

from .cloning import Memo, clone_model
from .precision import set_dtypes
from .private_model import PrivateModel


def export_model(private_model: PrivateModel) -> nn.Module:
    """Clone the model without hooks, with its original dtypes and `requires_grad` flags and contiguous parameters."""
    memo: Memo = {}
    model = clone_model(private_model.module, memo)
    policy = private_model.batch_norm_policy
    if policy and policy.layers:
        # The layers' hooks refer to the policy, so it was cloned with them.
        memo[id(policy)].uninstall()
    set_dtypes(model, private_model.original_dtypes)
    for name, parameter in model.named_parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        parameter.requires_grad_(name in private_model.trainable_names)
    model.eval()
    return model
