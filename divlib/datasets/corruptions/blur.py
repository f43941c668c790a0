"""Blur from the lens, from frosted glass and from a moving camera."""

import numpy as np
from numpy.random import Generator
from scipy.ndimage import correlate, gaussian_filter

from divlib.datasets.corruptions.pixels import Array, smooth, streak, to_bytes, to_floats, zoom


def gaussian_blur(x: Array, rng: Generator, sigma: float) -> Array:
    return smooth(x, sigma)


def defocus_blur(x: Array, rng: Generator, radius: float, softness: float) -> Array:
    reach = int(radius) + 1
    offsets = np.arange(-reach, reach + 1)
    disk = np.hypot(offsets[:, None], offsets) <= radius
    kernel = gaussian_filter(disk / disk.sum(), softness, mode="constant", radius=1)
    return correlate(x, kernel[None, None], mode="mirror")


def glass_blur(x: Array, rng: Generator, sigma: float, passes: int) -> Array:
    """Blur, let each pixel copy itself or a neighbour above or to the left, and blur again.

    CIFAR-C visits pixels from the last to the first, so each reads one not yet changed and all can move at once.
    """
    pixels = to_bytes(smooth(x, sigma))
    for _ in range(passes):
        inner = pixels[:, :, 2:, 2:]
        up, left = rng.integers(2, size=(2, *inner[:, :1].shape), dtype=bool)
        from_above = np.where(left, pixels[:, :, 1:-1, 1:-1], pixels[:, :, 1:-1, 2:])
        from_own_row = np.where(left, pixels[:, :, 2:, 1:-1], inner)
        inner[:] = np.where(up, from_above, from_own_row)
    return smooth(to_floats(pixels), sigma)


def motion_blur(x: Array, rng: Generator, radius: int, sigma: float) -> Array:
    return streak(x, rng.uniform(-45, 45, len(x)), radius, sigma)


def zoom_blur(x: Array, rng: Generator, zooms: int) -> Array:
    total = x.copy()
    for step in range(zooms):
        total += zoom(x, 1 + step / 100)
    return total / (zooms + 1)
