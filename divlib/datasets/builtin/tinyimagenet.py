"""Tiny ImageNet. Its test images have no labels, so its validation set serves as the test split."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from divlib.datasets.builtin.downloads import Source, fetch
from divlib.datasets.cache import files_key, stack_images
from divlib.datasets.errors import errors_naming
from divlib.datasets.images import fit_picture
from divlib.datasets.splits import Split

SOURCE = Source(
    "http://cs231n.stanford.edu/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de", "tiny-imagenet-200"
)
REDUCED_PER_CLASS = 10
REDUCED_TEST_IMAGES = 4000
SHAPE = (3, 64, 64)


def read_tinyimagenet(split: str, reduced: bool) -> Split:
    labelled = _train_files(reduced) if split == "train" else _validation_files(reduced)
    images = stack_images(map(_read_jpeg, labelled), (len(labelled), *SHAPE), lambda: files_key(labelled), keep=True)
    return Split(images, torch.tensor(list(labelled.values()), dtype=torch.int64))


def tinyimagenet_classes() -> tuple[str, ...]:
    """The WordNet ids, sorted as torchvision's ImageFolder sorts them."""
    path = fetch(SOURCE) / "wnids.txt"
    with errors_naming(path):
        return tuple(sorted(path.read_text().split()))


def _read_jpeg(path: Path) -> torch.Tensor:
    """With Pillow, so that no built-in set needs libvips."""
    with errors_naming(path), Image.open(path) as image:
        return fit_picture(np.asarray(image.convert("RGB")), SHAPE)


def _train_files(reduced: bool) -> dict[Path, int]:
    labelled: dict[Path, int] = {}
    for label, wnid in enumerate(tinyimagenet_classes()):
        folder = SOURCE.path / "train" / wnid / "images"
        with errors_naming(folder):
            numbers = range(REDUCED_PER_CLASS) if reduced else sorted(map(_number, folder.glob(f"{wnid}_*.JPEG")))
        labelled |= {folder / f"{wnid}_{number}.JPEG": label for number in numbers}
    return labelled


def _validation_files(reduced: bool) -> dict[Path, int]:
    labels = {wnid: label for label, wnid in enumerate(tinyimagenet_classes())}
    folder = SOURCE.path / "val"
    path = folder / "val_annotations.txt"
    with errors_naming(path):
        rows = map(str.split, path.read_text().splitlines())
        by_number = {_number(Path(name)): labels[wnid] for name, wnid, *_ in rows}
        numbers = range(REDUCED_TEST_IMAGES) if reduced else sorted(by_number)
        return {folder / "images" / f"val_{number}.JPEG": by_number[number] for number in numbers}


def _number(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])
