"""Changes of colour, geometry, resolution and encoding."""

import cv2
import numpy as np
import torch
from numpy.random import Generator
from PIL import Image
from torch.nn.functional import grid_sample

from divlib.datasets.corruptions.pixels import Array, smooth, stacked, to_bytes, to_floats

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
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)

    corners = np.array([width // 2, height // 2]) + max(1, side // 3) * np.array([[1, 1], [1, -1], [-1, -1]])
    moved = corners + side * rng.uniform(-jitter, jitter, (count, 3, 2))
    backwards = np.linalg.solve(np.insert(moved, 2, 1, axis=2), corners[None]).astype(np.float32)
    per_column, per_row, offset = backwards.swapaxes(0, 1)[..., None, None]
    warped = _resample(x, per_column * grid[0] + per_row * grid[1] + offset, repeat_edge=False)

    noise = 2 * rng.random((count, 2, height, width), dtype=np.float32) - 1
    shift = side * strength * smooth(noise, side * sigma, "symmetric", truncate=3)
    return _resample(warped, grid + shift, repeat_edge=True)


def _resample(x: Array, points: Array, *, repeat_edge: bool) -> Array:
    """Read the images at `points`, a plane of columns and one of rows: bilinearly, mirrored beyond the edges."""
    size = np.array([x.shape[3], x.shape[2]], dtype=np.float32).reshape(2, 1, 1)
    unit = (points + 0.5) / size if repeat_edge else points / np.maximum(size - 1, 1)
    grid = torch.from_numpy(2 * unit - 1).permute(0, 2, 3, 1)
    return grid_sample(torch.from_numpy(x), grid, padding_mode="reflection", align_corners=not repeat_edge).numpy()


def pixelate(x: Array, rng: Generator, scale: float) -> Array:
    height, width = x.shape[2:]
    small = _box_resize(to_bytes(x), max(1, int(height * scale)), max(1, int(width * scale)))
    return to_floats(_box_resize(small, height, width))


def _box_resize(pixels: Array, height: int, width: int) -> Array:
    """Pillow's resize, for a batch: along the rows and then along the columns, as Pillow itself goes."""
    for length in (width, height):
        rows = Image.fromarray(stacked(pixels))
        resized = np.asarray(rows.resize((length, rows.height), Image.Resampling.BOX))
        pixels = resized.reshape(*pixels.shape[:3], length).swapaxes(2, 3)
    return pixels


def jpeg_compression(x: Array, rng: Generator, quality: int) -> Array:
    side = max(x.shape[2:])
    if side > LONGEST_JPEG_SIDE:
        raise ValueError(f"JPEG holds at most {LONGEST_JPEG_SIDE} pixels a side, not {side}")
    pixels = to_bytes(x)[:, ::-1].transpose(0, 2, 3, 1).copy()  # OpenCV's order: channels last, blue first
    for image in pixels:
        _, encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])
        image[:] = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)).reshape(image.shape)
    return to_floats(pixels.transpose(0, 3, 1, 2)[:, ::-1])
