"""Deterministic random weights and inputs for a small guided-diffusion UNet."""

import zlib

import numpy as np
import torch


def _draw_parameter(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) > 1:
        fan_in = np.prod(shape[1:])
        return values * fan_in**-0.5
    is_norm_scale = name.endswith("weight")
    return 1 + 0.1 * values if is_norm_scale else 0.1 * values


def create_weights(shapes):
    """Create a state dict from a mapping of parameter names to shapes. Each parameter is seeded by its name."""
    return {name: torch.from_numpy(_draw_parameter(name, shape)).float() for name, shape in shapes.items()}


def create_images():
    return torch.from_numpy(np.random.RandomState(0).rand(4, 3, 16, 16)).float()
