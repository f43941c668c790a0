"""Snow, fog, spatter and daylight. Frost has a module of its own."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from divlib.datasets.corruptions.pixels import Array, colour, grey, normal_layer, smooth, streak, to_bytes, zoom

WATER = (175, 238, 238)
MUD = (63, 42, 20)
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], dtype=np.float32)
TINY = 1e-12  # keeps a blank layer or a black pixel from dividing by zero


def snow(
    x: Array,
    rng: Generator,
    mean: float,
    std: float,
    flake_size: float,
    threshold: float,
    radius: int,
    sigma: float,
    clarity: float,
) -> Array:
    flakes = zoom(normal_layer(x, rng, mean, std), flake_size).copy()
    flakes = np.where(flakes < threshold, 0, flakes.clip(max=1))
    falling = to_bytes(streak(flakes, rng.uniform(-135, -45, len(x)), radius, sigma)) / np.float32(255)
    whitened = clarity * x + (1 - clarity) * np.maximum(x, 1.5 * grey(x) + 0.5)
    return whitened + falling + falling[:, :, ::-1, ::-1]


def fog(x: Array, rng: Generator, density: float, decay: float) -> Array:
    count, _, height, width = x.shape
    cloud = _diamond_square(rng, count, height, width, decay)[:, None]
    cloud = cloud - cloud.min(axis=(2, 3), keepdims=True)
    cloud /= _peak(cloud) + TINY
    return (x + density * cloud) * (_peak(x) / (_peak(x) + density))


def _diamond_square(rng: Generator, count: int, height: int, width: int, decay: float) -> Array:
    """Fractal maps, made by doubling a grid that wraps round until it covers the image."""
    levels = max(1, math.ceil(math.log2(min(height, width))))
    grid = np.zeros((count, math.ceil(height / 2**levels), math.ceil(width / 2**levels)), dtype=np.float32)
    for level in range(levels):
        jitter = (2 * rng.random((3, *grid.shape), dtype=np.float32) - 1) / decay ** (2 * level)
        across = grid + np.roll(grid, -1, axis=2)
        down = grid + np.roll(grid, -1, axis=1)
        centres = (across + np.roll(across, -1, axis=1)) / 4 + jitter[0]
        finer = grid.repeat(2, axis=1).repeat(2, axis=2)
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, axis=1)) / 4 + jitter[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, axis=2)) / 4 + jitter[2]
        grid = finer
    return grid[:, :height, :width]


def spatter(
    x: Array, rng: Generator, liquid: str, mean: float, std: float, sigma: float, threshold: float, strength: float
) -> Array:
    """Drops of water or mud. `strength` is the water's peak brightness, or the blur of the mud's outline."""
    depth = smooth(normal_layer(x, rng, mean, std), sigma)
    wet = depth >= threshold
    if liquid == "mud":
        cover = smooth(wet.astype(np.float32), strength)
        cover[cover < 0.8] = 0
        return (1 - cover) * x + cover * colour(MUD, like=x)
    drops = to_bytes(depth * wet)
    shine = drops * np.array([[_relief(layer)] for (layer,) in drops], dtype=np.float32)
    return x + strength * shine / (_peak(shine) + TINY) * colour(WATER, like=x)


def _relief(drops: Array) -> Array:
    """Light and shade that follow the outlines of one layer of drops."""
    distance = cv2.distanceTransform(cv2.bitwise_not(cv2.Canny(drops, 50, 150)), cv2.DIST_L2, 5)
    heights = cv2.equalizeHist(cv2.blur(np.minimum(distance, 20), (3, 3)).astype(np.uint8))
    return cv2.blur(cv2.filter2D(heights, cv2.CV_8U, EMBOSS), (3, 3))


def brightness(x: Array, rng: Generator, lift: float) -> Array:
    """Raise the HSV value. Hue and saturation stay if all channels scale alike; black turns grey."""
    value = x.max(axis=1, keepdims=True)
    return (x + TINY) / (value + TINY) * np.minimum(value + lift, 1)


def _peak(x: Array) -> Array:
    return x.max(axis=(1, 2, 3), keepdims=True)
