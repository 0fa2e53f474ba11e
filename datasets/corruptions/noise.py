"""The noise corruptions."""

import numpy as np
from numpy.random import Generator

from .filters import FloatArray


def add_gaussian_noise(images: FloatArray, rng: Generator, *, sigma: float) -> FloatArray:
    return images + rng.normal(0, sigma, images.shape)


def add_shot_noise(images: FloatArray, rng: Generator, *, photon_count: float) -> FloatArray:
    """Add Poisson noise, where a value of 1 corresponds to a mean of `photon_count`."""
    return np.asarray(rng.poisson(images * photon_count) / photon_count)


def add_impulse_noise(images: FloatArray, rng: Generator, *, probability: float) -> FloatArray:
    """Replace each value with the given `probability` by 0 or 1, which are equally likely."""
    uniform_draws = rng.random(images.shape)
    return np.where(uniform_draws < probability, uniform_draws < probability / 2, images)


def add_speckle_noise(images: FloatArray, rng: Generator, *, sigma: float) -> FloatArray:
    """Add Gaussian noise that is proportional to each value."""
    return images + images * rng.normal(0, sigma, images.shape)
