"""The one cache on disk: of decoded, converted and corrupted images, and of what is slow to work out about them."""

import hashlib
import json
import math
import os
import shutil
import time
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from rich.filesize import decimal
from torch import Tensor

from divlib.datasets.errors import errors_naming
from divlib.files import atomic, data_folder

MEMORY_LIMIT = 2**30  # images of more bytes than this stay on disk
UNUSED_DAYS = 30  # an entry that nothing has read for this long is deleted
FORMAT = 4  # rises when decoding changes, so that no older entry is read
_CHECKSUM = 4  # bytes


def stack_images(
    images: Iterable[Tensor], shape: tuple[int, ...], key: Callable[[], str], *, keep: bool = False, copies: int = 1
) -> Tensor:
    """Stack uint8 images, or batches of them, into one tensor of `shape`.

    It lives on disk if it is large, and a copy does if `keep` asks for that and the data folder can take it. A later
    call with the same `key()` and `shape` then leaves `images` untouched, so pass a generator. A large tensor is
    refused at once unless the disk has room for `copies` of it.
    """
    size = math.prod(shape)
    if size > MEMORY_LIMIT:
        pieces = (piece.numpy().tobytes() for piece in images)
        return _mapped(cached_file(f"{key()} {shape}", pieces, size, room=size * copies), shape)
    name = f"{key()} {shape}" if keep and size else None
    if name and _is_intact(_entry(name, ".bin"), size):
        return _mapped(_entry(name, ".bin"), shape)
    stacked = torch.empty(shape, dtype=torch.uint8)
    start = 0
    for piece in images:
        batch = piece.reshape(-1, *shape[1:])
        stacked[start : start + len(batch)] = batch
        start += len(batch)
    if name:
        with suppress(ValueError):  # a full or read-only disk only loses the caching
            cached_file(name, (piece.numpy().tobytes() for piece in stacked.split(64)), size, room=size)
    return stacked


def cached_file(key: str, pieces: Iterable[bytes], size: int, *, room: int) -> Path:
    """The entry for `key`: `size` bytes, then their checksum.

    If it is absent or damaged, and `room` bytes are free, it is written from `pieces`.
    """
    path = _entry(key, ".bin")
    try:
        if not _is_intact(path, size):
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                if not _is_intact(path, size):  # another process may have written it while this one waited
                    _make_room(path, room)
                    _write(path, pieces)
    except OSError as error:
        raise ValueError(f"cannot write to {path.parent} ({error}); set DIVLIB_DATA to another folder") from error
    return path


def cached_list(key: str, compute: Callable[[], list[Any]]) -> list[Any]:
    """A list that is slow to compute, kept as JSON where the data folder allows it."""
    path = _entry(key, ".list")
    with suppress(OSError):
        size = path.stat().st_size - _CHECKSUM
        if _is_intact(path, size):
            return json.loads(path.read_bytes()[:size])
    value = compute()
    with suppress(OSError):
        _write(path, [json.dumps(value).encode()])
    return value


def files_key(paths: Iterable[Path]) -> str:
    """A hash that changes when any of the files is renamed, replaced or edited."""
    digest = hashlib.sha256()
    for path in paths:
        with errors_naming(path):
            stat = path.stat()
        digest.update(os.fsencode(f"{path.absolute()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\n"))
    return digest.hexdigest()


def content_key(pieces: Iterable[Tensor]) -> str:
    """A hash of the values of tensors that are too large to hold at once."""
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.numpy().tobytes())
    return digest.hexdigest()


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor over the array's own memory, even where that is read-only."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def _entry(key: str, suffix: str) -> Path:
    name = hashlib.sha256(f"{FORMAT} {key}".encode()).hexdigest()[:24]
    return data_folder() / "cache" / "images" / f"{name}{suffix}"


def _mapped(path: Path, shape: tuple[int, ...]) -> Tensor:
    try:
        return as_tensor(np.memmap(path, np.uint8, "c", shape=shape))
    except OSError:  # Linux refuses a copy-on-write map that is larger than memory
        return as_tensor(np.memmap(path, np.uint8, "r", shape=shape))


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    checksum = 0
    with atomic(path) as scratch, scratch.open("wb") as file:
        for piece in pieces:
            file.write(piece)
            checksum = zlib.crc32(piece, checksum)
        file.write(checksum.to_bytes(_CHECKSUM))


def _is_intact(path: Path, size: int) -> bool:
    checksum = 0
    with suppress(OSError), path.open("rb") as file:
        for start in range(0, size, 2**20):
            checksum = zlib.crc32(file.read(min(2**20, size - start)), checksum)
        return size > 0 and file.read(_CHECKSUM + 1) == checksum.to_bytes(_CHECKSUM)
    return False


def _make_room(path: Path, room: int) -> None:
    path.unlink(missing_ok=True)
    for other in path.parent.iterdir():
        with suppress(OSError):
            abandoned = other.name.startswith(f".{path.name}.")  # by a process that was killed
            if abandoned or (other.suffix != ".lock" and other.stat().st_atime < time.time() - UNUSED_DAYS * 86_400):
                other.unlink()
    free = shutil.disk_usage(path.parent).free
    if room > free:
        raise ValueError(
            f"the images need {decimal(room)} of disk in {path.parent}, but {decimal(free)} are free; "
            "choose a smaller size, or set DIVLIB_DATA to a larger disk"
        )
