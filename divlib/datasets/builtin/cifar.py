"""CIFAR-10 and CIFAR-100, and their official corrupted test sets.

The binary layout is downloaded, since it holds no pickle. torchvision reads its own layout, if only that is there.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.corruptions import CORRUPTIONS
from divlib.datasets.errors import errors_naming
from divlib.datasets.holdout import canonical_order, rank_in_class
from divlib.datasets.splits import Split, content_ranks
from divlib.text import check_name

_HOME = "https://www.cs.toronto.edu/~kriz"
_PIXELS = 3 * 32 * 32
SOURCES = {
    "cifar10": Source(f"{_HOME}/cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", "cifar-10-batches-bin"),
    "cifar100": Source(f"{_HOME}/cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8", "cifar-100-binary"),
}
CORRUPTED = {
    "cifar10": Source(
        "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499", "CIFAR-10-C"
    ),
    "cifar100": Source(
        "https://zenodo.org/record/3555552/files/CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3", "CIFAR-100-C"
    ),
}
_CLASSES = {"cifar10": 10, "cifar100": 100}
_CLASS_NAMES = {"cifar10": "batches.meta.txt", "cifar100": "fine_label_names.txt"}
_BATCHES = {
    "cifar10": {"train": [f"data_batch_{k}.bin" for k in range(1, 6)], "test": ["test_batch.bin"]},
    "cifar100": {"train": ["train.bin"], "test": ["test.bin"]},
}
REDUCED_PER_CLASS = 200
HELD_OUT_PER_CLASS = 1000


def read_cifar10(split: str, reduced: bool) -> Split:
    return _read("cifar10", split)


def read_cifar10_held_out(split: str, reduced: bool) -> Split:
    """The training images alone, of which a fifth stand in for the test set."""
    ordered = _in_canonical_order(_read("cifar10", "train"))
    held = rank_in_class(ordered.labels) < HELD_OUT_PER_CLASS
    return ordered[held if split == "test" else ~held]


def read_cifar100(split: str, reduced: bool) -> Split:
    if not reduced:
        return _read("cifar100", split)
    ordered = _in_canonical_order(_read("cifar100", split))
    return ordered[rank_in_class(ordered.labels) < REDUCED_PER_CLASS]


def cifar_classes(name: str) -> tuple[str, ...]:
    if pickled := _read_pickled(name, "test"):
        return tuple(pickled.classes)
    path = fetch(SOURCES[name]) / _CLASS_NAMES[name]
    with errors_naming(path):
        classes = tuple(path.read_text().split())
        if len(classes) != _CLASSES[name]:
            raise ValueError(f"it names {len(classes)} classes, not {_CLASSES[name]}")
    return classes


def read_corrupted(source: Source, name: str, severity: int) -> Split:
    check_name("corruption", name, CORRUPTIONS)
    if severity not in range(1, 6):
        raise ValueError(f"severity must be 1, 2, 3, 4 or 5, not {severity!r}")
    folder = fetch(source)
    with errors_naming(path := folder / "labels.npy"):
        labels = np.load(path).reshape(5, -1)
    with errors_naming(path := folder / f"{name}.npy"):
        images = np.load(path, mmap_mode="r")
        if images.shape != (labels.size, 32, 32, 3) or images.dtype != np.uint8:
            raise ValueError(f"it holds {images.dtype} {images.shape}, not uint8 {(labels.size, 32, 32, 3)}")
    block = images.reshape(5, -1, 32, 32, 3)[int(severity) - 1].transpose(0, 3, 1, 2)
    return Split(torch.from_numpy(block.copy()), torch.from_numpy(labels[int(severity) - 1].astype(np.int64)))


def _in_canonical_order(split: Split) -> Split:
    return split[canonical_order(content_ranks(split.images), split.labels)]


def _read(name: str, split: str) -> Split:
    if pickled := _read_pickled(name, split):
        return Split(torch.from_numpy(pickled.data).permute(0, 3, 1, 2).contiguous(), torch.tensor(pickled.targets))
    folder = fetch(SOURCES[name])
    records = np.concatenate([_read_records(folder / batch, _CLASSES[name]) for batch in _BATCHES[name][split]])
    images = records[:, 1:].reshape(-1, 3, 32, 32).copy()
    return Split(torch.from_numpy(images), torch.from_numpy(records[:, 0]).long())


def _read_records(path: Path, classes: int) -> np.ndarray:
    """A row for each image: its label, then its pixels."""
    width = _PIXELS + (1 if classes == 10 else 2)  # CIFAR-100 has a coarse label before the fine one
    with errors_naming(path):
        raw = np.fromfile(path, np.uint8)
        if not raw.size or raw.size % width:
            raise ValueError("it is truncated")
        records = raw.reshape(-1, width)[:, -_PIXELS - 1 :]
        if records[:, 0].max() >= classes:
            raise ValueError(f"it is damaged: it holds the label {records[:, 0].max()}")
    return records


def _read_pickled(name: str, split: str) -> Any:
    """torchvision's data set, if only its layout is there. It checks each file's MD5 before it unpickles any."""
    if SOURCES[name].path.exists():
        return None
    from torchvision import datasets

    reader = getattr(datasets, name.upper())
    source = Source(reader.url, reader.tgz_md5, reader.base_folder)
    if not (source.path.exists() or source.archive.exists()):
        return None
    folder = fetch(source)
    with errors_naming(folder):
        try:
            return reader(folder.parent, train=split == "train")
        except RuntimeError:
            raise ValueError("a file in it is missing, or is not the published one; delete the folder") from None
