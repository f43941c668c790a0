"""CIFAR-10 and CIFAR-100, and their official corrupted test sets.

The binary layout is downloaded, since it holds no pickle. torchvision reads its own layout, if only that is there.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.corruptions.apply import check_corruption
from divlib.datasets.errors import errors_naming
from divlib.datasets.holdout import canonical_order, rank_in_class
from divlib.datasets.splits import Split, content_ranks

REDUCED_PER_CLASS = 200
HELD_OUT_PER_CLASS = 1000
_HOME = "https://www.cs.toronto.edu/~kriz"
_PIXELS = 3 * 32 * 32


@dataclass(frozen=True)
class Cifar:
    classes: int
    source: Source
    batches: dict[str, list[str]]  # the files of each split
    names_file: str
    corrupted: Source

    def read(self, split: str, reduced: bool) -> Split:
        if reduced and self.classes == 100:
            ordered = self._in_canonical_order(split)
            return ordered[rank_in_class(ordered.labels) < REDUCED_PER_CLASS]
        if pickled := self._pickled(split):
            images = torch.from_numpy(pickled.data).permute(0, 3, 1, 2).contiguous()
            return Split(images, torch.tensor(pickled.targets))
        records = np.concatenate([self._records(fetch(self.source) / batch) for batch in self.batches[split]])
        pixels = records[:, 1:].reshape(-1, 3, 32, 32).copy()
        return Split(torch.from_numpy(pixels), torch.from_numpy(records[:, 0]).long())

    def read_held_out(self, split: str, reduced: bool) -> Split:
        """The training images alone, of which a fifth stand in for the test set."""
        ordered = self._in_canonical_order("train")
        held = rank_in_class(ordered.labels) < HELD_OUT_PER_CLASS
        return ordered[held if split == "test" else ~held]

    def read_corrupted(self, name: str, severity: int) -> Split:
        check_corruption(name, severity)
        folder = fetch(self.corrupted)
        path = folder / "labels.npy"
        with errors_naming(path):
            labels = np.load(path).reshape(5, -1)[severity - 1]
        path = folder / f"{name}.npy"
        with errors_naming(path):
            images = np.load(path, mmap_mode="r").reshape(5, len(labels), 32, 32, 3)[severity - 1]
        return Split(torch.from_numpy(images.transpose(0, 3, 1, 2).copy()), torch.from_numpy(labels.astype(np.int64)))

    def class_names(self) -> tuple[str, ...]:
        if pickled := self._pickled("test"):
            return tuple(pickled.classes)
        path = self.source.path / self.names_file
        with errors_naming(path):
            names = tuple(path.read_text().split())
            if len(names) != self.classes:
                raise ValueError(f"it names {len(names)} classes, not {self.classes}")
        return names

    def _in_canonical_order(self, split: str) -> Split:
        stored = self.read(split, reduced=False)
        return stored[canonical_order(content_ranks(stored.images), stored.labels)]

    def _records(self, path: Path) -> np.ndarray:
        """A row for each image: its label, then its pixels."""
        width = _PIXELS + (1 if self.classes == 10 else 2)  # CIFAR-100 has a coarse label before the fine one
        with errors_naming(path):
            raw = np.fromfile(path, np.uint8)
            if not raw.size or raw.size % width:
                raise ValueError("it is truncated")
        return raw.reshape(-1, width)[:, -_PIXELS - 1 :]

    def _pickled(self, split: str) -> Any:
        """torchvision's data set, if only its layout is there. It checks each file's MD5 before it unpickles any."""
        if self.source.path.exists():
            return None
        from torchvision import datasets

        reader = getattr(datasets, f"CIFAR{self.classes}")
        source = Source(reader.url, reader.tgz_md5, reader.base_folder)
        if not (source.path.exists() or source.archive.exists()):
            return None
        folder = fetch(source)
        with errors_naming(folder):
            try:
                return reader(folder.parent, train=split == "train")
            except RuntimeError:
                raise ValueError("a file in it is missing, or is not the published one; delete the folder") from None


CIFAR10 = Cifar(
    10,
    Source(f"{_HOME}/cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530", "cifar-10-batches-bin"),
    {"train": [f"data_batch_{k}.bin" for k in range(1, 6)], "test": ["test_batch.bin"]},
    "batches.meta.txt",
    Source("https://zenodo.org/record/2535967/files/CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499", "CIFAR-10-C"),
)
CIFAR100 = Cifar(
    100,
    Source(f"{_HOME}/cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8", "cifar-100-binary"),
    {"train": ["train.bin"], "test": ["test.bin"]},
    "fine_label_names.txt",
    Source(
        "https://zenodo.org/record/3555552/files/CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3", "CIFAR-100-C"
    ),
)
