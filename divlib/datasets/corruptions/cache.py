"""Corrupted images kept on disk, so that the runs of a study pay for them once."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from divlib.datasets.corruptions.apply import check_request, corrupt
from divlib.datasets.corruptions.pixels import Array
from divlib.datasets.splits import fingerprint
from divlib.files import atomic, data_folder

VERSION = 1  # raise it whenever any corruption's output changes


def cached_corrupt(images: Tensor | Array, name: str, severity: int, seed: int = 0) -> Tensor:
    """The result of `corrupt`, kept under ``cache`` in the data folder, which is safe to delete.

    A damaged file is made again, and a folder that cannot be written only loses the caching.
    """
    check_request(images, name, severity, seed)
    if not isinstance(images, Tensor):
        images = torch.from_numpy(np.array(images))  # a copy, as torch takes neither read-only nor reversed arrays
    key = f"{name}-{severity}-seed{seed}-{fingerprint(images)}-v{VERSION}"
    path = data_folder() / "cache" / "corruptions" / f"{key}.bin"
    if (kept := _read(path, images.shape)) is not None:
        return kept
    corrupted = corrupt(images, name, severity, seed)
    with suppress(OSError):
        _write(path, corrupted)
    return corrupted


def _write(path: Path, images: Tensor) -> None:
    """The file is the pixels, then their fingerprint, which shows up any damage."""
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(images.numpy().data)
        file.write(fingerprint(images).encode())


def _read(path: Path, shape: torch.Size) -> Tensor | None:
    pixels = np.zeros(shape, dtype=np.uint8)
    with suppress(OSError), path.open("rb") as file:
        file.readinto(pixels.data)
        if file.read() == fingerprint(images := torch.from_numpy(pixels)).encode():
            return images
    return None
