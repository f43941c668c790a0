"""The unfamiliar images that `evaluate` is given, in whatever form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import data

from divlib.datasets import Reading, Split, as_images
from divlib.datasets.arrays import as_array
from divlib.datasets.sources import collate


def ood_sets(ood: Any, test: Split) -> dict[str, Tensor]:
    """Each set by name, read with the pixel range of the test images."""
    if ood is None:
        return {}
    sets = {}
    for name, source in (ood if isinstance(ood, Mapping) else {"ood": ood}).items():
        try:
            images = _unlabelled(source, test.reading)
        except ValueError as error:
            raise ValueError(f"cannot read the OOD set {name!r}: {error}") from error
        if images.shape[1:] != test.images.shape[1:]:
            wanted = tuple(test.images.shape[1:])
            raise ValueError(f"the OOD set {name!r} has shape {tuple(images.shape)}, but its images must be {wanted}")
        sets[name] = images
    return sets


def _unlabelled(source: Any, reading: Reading) -> Tensor:
    if isinstance(source, data.DataLoader):
        return as_images(np.concatenate([as_array(_first(batch), "images") for batch in source]), reading)
    if isinstance(source, data.Dataset):
        items = source if isinstance(source, data.IterableDataset) else (source[i] for i in range(len(source)))  # type: ignore[arg-type]
        return collate([(_first(item), 0) for item in items], reading).images
    is_pair = isinstance(source, tuple | list) and len(source) == 2 and np.ndim(source[1]) == 1
    return as_images(source[0] if is_pair else getattr(source, "images", source), reading)


def _first(item: Any) -> Any:
    return item[0] if isinstance(item, tuple | list) else item
