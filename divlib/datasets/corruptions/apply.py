"""Check a request, then corrupt the images a chunk at a time."""

import zlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from divlib.datasets.cache import stack_images
from divlib.datasets.corruptions.pixels import Array, to_bytes, to_floats
from divlib.datasets.corruptions.scaling import enlarged
from divlib.datasets.corruptions.table import CORRUPTIONS, TABLE
from divlib.datasets.splits import fingerprint
from divlib.text import check_name

VERSION = 1  # raise it whenever any corruption's output changes
# Random numbers are drawn chunk by chunk, so changing these changes the output.
CHUNK_PIXELS = 2**17
CHUNK_IMAGES = 256


def corrupt(images: Tensor | Array, name: str, severity: int, seed: int = 0, *, scaled: bool = True) -> Tensor:
    """Apply one of `CORRUPTIONS`, at a severity from 1 to 5, to uint8 images of shape (N, C, H, W).

    The images have one channel or three, and any size. The result is a new uint8 tensor on the CPU, of the same shape.
    The same arguments give the same result; an image's random draws depend on the batch and its place in it.

    The sizes of blurs, blocks, flakes and drops are CIFAR-C's up to 32 pixels, and grow with the shorter side above
    that. Without `scaled`, they are the same number of pixels on any image.
    """
    check_corruption(name, severity)
    if not _is_natural(seed):
        raise ValueError(f"seed must be a whole number, 0 or more, not {seed!r}")
    _check_images(images)
    count, _, height, width = images.shape
    function, levels = TABLE[name]
    level = levels[severity - 1]
    settings = level if isinstance(level, tuple) else (level,)
    if scaled:
        settings = enlarged(name, settings, min(height, width))
    rng = np.random.default_rng([zlib.crc32(name.encode()), severity, seed])
    corrupted = np.empty(images.shape, dtype=np.uint8)
    size = max(1, min(CHUNK_IMAGES, CHUNK_PIXELS // (height * width)))
    for start in range(0, count, size):
        clean = images[start : start + size]
        x = to_floats(clean.cpu().numpy() if isinstance(clean, Tensor) else np.asarray(clean))
        corrupted[start : start + size] = to_bytes(function(x, rng, *settings))
    return torch.from_numpy(corrupted)


def cached_corrupt(images: Tensor, name: str, severity: int, seed: int = 0, *, scaled: bool = True) -> Tensor:
    """The result of `corrupt`, kept in the cache, so that the runs of a study pay for it once."""

    def corrupted() -> Iterator[Tensor]:
        yield corrupt(images, name, severity, seed, scaled=scaled)

    key = f"{name} {severity} {seed} {fingerprint(images)} {VERSION}" + (" scaled" if scaled else "")
    return stack_images(corrupted(), tuple(images.shape), lambda: key, keep=True)


def check_corruption(name: str, severity: int) -> None:
    check_name("corruption", name, CORRUPTIONS)
    if not _is_natural(severity) or severity not in range(1, 6):
        raise ValueError(f"severity must be a whole number from 1 to 5, not {severity!r}")


def _check_images(images: object) -> None:
    if not isinstance(images, Tensor | np.ndarray):
        raise ValueError(f"images must be a tensor or an array, not {type(images).__name__}")
    if images.dtype != (torch.uint8 if isinstance(images, Tensor) else np.uint8):
        raise ValueError(f"images must be uint8 in 0..255, not {images.dtype}")
    shape = tuple(images.shape)
    if len(shape) != 4 or shape[1] not in (1, 3):
        raise ValueError(f"images must have shape (N, C, H, W) with 1 or 3 channels, not {shape}")
    if 0 in shape[2:]:
        raise ValueError(f"images must be at least one pixel high and wide, not {shape}")


def _is_natural(number: object) -> bool:
    return isinstance(number, int | np.integer) and not isinstance(number, bool) and int(number) >= 0
