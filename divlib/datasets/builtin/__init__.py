"""The data sets that divlib knows by name."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from divlib._files import data_folder
from divlib._names import check_name
from divlib.datasets.builtin.cifar import cifar_classes, read_cifar10, read_cifar100
from divlib.datasets.builtin.embedded import photo_patches, read_digits
from divlib.datasets.builtin.mnist import read_mnist
from divlib.datasets.builtin.svhn import read_svhn
from divlib.datasets.builtin.tinyimagenet import read_tinyimagenet, tinyimagenet_classes
from divlib.datasets.images import reshape_images
from divlib.datasets.shapes import Shape, check_shape
from divlib.datasets.splits import Dataset, Split


@dataclass(frozen=True)
class _Published:
    read: Callable[[str, bool], Split]  # takes the split's name, and whether to reduce it
    train_images: int
    test_images: int
    classes: Callable[[], tuple[str, ...]] = lambda: tuple("0123456789")


_SETS = {
    "cifar10": _Published(read_cifar10, 50_000, 10_000, lambda: cifar_classes("cifar10")),
    "cifar100": _Published(read_cifar100, 50_000, 10_000, lambda: cifar_classes("cifar100")),
    "svhn": _Published(read_svhn, 73_257, 26_032),
    "mnist": _Published(read_mnist, 60_000, 10_000),
    "tinyimagenet": _Published(read_tinyimagenet, 100_000, 10_000, tinyimagenet_classes),
    "digits": _Published(read_digits, 1_297, 500),
}
DATASETS = tuple(_SETS)
SUBSETS = ("full", "reduced")


def load_builtin(name: str, subset: str) -> Dataset:
    test = _read(name, "test", subset)  # the smaller one first, so that a missing file is reported sooner
    return Dataset(_read(name, "train", subset), test, _SETS[name].classes())


def load_unlabelled(name: str, shape: Shape, *, subset: str = "full", split: str = "test") -> Tensor:
    """One split's images as uint8, resized and turned grey or colour to match `shape` (C, H, W).

    `name` is a built-in set, or "photos" for 500 patches of scikit-learn's sample photographs.
    """
    check_name("data set", name, (*DATASETS, "photos"))
    check_name("subset", subset, SUBSETS)
    check_name("split", split, ("train", "test"))
    shape = check_shape(shape)
    return reshape_images(photo_patches(split) if name == "photos" else _read(name, split, subset).images, shape)


def _read(name: str, split: str, subset: str) -> Split:
    published = _SETS[name]
    found = published.read(split, subset == "reduced")
    expected = published.train_images if split == "train" else published.test_images
    if subset == "full" and len(found) != expected:
        warnings.warn(
            f"{name} in {data_folder()} holds {len(found):,} {split} images, but the published set has {expected:,}",
            stacklevel=2,
        )
    return found
