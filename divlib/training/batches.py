"""Batches from whatever holds the images. Any epoch can start at any batch, which is what resuming needs."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from divlib.datasets import Split, as_split, fingerprint
from divlib.datasets.classes import names_of, renumbered, renumbering
from divlib.datasets.sources import as_pair, check_labels, checked_source, collate, reading_of, repeatable
from divlib.randomness import seeded, stream

SAMPLE_IMAGES = 4096  # a Dataset or DataLoader is recognised by a sample of up to this size
SAMPLE_BYTES = 2**24


class Batches:
    """Takes a Split, a pair (images, labels), or a torch Dataset or DataLoader of such pairs.

    If it names its classes, they get their numbers among the model's `names`.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        seed: int,
        device: torch.device,
        balance: bool = False,
        names: Sequence[str] | None = None,
    ) -> None:
        self.moves = renumbering(names_of(source), names)
        self.source = checked_source(source, batch_size)
        self.seed = seed
        self.device = device
        if not len(self.source):
            raise ValueError("there are no images to train on")
        self.size = min(batch_size, len(self.source))
        is_loader = isinstance(self.source, data.DataLoader)
        self.per_epoch = len(self.source) if is_loader else len(self.source) // self.size
        self.classes: int | None = None
        self.fewest = 1
        self.by_class = self._by_class() if balance else None
        self.reading = reading_of(self.source)
        if isinstance(self.source, Split):
            self.source = _on_device_if_it_fits(renumbered(self.source, self.moves), device)

    def identity(self) -> str | int:
        """Enough to notice that a checkpoint was made on other data."""
        return fingerprint(self.source.images, self.source.labels) if isinstance(self.source, Split) else self.per_epoch

    def fingerprints(self) -> dict[str, str]:
        """Fingerprints of a sample of a Dataset or DataLoader: those that come out the same when it is read again."""
        if isinstance(self.source, Split):
            return {}
        return dict(self._read_sample().items() & self._read_sample().items())

    def expect(self, classes: int, fewest: int) -> None:
        """A DataLoader's batch of fewer than `fewest` images is filled up from the batch before it."""
        self.classes = classes
        self.fewest = fewest
        if isinstance(self.source, Split):
            check_labels(self.source.labels, classes)

    def epoch(self, number: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of uint8 images and labels, on the device."""
        batches = self._from_loader if isinstance(self.source, data.DataLoader) else self._from_indices
        for batch in batches(number, start):
            if not isinstance(self.source, Split):
                batch = renumbered(batch, self.moves)
                if self.classes:
                    check_labels(batch.labels, self.classes)
            yield batch.images.to(self.device, non_blocking=True), batch.labels.to(self.device, non_blocking=True)

    def _read_sample(self) -> dict[str, str]:
        sample: list[tuple[Tensor, Tensor]] = []
        with repeatable(self.source):
            for batch in self.epoch(0):
                sample.append(batch)
                if len(sample) * len(batch[0]) >= SAMPLE_IMAGES or len(sample) * batch[0].nbytes >= SAMPLE_BYTES:
                    break
        images, labels = zip(*sample, strict=True)
        workers = getattr(self.source, "num_workers", 0)  # random transforms depend on their number
        return {
            "the data's labelling": fingerprint(*labels),
            f"the data as {workers} workers read it": fingerprint(*images),
        }

    def _by_class(self) -> list[Tensor]:
        """The indices of each class's images. A Dataset is read once for them."""
        if isinstance(self.source, data.DataLoader):
            raise ValueError(
                "balance cannot choose the images of a DataLoader or an IterableDataset: "
                "pass a Dataset with an index, or give the DataLoader a WeightedRandomSampler"
            )
        if isinstance(self.source, Split):
            labels = self.source.labels.cpu()
        else:
            with seeded(self.seed, "labels"):
                items = (as_pair(self.source[index]) for index in range(len(self.source)))
                labels = torch.tensor([int(np.asarray(label).item()) for _, label in items])
        _, counts = labels.unique(return_counts=True)
        return list(labels.argsort(stable=True).split(counts.tolist()))

    def _from_indices(self, number: int, start: int) -> Iterator[Split]:
        generator = stream(self.seed, "order", number)
        total = len(self.source)
        if self.by_class:
            order = _balanced(self.by_class, total, generator)
        else:
            order = torch.randperm(total, generator=generator)
        if isinstance(self.source, Split):
            order = order.to(self.source.labels.device)
        for position in range(start, self.per_epoch):
            index = order[position * self.size : (position + 1) * self.size]
            if isinstance(self.source, Split):
                yield self.source[index]
                continue
            with seeded(self.seed, "transforms", number, position):
                items = [self.source[i] for i in index.tolist()]
            yield collate(items, self.reading)

    def _from_loader(self, number: int, start: int) -> Iterator[Split]:
        with seeded(self.seed, "order", number):
            iterator = iter(self.source)
            previous = None
        for position in count():
            with seeded(self.seed, "transforms", number, position):
                batch = next(iterator, None)
            if batch is None:
                if position < self.per_epoch:
                    raise ValueError(f"the DataLoader ended after {position} of its {self.per_epoch} batches")
                return
            if position >= start - 1:
                split = as_split(*as_pair(batch), self.reading)
                if previous is not None and len(split) < self.fewest:
                    filler = previous[len(split) :]
                    split = Split(torch.cat([split.images, filler.images]), torch.cat([split.labels, filler.labels]))
                previous = split
                if position >= start:
                    yield split


def _balanced(by_class: list[Tensor], total: int, generator: torch.Generator) -> Tensor:
    """At least `total` indices, as many of each class. None comes again before its whole class has been used."""
    each = math.ceil(total / len(by_class))
    parts = []
    for indices in by_class:
        shuffled = indices[torch.randperm(len(indices), generator=generator)]
        parts.append(shuffled[torch.arange(each) % len(indices)])
    return torch.cat(parts)[torch.randperm(each * len(by_class), generator=generator)]


def _on_device_if_it_fits(split: Split, device: torch.device) -> Split:
    """Keep the images on the GPU if they take less than a third of its free memory."""
    if device.type == "cuda" and split.images.nbytes < torch.cuda.mem_get_info(device)[0] / 3:
        return Split(split.images.to(device), split.labels.to(device))
    return split
