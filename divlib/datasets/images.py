"""Image files, as people have them, as tensors of one shape."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from divlib.datasets.cache import stack_images
from divlib.datasets.decoding import Decoded, read_header
from divlib.datasets.errors import errors_naming, warn
from divlib.datasets.ranges import Peaks, Reading, peaks_of, to_uint8, white_for
from divlib.datasets.shapes import Shape
from divlib.datasets.splits import fingerprint

Decoder = Callable[[Path], Decoded]


class Survey(NamedTuple):
    size: tuple[int, int]  # height and width, as shown
    may_have_colour: bool
    peaks: Peaks


def reshape_images(images: Tensor, shape: Shape) -> Tensor:
    """uint8 images (N, C, H, W) brought to `shape` (C, H, W) exactly as `read_image` does it."""
    if images.shape[1:] == shape:
        return images
    pictures = (one[0] if len(one) == 1 else one.transpose(1, 2, 0) for one in images.numpy())
    fitted = (fit_picture(picture, shape) for picture in pictures)
    return stack_images(fitted, (len(images), *shape), lambda: fingerprint(images))


def survey(path: Path, decode: Decoder) -> Survey:
    """What a data set needs to know of a file before it reads any. Those of 8 bits tell that in their header."""
    header = read_header(path)
    if not header.is_deep:
        return Survey(header.size, header.may_have_colour, {})
    decoded = decode(path)
    with errors_naming(path):
        return Survey(decoded.values.shape[:2], decoded.values.ndim == 3, peaks_of(_visible(decoded)))


def has_colour(picture: np.ndarray) -> bool:
    """Whether any pixel is not grey, whatever mode its file is stored in."""
    return picture.ndim == 3 and bool((picture != picture[..., :1]).any())


def over_white(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    picture = Image.fromarray(pixels).convert("RGB")
    picture.putalpha(Image.fromarray(alpha))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture))[..., :3]


def read_picture(path: Path, reading: Reading | None, decode: Decoder) -> np.ndarray:
    """The image as a viewer shows it: upright, opaque, and in 8-bit grey (H, W) or RGB (H, W, 3)."""
    decoded = decode(path)
    values = _visible(decoded)
    with errors_naming(path):
        peaks = peaks_of(values)
        white = white_for(peaks, reading)
    if isinstance(reading, dict) and "integers" not in reading and 255 < peaks.get("integers", 0) <= 4095:
        warn(f"{path} looks 12-bit and comes out dark: the data set had no such file to go by")
    pixels = _bytes(values, white)
    if decoded.inverted:
        pixels = 255 - pixels
    if decoded.alpha is None:
        return pixels
    alpha = _bytes(decoded.alpha, _opaque_value(decoded.alpha, white))
    if decoded.premultiplied:
        alpha = alpha[..., None] if pixels.ndim == 3 else alpha
        return pixels if decoded.inverted else np.minimum(pixels, alpha) + (255 - alpha)
    return over_white(pixels, alpha)


def _opaque_value(alpha: np.ndarray, white: int) -> int:
    if alpha.dtype.kind == "f" and alpha.max() <= 1:
        return 1
    return white if alpha.max() <= white else 65535


def _visible(decoded: Decoded) -> np.ndarray:
    """Values that are wholly transparent say nothing of the range."""
    if decoded.alpha is None or decoded.values.dtype == np.uint8:
        return decoded.values
    shown = decoded.alpha > 0
    return decoded.values * (shown[..., None] if decoded.values.ndim == 3 else shown)


def _bytes(values: np.ndarray, white: int) -> np.ndarray:
    return values if values.dtype == np.uint8 else to_uint8(values, white)


def fit_picture(pixels: np.ndarray, shape: Shape) -> Tensor:
    channels, height, width = shape
    if np.atleast_3d(pixels).shape != (height, width, channels):
        image = Image.fromarray(pixels).convert("L" if channels == 1 else "RGB")
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1).copy())
