"""CIFAR-10 and CIFAR-100, in their binary or pickled layout, and their official corrupted test sets."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from divlib.datasets.builtin.downloads import Source, fetch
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
PICKLED = {
    "cifar10": Source(f"{_HOME}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a", "cifar-10-batches-py"),
    "cifar100": Source(f"{_HOME}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", "cifar-100-python"),
}
CORRUPTED = {
    "cifar10": Source(
        "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499", "CIFAR-10-C"
    ),
    "cifar100": Source(
        "https://zenodo.org/record/3555552/files/CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3", "CIFAR-100-C"
    ),
}
REDUCED_PER_CLASS = 200
HELD_OUT_PER_CLASS = 1000


def read_cifar10(split: str, reduced: bool) -> Split:
    stems = [f"data_batch_{k}" for k in range(1, 6)] if split == "train" else ["test_batch"]
    batches = [_read_batch("cifar10", stem, classes=10) for stem in stems]
    return Split(torch.cat([batch.images for batch in batches]), torch.cat([batch.labels for batch in batches]))


def read_cifar10_held_out(split: str, reduced: bool) -> Split:
    """The training images alone, of which a fifth stand in for the test set."""
    whole = read_cifar10("train", reduced)
    order = canonical_order(content_ranks(whole.images), whole.labels)
    held = rank_in_class(whole.labels[order]) < HELD_OUT_PER_CLASS
    return whole[order[held if split == "test" else ~held]]


def read_cifar100(split: str, reduced: bool) -> Split:
    whole = _read_batch("cifar100", split, classes=100)
    if not reduced:
        return whole
    order = canonical_order(content_ranks(whole.images), whole.labels)
    return whole[order[rank_in_class(whole.labels[order]) < REDUCED_PER_CLASS]]


def cifar_classes(name: str) -> tuple[str, ...]:
    folder, pickled = _locate(name)
    text, meta, key, count = {
        "cifar10": ("batches.meta.txt", "batches.meta", "label_names", 10),
        "cifar100": ("fine_label_names.txt", "meta", "fine_label_names", 100),
    }[name]
    with errors_naming(path := folder / (meta if pickled else text)):
        classes = tuple(_unpickle(path)[key] if pickled else path.read_text().split())
        if len(classes) != count:
            raise ValueError(f"it names {len(classes)} classes, not {count}")
    return classes


def read_corrupted(source: Source, name: str, severity: int) -> Split:
    from divlib.datasets.corruptions import CORRUPTIONS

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


def _locate(name: str) -> tuple[Path, bool]:
    """The set's folder, and whether it is pickled: that layout is read if it is there, but never downloaded."""
    binary, pickled = SOURCES[name], PICKLED[name]
    if not binary.path.exists() and (pickled.path.exists() or pickled.archive.exists()):
        return fetch(pickled), True
    return fetch(binary), False


def _read_batch(name: str, stem: str, classes: int) -> Split:
    folder, pickled = _locate(name)
    with errors_naming(path := folder / (stem if pickled else f"{stem}.bin")):
        if pickled:
            batch = _unpickle(path)
            pixels, labels = batch["data"], np.array(batch["labels" if classes == 10 else "fine_labels"])
        else:
            width = _PIXELS + (1 if classes == 10 else 2)  # CIFAR-100 has a coarse label before the fine one
            raw = np.fromfile(path, np.uint8)
            if not raw.size or raw.size % width:
                raise ValueError("it is truncated")
            records = raw.reshape(-1, width)
            pixels, labels = records[:, -_PIXELS:], records[:, -_PIXELS - 1]
        if labels.max() >= classes:
            raise ValueError(f"it is damaged: it holds the label {labels.max()}")
        images = pixels.reshape(len(labels), 3, 32, 32).copy()
    return Split(torch.from_numpy(images), torch.from_numpy(labels.astype(np.int64)))


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        from_numpy = module.partition(".")[0] == "numpy" and name in {"_reconstruct", "_frombuffer", "ndarray", "dtype"}
        if not from_numpy and (module, name) != ("_codecs", "encode"):
            raise ValueError(f"it holds a {module}.{name}, which no CIFAR file does")
        return super().find_class(module, name)


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _ArrayUnpickler(file, encoding="latin1").load()
