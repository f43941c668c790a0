"""What the families share. Images here are float32 arrays of shape (N, C, H, W), nominally in 0..1."""

import math
from typing import TypeAlias

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter
from torch.nn.functional import interpolate

Array: TypeAlias = np.ndarray


def to_floats(images: Array) -> Array:
    return images.astype(np.float32, order="C") / 255


def to_bytes(x: Array) -> Array:
    """Clip, scale and truncate, as CIFAR-C does. The nudge stops rounding error from costing a whole grey level."""
    return (x.clip(0, 1) * 255 + 2e-4).astype(np.uint8)


def grey(x: Array) -> Array:
    """The luma of colour images, as one channel."""
    return x if x.shape[1] == 1 else 0.299 * x[:, :1] + 0.587 * x[:, 1:2] + 0.114 * x[:, 2:]


def colour(rgb: tuple[int, int, int], like: Array) -> Array:
    """A colour that broadcasts against the images; for grey ones, its luma."""
    pixel = to_floats(np.reshape(rgb, (1, 3, 1, 1)))
    return pixel if like.shape[1] == 3 else grey(pixel)


def normal_layer(like: Array, rng: np.random.Generator, mean: float = 0, std: float = 1) -> Array:
    """One channel of Gaussian noise for each image."""
    return mean + std * rng.standard_normal(like[:, :1].shape, dtype=np.float32)


def smooth(x: Array, sigma: float) -> Array:
    return gaussian_filter(x, sigma, mode="nearest", axes=(2, 3))


def zoom(x: Array, factor: float) -> Array:
    """Enlarge the centre of each image, keeping its size."""
    crop = [math.ceil(side / factor) for side in x.shape[2:]]
    enlarged = [math.floor(side * factor + 0.5) for side in crop]
    zoomed = interpolate(torch.from_numpy(_centre(x, *crop)), enlarged, mode="bilinear", align_corners=True)
    return _centre(zoomed.numpy(), *x.shape[2:])


def _centre(x: Array, height: int, width: int) -> Array:
    top, left = (x.shape[2] - height) // 2, (x.shape[3] - width) // 2
    return x[:, :, top : top + height, left : left + width]


def streak(x: Array, degrees: Array, radius: int, sigma: float) -> Array:
    """Smear each image to one side, along its own angle, with weights that fall off as half a Gaussian."""
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1) / sigma) ** 2)
    weights = weights[weights > 1e-6]  # fainter taps cost time and do not show in a byte
    reach = len(weights) - 1
    padded = np.pad(x, [(0, 0), (0, 0), (reach, reach), (reach, reach)], mode="edge")
    shifted = sliding_window_view(padded, x.shape[2:], axis=(2, 3))  # type: ignore[call-overload]
    direction = np.stack([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    streaked = np.zeros_like(x)
    for distance, weight in enumerate((weights / weights.sum()).tolist()):
        top, left = reach + np.rint(distance * direction).astype(int)
        streaked += weight * shifted[np.arange(len(x)), :, top, left]
    return streaked
