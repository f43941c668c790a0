"""Whatever holds labelled images: a Split, a pair of arrays, or a torch Dataset or DataLoader."""

from collections.abc import Sized
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils import data

from divlib.datasets.arrays import as_split
from divlib.datasets.splits import Dataset, Split


def whole(source: Any) -> Split:
    """All of a source's images as one Split."""
    source = accepted(source, 256)
    if isinstance(source, Split):
        return source
    if not isinstance(source, data.DataLoader):
        source = data.DataLoader(source, 256, collate_fn=collate, generator=torch.Generator())
    parts = [batch if isinstance(batch, Split) else as_split(*as_pair(batch)) for batch in source]
    return Split(torch.cat([part.images for part in parts]), torch.cat([part.labels for part in parts]))


def check_labels(labels: Tensor, classes: int) -> None:
    if labels.max() >= classes:
        raise ValueError(f"the labels go up to {labels.max()}, but the model has only {classes} outputs")


def accepted(source: Any, batch_size: int) -> Any:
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


def as_pair(item: Any) -> tuple[Any, Any]:
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise ValueError(f"each item of the data must be a pair (image, label), not a {type(item).__name__}")
    return item[0], item[1]


def _arrays(items: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    images, labels = zip(*map(as_pair, items), strict=True)
    plain = ("L", "RGB")
    arrays = [np.asarray(x.convert("RGB") if isinstance(x, Image.Image) and x.mode not in plain else x) for x in images]
    if len(shapes := sorted({array.shape for array in arrays})) > 1:
        raise ValueError(
            f"the Dataset's images differ in shape ({shapes[0]}, {shapes[1]}): resize them in its transform"
        )
    return np.stack(arrays), np.array([np.asarray(label) for label in labels])


def collate(items: list[Any]) -> Split:
    return as_split(*_arrays(items))
