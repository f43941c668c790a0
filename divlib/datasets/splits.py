"""Labelled images, and what identifies them whatever order they are stored in."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from divlib.datasets.ranges import Reading


@dataclass(frozen=True, eq=False)
class Split:
    """`images` is uint8 of shape (N, C, H, W), possibly memory-mapped; `labels` is int64 of shape (N,).

    `groups`, if any, is int64 of shape (N,), and equal for images of one patient, object or the like.
    `classes`, if any, are the labels' names, by which they are matched to a model's classes.
    `reading` says which stored value became white.
    `files` are where the images came from, if from files. Indexing leaves them out.
    """

    images: Tensor
    labels: Tensor
    groups: Tensor | None = None
    classes: tuple[str, ...] = ()
    reading: Reading = field(default_factory=dict)
    files: tuple[Path, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: slice | Tensor) -> "Split":
        groups = None if self.groups is None else self.groups[index]
        return replace(self, images=self.images[index], labels=self.labels[index], groups=groups, files=())


@dataclass(frozen=True, eq=False)
class Dataset:
    """Label `k` means `classes[k]`. `validation` is None unless the data came with such a split.

    `reading` says which stored value was white. Keep it, as JSON, to read later images in the same way.
    """

    train: Split
    test: Split
    classes: tuple[str, ...]
    validation: Split | None = None
    reading: Reading = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int, int]:
        """One image's (channels, height, width)."""
        channels, height, width = self.train.images.shape[1:]
        return channels, height, width


def content_digests(images: Tensor) -> list[bytes]:
    """The SHA-256 of each image's pixel bytes (height, width, channel)."""
    return [hashlib.sha256(np.stack(image, axis=-1).tobytes()).digest() for image in images.cpu().numpy()]


def content_ranks(*sets: Tensor) -> Tensor:
    """Each image's place among the different `content_digests`, so that identical images have one rank."""
    digests = [digest for images in sets for digest in content_digests(images)]
    places = {digest: place for place, digest in enumerate(sorted(set(digests)))}
    return torch.tensor([places[digest] for digest in digests], dtype=torch.int64)


def content_order(images: Tensor) -> Tensor:
    """The indices that sort images by the SHA-256 of their pixel bytes (height, width, channel)."""
    return content_ranks(images).argsort(stable=True)


def fingerprint(*tensors: Tensor) -> str:
    """A short hash of the tensors' shapes and values, read piece by piece."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(str(tuple(tensor.shape)).encode())
        for piece in tensor.split(256):
            digest.update(piece.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
