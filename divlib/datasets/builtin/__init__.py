"""The data sets that divlib knows by name."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from divlib.datasets.builtin import cifar, embedded, mnist, svhn, tinyimagenet
from divlib.datasets.builtin.downloads import Source
from divlib.datasets.images import reshape_images
from divlib.datasets.shapes import Shape, check_shape
from divlib.datasets.splits import Dataset, Split
from divlib.files import data_folder
from divlib.text import check_name

SUBSETS = ("full", "reduced")


@dataclass(frozen=True)
class Builtin:
    label: str
    read: Callable[[str, bool], Split]  # takes the split's name, and whether to reduce it
    shape: Shape
    full: tuple[int, int]  # how many images to train on and to test on
    reduced: tuple[int, int]
    classes: int = 10
    class_names: Callable[[], tuple[str, ...]] = lambda: tuple("0123456789")
    mirrored: bool = False  # whether a mirror image keeps its label
    official_corruptions: Source | None = None


def _cifar(classes: int, read: Callable[[str, bool], Split], reduced: int) -> Builtin:
    return Builtin(
        f"CIFAR-{classes}",
        read,
        (3, 32, 32),
        full=(50_000, 10_000),
        reduced=(reduced, 10_000),
        classes=classes,
        class_names=partial(cifar.cifar_classes, f"cifar{classes}"),
        mirrored=True,
        official_corruptions=cifar.CORRUPTED[f"cifar{classes}"],
    )


BUILTIN = {
    "cifar10": _cifar(10, cifar.read_cifar10, reduced=50_000),
    "cifar10_held_out": Builtin(
        "CIFAR-10, held-out training images",
        cifar.read_cifar10_held_out,
        (3, 32, 32),
        (40_000, 10_000),
        (40_000, 10_000),
        class_names=partial(cifar.cifar_classes, "cifar10"),
        mirrored=True,
    ),
    "cifar100": _cifar(100, cifar.read_cifar100, reduced=20_000),
    "svhn": Builtin("SVHN", svhn.read_svhn, (3, 32, 32), (73_257, 26_032), (15_999, 4_001)),
    "mnist": Builtin("MNIST", mnist.read_mnist, (1, 28, 28), (60_000, 10_000), (60_000, 10_000)),
    "tinyimagenet": Builtin(
        "Tiny ImageNet",
        tinyimagenet.read_tinyimagenet,
        tinyimagenet.SHAPE,
        (100_000, 10_000),
        (2_000, 4_000),
        classes=200,
        class_names=tinyimagenet.tinyimagenet_classes,
        mirrored=True,
    ),
    "digits": Builtin("digits", embedded.read_digits, (1, 8, 8), (1_297, 500), (1_297, 500)),
}
DATASETS = tuple(BUILTIN)


def load_builtin(name: str, subset: str) -> Dataset:
    test = _read(name, "test", subset)  # the smaller one first, so that a missing file is reported sooner
    return Dataset(_read(name, "train", subset), test, BUILTIN[name].class_names())


def load_unlabelled(name: str, shape: Shape, *, subset: str = "full", split: str = "test") -> Tensor:
    """One split's images as uint8, resized and turned grey or colour to match `shape` (C, H, W).

    `name` is a built-in set, or "photos" for 500 patches of scikit-learn's sample photographs.
    """
    check_name("data set", name, (*BUILTIN, "photos"))
    check_name("subset", subset, SUBSETS)
    check_name("split", split, ("train", "test"))
    shape = check_shape(shape)
    images = embedded.photo_patches(split) if name == "photos" else _read(name, split, subset).images
    return reshape_images(images, shape)


def load_official_corruption(dataset: str, name: str, severity: int) -> Split:
    """One corruption at one severity from Hendrycks and Dietterich's CIFAR-10-C or CIFAR-100-C, with its labels."""
    sources = {key: one.official_corruptions for key, one in BUILTIN.items() if one.official_corruptions}
    check_name("data set with official corruptions", dataset, sources)
    return cifar.read_corrupted(sources[dataset], name, severity)


def _read(name: str, split: str, subset: str) -> Split:
    found = BUILTIN[name].read(split, subset == "reduced")
    train_size, test_size = BUILTIN[name].full
    expected = test_size if split == "test" else train_size
    if subset == "full" and len(found) != expected:
        warnings.warn(
            f"{name} in {data_folder()} holds {len(found):,} {split} images, but the published set has {expected:,}",
            stacklevel=2,
        )
    return found
