"""Labelled images, and what identifies them whatever order they are stored in."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Split:
    """`images` is uint8 of shape (N, C, H, W), possibly memory-mapped; `labels` is int64 of shape (N,)."""

    images: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | Tensor) -> "Split":
        return Split(self.images[index], self.labels[index])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Label `k` means `classes[k]`. `validation` is None unless the data came with such a split."""

    train: Split
    test: Split
    classes: tuple[str, ...]
    validation: Split | None = None
    test_files: tuple[Path, ...] = ()  # where each test image came from, if from a file

    @property
    def shape(self) -> tuple[int, int, int]:
        """One image's (channels, height, width)."""
        channels, height, width = self.train.images.shape[1:]
        return channels, height, width


def content_digests(images: Tensor) -> list[bytes]:
    """The SHA-256 of each image's pixel bytes (height, width, channel)."""
    return [hashlib.sha256(np.stack(image, axis=-1).tobytes()).digest() for image in images.cpu().numpy()]


def content_order(images: Tensor) -> Tensor:
    """The indices that sort images by the SHA-256 of their pixel bytes (height, width, channel)."""
    digests = content_digests(images)
    return torch.tensor(sorted(range(len(digests)), key=digests.__getitem__), dtype=torch.int64)


def fingerprint(*tensors: Tensor) -> str:
    """A short hash of the tensors' shapes and values, read piece by piece."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(str(tuple(tensor.shape)).encode())
        for piece in tensor.split(256):
            digest.update(piece.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
