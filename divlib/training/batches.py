"""Batches from whatever holds the images. Any epoch can start at any batch, which is what resuming needs."""

from collections.abc import Iterator, Sized
from itertools import count
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import data

from divlib._random import seeded, stream
from divlib.datasets import Dataset, Split, as_split, fingerprint


class Batches:
    """Takes a Split, a pair (images, labels), or a torch Dataset or DataLoader of such pairs."""

    def __init__(self, source: Any, batch_size: int, seed: int, device: torch.device) -> None:
        self.source, self.seed, self.device = _accepted(source, batch_size), seed, device
        if not len(self.source):
            raise ValueError("there are no images to train on")
        self.size = min(batch_size, len(self.source))
        self.per_epoch = len(self.source) // (1 if isinstance(self.source, data.DataLoader) else self.size)
        self.classes: int | None = None
        if isinstance(self.source, Split):
            self.source = _resident(self.source, device)

    def identity(self) -> str | int:
        """Enough to notice that a checkpoint was made on other data."""
        return fingerprint(self.source.images, self.source.labels) if isinstance(self.source, Split) else self.per_epoch

    def expect(self, classes: int) -> None:
        self.classes = classes
        if isinstance(self.source, Split):
            check_labels(self.source.labels, classes)

    def epoch(self, number: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of uint8 images and labels, on the device."""
        batches = self._loaded if isinstance(self.source, data.DataLoader) else self._drawn
        for batch in batches(number, start):
            if self.classes and not isinstance(self.source, Split):
                check_labels(batch.labels, self.classes)
            yield batch.images.to(self.device, non_blocking=True), batch.labels.to(self.device, non_blocking=True)

    def _drawn(self, number: int, start: int) -> Iterator[Split]:
        order = torch.randperm(len(self.source), generator=stream(self.seed, "order", number))
        if isinstance(self.source, Split):
            order = order.to(self.source.labels.device)
        for position in range(start, self.per_epoch):
            index = order[position * self.size : (position + 1) * self.size]
            if isinstance(self.source, Split):
                yield self.source[index]
                continue
            with seeded(self.seed, "transforms", number, position):
                items = [self.source[i] for i in index.tolist()]
            yield _collate(items)

    def _loaded(self, number: int, start: int) -> Iterator[Split]:
        with seeded(self.seed, "order", number):
            iterator = iter(self.source)
        for position in count():
            with seeded(self.seed, "transforms", number, position):
                batch = next(iterator, None)
            if batch is None:
                if position < self.per_epoch:
                    raise ValueError(f"the DataLoader ended after {position} of its {self.per_epoch} batches")
                return
            if position >= start:
                yield as_split(*_pair(batch))


def collect(source: Any) -> Split:
    """All of a source's images as one Split."""
    source = _accepted(source, 256)
    if isinstance(source, Split):
        return source
    if not isinstance(source, data.DataLoader):
        source = data.DataLoader(source, 256, collate_fn=_collate, generator=torch.Generator())
    parts = [batch if isinstance(batch, Split) else as_split(*_pair(batch)) for batch in source]
    return Split(torch.cat([part.images for part in parts]), torch.cat([part.labels for part in parts]))


def check_labels(labels: Tensor, classes: int) -> None:
    if labels.max() >= classes:
        raise ValueError(f"the labels go up to {labels.max()}, but the model has only {classes} outputs")


def _accepted(source: Any, batch_size: int) -> Any:
    if isinstance(source, Dataset):
        raise ValueError("pass one split of the data set: data.train or data.test")
    if isinstance(source, Split):
        source = (source.images, source.labels)
    if isinstance(source, tuple | list) and len(source) == 2:
        return as_split(*source)
    if not isinstance(source, data.Dataset | data.DataLoader):
        raise ValueError(f"expected (images, labels), a Dataset or a DataLoader, not a {type(source).__name__}")
    try:
        len(source if isinstance(source, Sized) else None)  # type: ignore[arg-type]
    except TypeError:
        raise ValueError("the data must have a length, which the learning-rate schedule needs") from None
    return (
        data.DataLoader(source, batch_size, collate_fn=_arrays) if isinstance(source, data.IterableDataset) else source
    )


def _resident(split: Split, device: torch.device) -> Split:
    """Keep the images on the GPU if they take less than a third of its free memory."""
    if device.type == "cuda" and split.images.nbytes < torch.cuda.mem_get_info(device)[0] / 3:
        return Split(split.images.to(device), split.labels.to(device))
    return split


def _pair(item: Any) -> tuple[Any, Any]:
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise ValueError(f"each item of the data must be a pair (image, label), not a {type(item).__name__}")
    return item[0], item[1]


def _arrays(items: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    images, labels = zip(*map(_pair, items), strict=True)
    plain = ("L", "RGB")
    arrays = [np.asarray(x.convert("RGB") if isinstance(x, Image.Image) and x.mode not in plain else x) for x in images]
    if len(shapes := sorted({array.shape for array in arrays})) > 1:
        raise ValueError(
            f"the Dataset's images differ in shape ({shapes[0]}, {shapes[1]}): resize them in its transform"
        )
    return np.stack(arrays), np.array([np.asarray(label) for label in labels])


def _collate(items: list[Any]) -> Split:
    return as_split(*_arrays(items))
