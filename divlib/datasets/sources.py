"""Whatever holds labelled images: a Split, a pair of arrays, or a torch Dataset or DataLoader."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import data

from divlib.datasets.arrays import as_array, as_split, channels_first
from divlib.datasets.classes import names_of, renumbered, renumbering
from divlib.datasets.decoding.pillow import from_picture
from divlib.datasets.images import over_white
from divlib.datasets.ranges import WHITES, Peaks, Reading, peaks_of, settle
from divlib.datasets.splits import Dataset, Split
from divlib.randomness import seeded


def as_one_split(source: Any, classes: Sequence[str] | None = None) -> Split:
    """All of a source's images as one Split. If it names its classes, they get their numbers among `classes`."""
    moves = renumbering(names_of(source), classes)
    return renumbered(_gathered(checked_source(source, 256)), moves)


def _gathered(source: Any) -> Split:
    if isinstance(source, Split):
        return source
    reading = reading_of(source)
    parts = [as_split(*as_pair(batch), reading) for batch in _loader(source)]
    images = torch.cat([part.images for part in parts])
    return Split(images, torch.cat([part.labels for part in parts]), reading=reading)


def reading_of(source: Any) -> Reading:
    """Settle the range of a `checked_source`, to give to `collate` or `as_split` with each of its batches.

    That takes up to one pass over a source that does not hold bytes, and leaves random generators as they were.
    """
    if isinstance(source, Split):
        return source.reading
    loader = _loader(source)
    with repeatable(loader), seeded("range"):
        return settle(_peaks(loader))


@contextmanager
def repeatable(source: Any) -> Iterator[None]:
    """Seed the generators, other than torch's global one, that a source may draw from; then put them back."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        batches = getattr(source, "batch_sampler", None)
        for owner in (source, getattr(source, "sampler", None), batches, getattr(batches, "sampler", None)):
            generator = getattr(owner, "generator", None)
            if isinstance(generator, torch.Generator):
                stack.callback(generator.set_state, generator.get_state())
                generator.manual_seed(0)
        yield


def _peaks(loader: data.DataLoader) -> Iterator[Peaks]:
    """Until no later batch can widen the range."""
    for batch in loader:
        images, _ = as_pair(batch)
        peaks = peaks_of(channels_first(as_array(images, "images")))
        yield peaks
        if all(high >= 2 * WHITES[kind][-2] for kind, high in peaks.items()):
            return


def _loader(source: Any) -> data.DataLoader:
    if isinstance(source, data.DataLoader):
        return source
    return data.DataLoader(source, 256, collate_fn=stack_items, generator=torch.Generator())


def check_labels(labels: Tensor, classes: int) -> None:
    if labels.max() >= classes:
        raise ValueError(f"the labels go up to {labels.max()}, but the model has only {classes} outputs")


def checked_source(source: Any, batch_size: int) -> Any:
    """The source as a Split, a DataLoader, or a Dataset that can be indexed."""
    if isinstance(source, Dataset):
        raise ValueError("pass one split of the data set: data.train or data.test")
    if isinstance(source, Split):
        return as_split(source.images, source.labels, source.reading)
    if isinstance(source, tuple | list) and len(source) == 2:
        return as_split(*source)
    if not isinstance(source, data.Dataset | data.DataLoader):
        raise ValueError(f"expected (images, labels), a Dataset or a DataLoader, not a {type(source).__name__}")
    try:
        len(source)  # type: ignore[arg-type]
    except TypeError:
        raise ValueError("the data must have a length, which the learning-rate schedule needs") from None
    if isinstance(source, data.IterableDataset):
        return data.DataLoader(source, batch_size, collate_fn=stack_items)
    return source


def as_pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Split):
        return item.images, item.labels
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise ValueError(f"each item of the data must be a pair (image, label), not a {type(item).__name__}")
    return item[0], item[1]


def stack_items(items: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    images, labels = zip(*map(as_pair, items), strict=True)
    arrays = [_as_shown(image) if isinstance(image, Image.Image) else np.asarray(image) for image in images]
    shapes = sorted({array.shape for array in arrays})
    if len(shapes) > 1:
        raise ValueError(
            f"the Dataset's images differ in shape ({shapes[0]}, {shapes[1]}): resize them in its transform"
        )
    return np.stack(arrays), np.array([np.asarray(label) for label in labels])


def _as_shown(picture: Image.Image) -> np.ndarray:
    values, alpha, *_ = from_picture(picture.convert("RGB") if picture.mode == "1" else picture)
    return values if alpha is None or values.dtype != np.uint8 else over_white(values, alpha)


def collate(items: list[Any], reading: Reading | None = None) -> Split:
    return as_split(*stack_items(items), reading)
