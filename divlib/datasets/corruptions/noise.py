"""Noise, drawn afresh for every channel of every pixel."""

import numpy as np
from numpy.random import Generator

from divlib.datasets.corruptions.pixels import Array


def gaussian_noise(x: Array, rng: Generator, std: float) -> Array:
    return x + std * rng.standard_normal(x.shape, dtype=np.float32)


def shot_noise(x: Array, rng: Generator, photons: int) -> Array:
    return rng.poisson(x * photons).astype(np.float32) / photons


def impulse_noise(x: Array, rng: Generator, share: float) -> Array:
    draw = rng.random(x.shape, dtype=np.float32)
    return np.where(draw < share, draw < share / 2, x)


def speckle_noise(x: Array, rng: Generator, std: float) -> Array:
    return x + x * std * rng.standard_normal(x.shape, dtype=np.float32)
