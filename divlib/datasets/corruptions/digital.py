"""Changes of colour, geometry, resolution and encoding."""

import io
from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch.nn.functional import grid_sample

from divlib.datasets.corruptions.pixels import Array, to_bytes, to_floats

LONGEST_JPEG_SIDE = 65_500


def contrast(x: Array, rng: Generator, factor: float) -> Array:
    mean = x.mean(axis=(2, 3), keepdims=True)
    return mean + factor * (x - mean)


def saturate(x: Array, rng: Generator, factor: float, lift: float) -> Array:
    """Change the HSV saturation, keeping hue and value. One channel has no saturation to change."""
    if x.shape[1] == 1:
        return x
    value = x.max(axis=1, keepdims=True)
    chroma = value - x.min(axis=1, keepdims=True)
    # The hue is how far each channel lies below the brightest. HSV gives grey pixels the hue of red.
    hue = np.zeros_like(x)
    hue[:, 1:] = 1
    np.divide(value - x, chroma, out=hue, where=chroma > 0)
    return value - hue * np.minimum(factor * chroma + lift * value, value)


def elastic_transform(x: Array, rng: Generator, strength: float, sigma: float, jitter: float) -> Array:
    """A random affine warp, then a smooth random displacement. The settings are in units of the shorter side."""
    count, _, height, width = x.shape
    side = min(height, width)
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).astype(np.float32)

    corners = np.array([width // 2, height // 2]) + max(1, side // 3) * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = corners + side * rng.uniform(-jitter, jitter, (count, 3, 2))
    backwards = np.linalg.solve(np.insert(moved, 2, 1, axis=2), corners[None]).astype(np.float32)
    sources = np.insert(grid.reshape(-1, 2), 2, 1, axis=1) @ backwards
    warped = _resample(x, sources.reshape(count, height, width, 2), repeat_edge=False)

    noise = 2 * rng.random((count, height, width, 2), dtype=np.float32) - 1
    shift = side * strength * gaussian_filter(noise, side * sigma, mode="reflect", truncate=3, axes=(1, 2))
    return _resample(warped, grid + shift, repeat_edge=True)


def _resample(x: Array, points: Array, *, repeat_edge: bool) -> Array:
    """Read the images at (column, row) points, bilinearly, mirrored beyond their edges."""
    size = np.array([x.shape[3], x.shape[2]], dtype=np.float32)
    unit = (points + 0.5) / size if repeat_edge else points / np.maximum(size - 1, 1)
    images, grid = torch.from_numpy(x), torch.from_numpy(2 * unit - 1)
    return grid_sample(images, grid, padding_mode="reflection", align_corners=not repeat_edge).numpy()


def pixelate(x: Array, rng: Generator, scale: float) -> Array:
    def coarsen(image: Image.Image) -> Image.Image:
        small = max(1, int(image.width * scale)), max(1, int(image.height * scale))
        return image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.BOX)

    return _with_pillow(x, coarsen)


def jpeg_compression(x: Array, rng: Generator, quality: int) -> Array:
    if (side := max(x.shape[2:])) > LONGEST_JPEG_SIDE:
        raise ValueError(f"JPEG holds at most {LONGEST_JPEG_SIDE} pixels a side, not {side}")

    def compress(image: Image.Image) -> Image.Image:
        image.save(file := io.BytesIO(), "JPEG", quality=quality)
        return Image.open(file, formats=["JPEG"])

    return _with_pillow(x, compress)


def _with_pillow(x: Array, change: Callable[[Image.Image], Image.Image]) -> Array:
    pixels = to_bytes(x).transpose(0, 2, 3, 1).copy()
    for image in pixels if x.shape[1] == 3 else pixels[..., 0]:
        image[:] = np.asarray(change(Image.fromarray(image)))
    return to_floats(pixels.transpose(0, 3, 1, 2))
