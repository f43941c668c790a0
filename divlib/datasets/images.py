"""One image file as a tensor of a given shape."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from divlib.datasets._reading import reading


def read_image(path: str | Path, shape: tuple[int, int, int]) -> Tensor:
    """An image file as a uint8 tensor of `shape` (C, H, W)."""
    with reading(Path(path)), Image.open(path) as image:
        return _fit(image, shape)


def reshape_images(images: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """uint8 images (N, C, H, W) resized, and turned grey or colour, exactly as `read_image` does it."""
    if images.shape[1:] == shape:
        return images
    reshaped = torch.empty((len(images), *shape), dtype=torch.uint8)
    for index, pixels in enumerate(images.numpy()):
        reshaped[index] = _fit(Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)), shape)
    return reshaped


def _fit(image: Image.Image, shape: tuple[int, int, int]) -> Tensor:
    channels, height, width = shape
    image = image.convert("L" if channels == 1 else "RGB").resize((width, height), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy())
