"""Images kept on disk, as tensors over memory maps."""

import hashlib
import math
import os
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from divlib._files import atomic, data_folder
from divlib.datasets._reading import reading

MEMORY_LIMIT = 2**30
"""Images of more bytes than this are kept on disk."""

FORMAT = 1
"""Rises when decoding changes, so that no older cache is read."""


def files_key(paths: Iterable[Path]) -> str:
    """A hash that changes when any of the files is renamed, replaced or edited."""
    digest = hashlib.sha256()
    for path in paths:
        with reading(path):
            stat = path.stat()
        digest.update(os.fsencode(f"{path.absolute()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\n"))
    return digest.hexdigest()


def collect(images: Iterable[Tensor], shape: tuple[int, ...], key: str, *, keep: bool = False) -> Tensor:
    """Stack uint8 images, or batches of them, into one tensor of `shape`.

    It is kept on disk if it is large, or if `keep` asks for that and the data folder allows it. Then a later call
    with the same `key` and `shape` leaves `images` untouched, so pass a generator.
    """
    small = math.prod(shape) <= MEMORY_LIMIT
    if not math.prod(shape) or (small and not (keep and _can_write())):
        stacked = torch.empty(shape, dtype=torch.uint8)
        start = 0
        for piece in images:
            batch = piece.reshape(-1, *shape[1:])
            stacked[start : start + len(batch)] = batch
            start += len(batch)
        return stacked
    path = _folder() / f"{hashlib.sha256(f'{FORMAT} {key} {shape}'.encode()).hexdigest()[:24]}.bin"
    try:
        if not _is_whole(path, shape):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not _is_whole(path, shape):
                    _write(path, images, shape)
        return _mapped(path, shape)
    except OSError as error:
        raise ValueError(
            f"cannot cache images in {path.parent} ({error}); set DIVLIB_DATA to another folder"
        ) from error


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor over the array's own memory, even where that is read-only."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def _folder() -> Path:
    return data_folder() / "cache" / "images"


def _can_write() -> bool:
    return os.access(next(folder for folder in (_folder(), *_folder().parents) if folder.exists()), os.W_OK)


def _is_whole(path: Path, shape: tuple[int, ...]) -> bool:
    return path.exists() and path.stat().st_size == math.prod(shape)


def _write(path: Path, images: Iterable[Tensor], shape: tuple[int, ...]) -> None:
    for abandoned in path.parent.glob(f".{path.name}.*.part"):
        abandoned.unlink()
    needed, free = math.prod(shape), shutil.disk_usage(path.parent).free
    if needed > free:
        raise ValueError(
            f"{shape[0]:,} images of {shape[2]}x{shape[3]} need {needed / 2**30:,.1f} GiB in {path.parent}, but "
            f"{free / 2**30:,.1f} GiB are free; choose a smaller size, or set DIVLIB_DATA to a larger disk"
        )
    with atomic(path) as scratch, scratch.open("wb") as file:
        for piece in images:
            file.write(piece.numpy().tobytes())


def _mapped(path: Path, shape: tuple[int, ...]) -> Tensor:
    try:
        return as_tensor(np.memmap(path, np.uint8, "c", shape=shape))
    except OSError:  # Linux refuses a copy-on-write map that is larger than memory
        return as_tensor(np.memmap(path, np.uint8, "r", shape=shape))
