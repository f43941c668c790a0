"""What the families share. Images here are float32 arrays of shape (N, C, H, W), nominally in 0..1."""

import math
from typing import Literal

import cv2
import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch.nn.functional import interpolate

type Array = np.ndarray


def to_floats(images: Array) -> Array:
    x = images.astype(np.float32, order="C")
    x /= 255
    return x


def to_bytes(x: Array) -> Array:
    """Clip, scale and truncate, as CIFAR-C does. The nudge stops rounding error from costing a whole grey level."""
    levels = x * 255
    levels += 2e-4
    return levels.clip(0, 255, out=levels).astype(np.uint8)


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


def smooth(x: Array, sigma: float, border: Literal["edge", "symmetric"] = "edge", truncate: float = 4) -> Array:
    """A Gaussian blur that reaches `truncate` sigmas."""
    reach = int(truncate * sigma + 0.5)
    if reach == 0:
        return x
    padded = pad(x, reach, border)
    blurred = cv2.GaussianBlur(stacked(padded), (2 * reach + 1, 2 * reach + 1), sigma)
    return centre(blurred.reshape(padded.shape), *x.shape[2:])


def pad(x: Array, reach: int, border: Literal["edge", "reflect", "symmetric"]) -> Array:
    return np.pad(x, [(0, 0), (0, 0), (reach, reach), (reach, reach)], mode=border)


def stacked(x: Array) -> Array:
    """Every channel of every image, one below the other, so that one call to OpenCV or Pillow does them all."""
    return x.reshape(-1, x.shape[3])


def zoom(x: Array, factor: float) -> Array:
    """Enlarge the centre of each image, keeping its size."""
    crop = [math.ceil(side / factor) for side in x.shape[2:]]
    enlarged = [round(side * factor) for side in crop]
    # As the innermost channels of one image, the whole batch is interpolated with vector instructions.
    planes = torch.from_numpy(centre(x, *crop)).flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
    zoomed = interpolate(planes, enlarged, mode="bilinear", align_corners=True)
    return centre(zoomed[0].unflatten(0, x.shape[:2]).numpy(), *x.shape[2:])


def centre(x: Array, height: int, width: int) -> Array:
    top = (x.shape[2] - height) // 2
    left = (x.shape[3] - width) // 2
    return x[:, :, top : top + height, left : left + width]


def streak(x: Array, degrees: Array, radius: int, sigma: float) -> Array:
    """Smear each image to one side, along its own angle, with weights that fall off as half a Gaussian."""
    weights = np.exp(-0.5 * (np.arange(2 * radius + 1) / sigma) ** 2)
    weights = weights[weights > 1e-6]  # fainter taps cost time and do not show in a byte
    reach = len(weights) - 1
    shifted = sliding_window_view(pad(x, reach, "edge"), x.shape[2:], axis=(2, 3))  # type: ignore[call-overload]
    direction = np.stack([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    streaked = np.zeros_like(x)
    for distance, weight in enumerate((weights / weights.sum()).tolist()):
        top, left = reach + np.rint(distance * direction).astype(int)
        tap = shifted[np.arange(len(x)), :, top, left]
        tap *= weight
        streaked += tap
    return streaked
