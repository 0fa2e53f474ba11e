"""Random number generation. Draws depend only on the seed and the batch index, so no state holds a generator."""

from contextlib import AbstractContextManager
from enum import IntEnum

import numpy as np
import torch


class RngPurpose(IntEnum):
    """The part of a seed sequence that keeps the generators of one batch independent."""

    TORCH = 0
    GROUPS = 2
    VIEWS = 2  # No method draws both groups and views.


def create_rng(seed: int, batch_index: int, purpose: RngPurpose, step_index: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, batch_index, purpose, step_index])


def seed_torch(seed: int, batch: int, step: int, device: torch.device) -> None:
    """Seed torch's default generators of the CPU and of `device` for the batch index `batch` and step index `step`."""
    torch_seed = int(np.random.SeedSequence([seed, batch, RngPurpose.TORCH, step]).generate_state(1)[0])
    torch.default_generator.manual_seed(torch_seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(torch_seed)
    elif device.type == "mps":
        torch.mps.manual_seed(torch_seed)


def fork_rng(device: torch.device) -> AbstractContextManager[None]:
    """Return a context that restores torch's default generators of the CPU and of `device` on exit."""
    context: AbstractContextManager[None]
    if device.type in ("cuda", "mps"):
        context = torch.random.fork_rng([device.index or 0], device_type=device.type)
    else:
        context = torch.random.fork_rng([], device_type="cuda")
    return context
