"""Frost on a window. CIFAR-C crops photographs; this draws ice ferns with the photographs' statistics."""

import math

import numpy as np
from numpy.random import Generator

from divlib.datasets.corruptions.pixels import Array, colour, normal_layer, smooth

ICE = (144, 167, 180)  # the photographs' mean colour
EXPOSURE = 0.28  # how far a crop's brightness strays from that, either way
CONTRAST = 0.091  # the standard deviation within a typical crop
CONTRAST_SPREAD = 0.75  # some photographs are crisp and some faint
PIXELS_PER_FERN = 150
STEM = 20  # pixels long
NEEDLE = 5


def frost(x: Array, rng: Generator, clarity: float, thickness: float) -> Array:
    ferns = _ferns(rng, len(x), *x.shape[2:])
    glow = smooth(ferns, 1.5, truncate=2)
    sparkle = (0.25 + 0.4 * ferns) * normal_layer(x, rng)
    texture = _standardise(0.8 * ferns + 0.5 * glow + sparkle)
    exposure, crispness = rng.uniform(-1, 1, (2, len(x), 1, 1, 1)).astype(np.float32)
    window = colour(ICE, like=x) + EXPOSURE * exposure + CONTRAST * (1 + CONTRAST_SPREAD * crispness) * texture
    return clarity * x + thickness * window.clip(0, 1)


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
    rows = np.floor(points.imag).astype(int) % height
    columns = np.floor(points.real).astype(int) % width
    ice = np.zeros((count, 1, height, width), dtype=np.float32)
    ice[np.arange(count)[:, None], 0, rows, columns] = 1
    return ice


def _standardise(layer: Array) -> Array:
    return (layer - layer.mean(axis=(2, 3), keepdims=True)) / (layer.std(axis=(2, 3), keepdims=True) + 1e-3)
