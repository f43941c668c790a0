"""Blur from the lens, from frosted glass and from a moving camera."""

import cv2
import numpy as np
from numpy.random import Generator

from divlib.datasets.corruptions.pixels import Array, centre, pad, smooth, stacked, streak, to_bytes, to_floats, zoom


def gaussian_blur(x: Array, rng: Generator, sigma: float) -> Array:
    return smooth(x, sigma)


def defocus_blur(x: Array, rng: Generator, radius: float, softness: float) -> Array:
    reach = int(radius) + 1
    offsets = np.arange(-reach, reach + 1)
    disk = np.hypot(offsets[:, None], offsets) <= radius
    kernel = cv2.GaussianBlur(disk / disk.sum(), (3, 3), softness, borderType=cv2.BORDER_CONSTANT)
    padded = pad(x, reach, "reflect")
    return centre(cv2.filter2D(stacked(padded), -1, kernel).reshape(padded.shape), *x.shape[2:])


def glass_blur(x: Array, rng: Generator, sigma: float, passes: int) -> Array:
    """Blur, let each pixel copy itself or a neighbour above or to the left, and blur again.

    CIFAR-C visits pixels from the last to the first, so each reads one not yet changed and all can move at once.
    """
    pixels = to_bytes(smooth(x, sigma))
    for _ in range(passes):
        inner = pixels[:, :, 2:, 2:]
        up, left = rng.integers(2, size=(2, *inner[:, :1].shape), dtype=bool)
        from_above = left * pixels[:, :, 1:-1, 1:-1] + ~left * pixels[:, :, 1:-1, 2:]
        from_own_row = left * pixels[:, :, 2:, 1:-1] + ~left * inner
        inner[:] = up * from_above + ~up * from_own_row
    return smooth(to_floats(pixels), sigma)


def motion_blur(x: Array, rng: Generator, radius: int, sigma: float) -> Array:
    return streak(x, rng.uniform(-45, 45, len(x)), radius, sigma)


def zoom_blur(x: Array, rng: Generator, zooms: int) -> Array:
    x = x.transpose(2, 3, 0, 1).copy().transpose(2, 3, 0, 1)  # the order in memory that `zoom` works in
    total = x.copy(order="K")
    for factor in np.arange(1, 2, 0.01)[:zooms]:  # a hair above 1.25 there, which rounds a size up, as in CIFAR-C
        total += zoom(x, factor)
    return total / (zooms + 1)
