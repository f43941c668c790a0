"""Image files, as people have them, as tensors of one shape."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from divlib.datasets.cache import content_key, stack_images
from divlib.datasets.decoding import Stored, decode, read_header
from divlib.datasets.errors import errors_naming, warn
from divlib.datasets.ranges import RELEASED, Peaks, Reading, check_reading, peaks_of, to_uint8, white_for
from divlib.datasets.shapes import Shape, check_shape


class Survey(NamedTuple):
    size: tuple[int, int]  # height and width, as shown
    may_have_colour: bool
    peaks: Peaks


def read_image(path: str | Path, shape: Shape, reading: Reading | None = None) -> Tensor:
    """An image file as a uint8 tensor of `shape` (C, H, W), made exactly as `load_dataset` makes it.

    The image is turned upright, laid over white, turned grey or colour, and resized (bilinear, antialiased).
    Pass the data set's `reading`: without it, the range of a 16-bit or float file is guessed from that file alone.
    """
    shape = check_shape(shape)
    check_reading(reading)
    return _fit(_shown(Path(path), reading), shape)


def reshape_images(images: Tensor, shape: Shape) -> Tensor:
    """uint8 images (N, C, H, W) brought to `shape` (C, H, W) exactly as `read_image` does it."""
    if images.shape[1:] == (shape := check_shape(shape)):
        return images
    pictures = (one[0] if len(one) == 1 else one.transpose(1, 2, 0) for one in images.numpy())
    return stack_images(
        (_fit(picture, shape) for picture in pictures),
        (len(images), *shape),
        lambda: f"{images.shape} {content_key(images.split(64))}",
    )


def survey(path: Path, reading: Reading | None) -> Survey:
    """What a data set needs to know of a file before it reads any. Most files tell that in their header."""
    if header := read_header(path, reading == RELEASED):
        return Survey(*header, {})
    stored = decode(path, reading == RELEASED)
    with errors_naming(path):
        return Survey(stored.values.shape[:2], stored.values.ndim == 3, peaks_of(_visible(stored)))


def has_colour(path: Path, reading: Reading) -> bool:
    """Whether any pixel is not grey, whatever mode the file is stored in."""
    pixels = np.atleast_3d(_shown(path, reading))
    return bool((pixels != pixels[..., :1]).any())


def over_white(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(pixels).convert("RGB")
    picture.putalpha(Image.fromarray(alpha))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture))[..., :3]


def _shown(path: Path, reading: Reading | None) -> np.ndarray:
    """The image as a viewer shows it: upright, opaque, and in 8-bit grey or RGB."""
    stored = decode(path, reading == RELEASED)
    with errors_naming(path):
        peaks = peaks_of(values := _visible(stored))
        white = 65535 if reading == RELEASED and "integers" in peaks else white_for(peaks, reading)
    if isinstance(reading, dict) and "integers" not in reading and 255 < peaks.get("integers", 0) <= 4095:
        warn(f"{path} looks 12-bit and comes out dark: the data set had no such file to go by")
    pixels = _bytes(values, white)
    pixels = 255 - pixels if stored.inverted else pixels
    if (alpha := stored.alpha) is None:
        return pixels
    opaque = 1 if alpha.dtype.kind == "f" and alpha.max() <= 1 else white if alpha.max() <= white else 65535
    return over_white(pixels, _bytes(alpha, opaque))


def _visible(stored: Stored) -> np.ndarray:
    """Values that are wholly transparent say nothing of the range."""
    if stored.alpha is None or stored.values.dtype == np.uint8:
        return stored.values
    return (stored.values.T * (stored.alpha.T > 0)).T


def _bytes(values: np.ndarray, white: int) -> np.ndarray:
    return values if values.dtype == np.uint8 else to_uint8(values, white)


def _fit(pixels: np.ndarray, shape: Shape) -> Tensor:
    channels, height, width = shape
    image = Image.fromarray(pixels).convert("L" if channels == 1 else "RGB")
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())
