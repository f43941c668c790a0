"""Batches from whatever holds the images. Any epoch can start at any batch, which is what resuming needs."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils import data

from divlib._random import seeded, stream
from divlib.datasets import Split, as_split, fingerprint
from divlib.datasets.sources import accepted, as_pair, check_labels, collate


class Batches:
    """Takes a Split, a pair (images, labels), or a torch Dataset or DataLoader of such pairs."""

    def __init__(self, source: Any, batch_size: int, seed: int, device: torch.device) -> None:
        self.source, self.seed, self.device = accepted(source, batch_size), seed, device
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
            yield collate(items)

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
                yield as_split(*as_pair(batch))


def _resident(split: Split, device: torch.device) -> Split:
    """Keep the images on the GPU if they take less than a third of its free memory."""
    if device.type == "cuda" and split.images.nbytes < torch.cuda.mem_get_info(device)[0] / 3:
        return Split(split.images.to(device), split.labels.to(device))
    return split
