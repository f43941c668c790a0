"""Frost on a window. CIFAR-C crops photographs; this draws ice ferns with the photographs' statistics."""

import math

import numpy as np
from numpy.random import Generator

from divlib.datasets.corruptions.pixels import Array, colour, normal_layer, smooth

ICE = (145, 168, 181)  # the photographs' mean colour
EXPOSURE = 0.17  # how much brightness varies between crops
FERNS, HAZE, GRAIN = 0.07, 0.045, 0.025  # what makes it vary within one
PIXELS_PER_FERN = 150
STEM = 20  # pixels
NEEDLE = 5


def frost(x: Array, rng: Generator, clarity: float, thickness: float) -> Array:
    ferns = _standardise(smooth(_ferns(rng, len(x), *x.shape[2:]), 0.45))
    haze = _standardise(smooth(normal_layer(x, rng), 3))
    texture = FERNS * ferns + HAZE * haze + GRAIN * normal_layer(x, rng)
    exposure = EXPOSURE * math.sqrt(3) * rng.uniform(-1, 1, (len(x), 1, 1, 1)).astype(np.float32)
    return clarity * x + thickness * (colour(ICE, like=x) + exposure + texture).clip(0, 1)


def _ferns(rng: Generator, count: int, height: int, width: int) -> Array:
    """Curved stems with needles on both sides, wrapping round the edges. Points are complex numbers."""
    shape = (count, math.ceil(height * width / PIXELS_PER_FERN), 1)
    root = rng.uniform(0, width, shape) + 1j * rng.uniform(0, height, shape)
    along = np.linspace(0, 1, STEM)
    heading = np.exp(1j * (rng.uniform(0, 2 * np.pi, shape) + rng.normal(0, 0.6, shape) * along))
    stride = heading * rng.uniform(0.5, 1.2, shape)
    stems = root + stride.cumsum(axis=2)

    # Ice branches at 60 degrees, and the needles shorten towards the tip.
    needle = np.outer(np.exp([1j * np.pi / 3, -1j * np.pi / 3]), np.arange(1, NEEDLE + 1)).ravel()
    needles = stems[..., ::4, None] + (stride * (1 - 0.7 * along))[..., ::4, None] * needle

    points = np.hstack([stems.reshape(count, -1), needles.reshape(count, -1)])
    rows, columns = np.floor(points.imag).astype(int) % height, np.floor(points.real).astype(int) % width
    ice = np.zeros((count, 1, height, width), dtype=np.float32)
    ice[np.arange(count)[:, None], 0, rows, columns] = 1
    return ice


def _standardise(layer: Array) -> Array:
    return (layer - layer.mean(axis=(2, 3), keepdims=True)) / (layer.std(axis=(2, 3), keepdims=True) + 1e-3)
