"""Noise, drawn afresh for every channel of every pixel."""

from functools import lru_cache

import numpy as np
import scipy
from numpy.random import Generator

from divlib.datasets.corruptions.pixels import Array, to_bytes

OUTCOMES = 2**14


def gaussian_noise(x: Array, rng: Generator, std: float) -> Array:
    return x + std * rng.standard_normal(x.shape, dtype=np.float32)


def shot_noise(x: Array, rng: Generator, photons: int) -> Array:
    """Count photons. With only 256 rates, looking a count up is several times faster than sampling it."""
    outcome = rng.integers(OUTCOMES, size=x.shape, dtype=np.int32)
    counts = _poisson_table(photons).take(to_bytes(x).astype(np.int32) * OUTCOMES + outcome)
    return counts.astype(np.float32) / photons


@lru_cache(maxsize=1)
def _poisson_table(photons: int) -> Array:
    """For each grey level in turn, `OUTCOMES` equally likely counts. A count of `photons` is already white."""
    rates = np.linspace(0, photons, 256)[:, None]
    at_most = np.rint(OUTCOMES * scipy.special.pdtr(np.arange(photons), rates)).astype(int)
    repeats = np.diff(at_most, prepend=0, append=OUTCOMES)
    return np.tile(np.arange(photons + 1, dtype=np.uint16), 256).repeat(repeats.ravel())


def impulse_noise(x: Array, rng: Generator, share: float) -> Array:
    draw = rng.random(x.shape, dtype=np.float32)
    return np.where(draw < share, draw < share / 2, x)


def speckle_noise(x: Array, rng: Generator, std: float) -> Array:
    return x + x * std * rng.standard_normal(x.shape, dtype=np.float32)
