"""The small networks and input batches that are recorded in tests/data/traces.npz."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
TRACES = np.load(DATA_DIRECTORY / "traces.npz")
# The shape is (batch_count, batch_size, channels, height, width).
BATCHES = torch.from_numpy(TRACES["images"]).double() / 255
LEARNING_RATES_BY_NORM = {"bn": 0.003, "gn": 0.0003}


def create_network(norm):
    """Create the recorded float64 network in eval mode, with BatchNorm if `norm` is "bn" or GroupNorm if "gn"."""

    def create_norm(channel_count):
        return nn.BatchNorm2d(channel_count) if norm == "bn" else nn.GroupNorm(channel_count // 4, channel_count)

    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        create_norm(8),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, stride=2, padding=1, bias=False),
        create_norm(16),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    ).double()
    prefix = f"{norm}/weights/"
    state_dict = {key.removeprefix(prefix): torch.from_numpy(TRACES[key]) for key in TRACES if key.startswith(prefix)}
    model.load_state_dict(state_dict)
    return model.eval()


def run_batches(adapter, batches=BATCHES):
    """Call `adapter` on each batch in order, and return logits of shape (batch_count, batch_size, class_count)."""
    return torch.stack([adapter(batch) for batch in batches])
