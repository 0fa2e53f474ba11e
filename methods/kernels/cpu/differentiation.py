"""The differentiability limit that the custom autograd functions share."""

import torch

from paretotta.methods.errors import FastPathError


def reject_double_backward(kernel_name: str) -> None:
    """Raise `FastPathError` if the running backward pass was started with `create_graph=True`."""
    if torch.is_grad_enabled():
        raise FastPathError(f"the {kernel_name} kernel does not support second derivatives (create_graph=True)")
