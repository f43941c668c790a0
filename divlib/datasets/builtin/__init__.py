"""The data sets that divlib knows by name."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from divlib.datasets.builtin import embedded, mnist, svhn, tinyimagenet
from divlib.datasets.builtin.cifar import CIFAR10, CIFAR100, Cifar
from divlib.datasets.errors import warn
from divlib.datasets.images import reshape_images
from divlib.datasets.shapes import Shape, check_shape
from divlib.datasets.splits import Split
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
    official_corruptions: Callable[[str, int], Split] | None = None  # takes a corruption and a severity


def _cifar(files: Cifar, reduced: int) -> Builtin:
    return Builtin(
        f"CIFAR-{files.classes}",
        files.read,
        (3, 32, 32),
        full=(50_000, 10_000),
        reduced=(reduced, 10_000),
        classes=files.classes,
        class_names=files.class_names,
        mirrored=True,
        official_corruptions=files.read_corrupted,
    )


BUILTIN = {
    "cifar10": _cifar(CIFAR10, reduced=50_000),
    "cifar10_held_out": Builtin(
        "CIFAR-10, held-out training images",
        CIFAR10.read_held_out,
        (3, 32, 32),
        (40_000, 10_000),
        (40_000, 10_000),
        class_names=CIFAR10.class_names,
        mirrored=True,
    ),
    "cifar100": _cifar(CIFAR100, reduced=20_000),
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


def read_builtin(name: str, split: str, subset: str, shape: Shape) -> Split:
    found = BUILTIN[name].read(split, subset == "reduced")
    train_size, test_size = BUILTIN[name].full
    expected = test_size if split == "test" else train_size
    if subset == "full" and len(found) != expected:
        warn(f"{name} in {data_folder()} holds {len(found):,} {split} images, but the published set has {expected:,}")
    return Split(reshape_images(found.images, shape), found.labels)


def load_unlabelled(name: str, shape: Shape, *, subset: str = "full", split: str = "test") -> Tensor:
    """One split's images as uint8, resized and turned grey or colour to match `shape` (C, H, W).

    `name` is a built-in set, or "photos" for 500 patches of scikit-learn's sample photographs.
    """
    check_name("data set", name, (*BUILTIN, "photos"))
    check_name("subset", subset, SUBSETS)
    check_name("split", split, ("train", "test"))
    shape = check_shape(shape)
    if name == "photos":
        return reshape_images(embedded.photo_patches(split), shape)
    return read_builtin(name, split, subset, shape).images


def load_official_corruption(dataset: str, name: str, severity: int) -> Split:
    """One corruption at one severity from Hendrycks and Dietterich's CIFAR-10-C or CIFAR-100-C, with its labels."""
    readers = {key: one.official_corruptions for key, one in BUILTIN.items() if one.official_corruptions}
    check_name("data set with official corruptions", dataset, readers)
    return readers[dataset](name, severity)
