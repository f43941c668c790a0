"""The user's own data as a Dataset that depends on the images and labels alone, not on names or order."""

import sys
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from divlib.datasets.cache import collect, files_key, remembered
from divlib.datasets.files.folders import LabelledFile, list_folder
from divlib.datasets.files.manifest import list_table
from divlib.datasets.files.naming import find_classes
from divlib.datasets.files.npz import read_npz
from divlib.datasets.holdout import canonical_order, leading_share, take
from divlib.datasets.images import has_colour, read_header, read_image, reshape_images
from divlib.datasets.shapes import usual_size
from divlib.datasets.splits import Dataset, Split, fingerprint

TEST_SHARE = 0.2
_COPIES = 3  # on disk: as decoded, in content order, and once more when a validation split is held out


def load_path(path: Path, size: tuple[int, int] | None, channels: int | None, max_side: int) -> Dataset:
    if path.is_dir():
        return _from_files(path, list_folder(path), size, channels, max_side)
    if path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return _from_files(path, list_table(path), size, channels, max_side)
    if path.suffix.lower() == ".npz":
        return _from_npz(path, size, channels, max_side)
    raise ValueError(f"{path} is not a folder of class folders, a .csv of paths and labels, or an .npz")


def _from_files(
    source: Path, files: list[LabelledFile], size: tuple[int, int] | None, channels: int | None, max_side: int
) -> Dataset:
    paths, labels, splits = zip(*files, strict=True)
    classes = find_classes(source, labels, splits)
    key = files_key(paths)
    own = remembered(f"{key} {max_side}", lambda: _own_shape(paths, max_side))
    height, width = size or own[1:]
    shape = (channels or own[0], height, width)
    decoded = (read_image(path, shape) for path in _shown(paths, "Decoding"))
    images = collect(decoded, (len(paths), *shape), lambda: key, keep=True, copies=_COPIES)
    return _arrange(images, labels, splits, classes, key, paths)


def _own_shape(paths: Sequence[Path], max_side: int) -> list[int]:
    """Reading every header also finds most unreadable files before the slow decoding starts."""
    sizes, in_colour_mode = zip(*map(read_header, _shown(paths, "Checking")), strict=True)
    return [3 if any(map(has_colour, compress(paths, in_colour_mode))) else 1, *usual_size(sizes, max_side)]


def _from_npz(path: Path, size: tuple[int, int] | None, channels: int | None, max_side: int) -> Dataset:
    key, parts = files_key([path]), read_npz(path)
    labels = [label for _, names in parts.values() for label in names]
    splits = [split for split, (_, names) in parts.items() for _ in names]
    classes = find_classes(path, labels, splits)
    batches = [batch for images, _ in parts.values() for batch in images.split(64)]
    height, width = size or usual_size([(batch.shape[2], batch.shape[3]) for batch in batches], max_side)
    channels = channels or (3 if any((batch != batch[:, :1]).any() for batch in batches) else 1)
    shape = (channels, height, width)
    reshaped = (reshape_images(batch, shape) for batch in batches)
    images = collect(reshaped, (len(labels), *shape), lambda: key, copies=_COPIES)
    return _arrange(images, labels, splits, classes, key)


def _arrange(
    images: Tensor,
    labels: Sequence[str],
    splits: Sequence[str],
    classes: Sequence[str],
    key: str,
    paths: Sequence[Path] = (),
) -> Dataset:
    """Put each split in content order. `key` identifies the images, so that only the first load hashes them."""
    numbers = {name: number for number, name in enumerate(classes)}
    whole = Split(images, torch.tensor([numbers[label] for label in labels]))
    key = f"{key} {images.shape} {fingerprint(whole.labels)}"
    order = torch.tensor(remembered(key, lambda: canonical_order(whole).tolist()))
    members = {name: order[torch.tensor([split == name for split in splits])[order]] for name in set(splits)}
    if "test" not in members:
        held = leading_share(whole.labels[members["train"]], TEST_SHARE)
        members |= {"train": members["train"][~held], "test": members["train"][held]}
    parts = {name: take(whole, indices, f"{key} {fingerprint(indices)}") for name, indices in members.items()}
    test_files = tuple(paths[index] for index in members["test"].tolist()) if paths else ()
    return Dataset(parts["train"], parts["test"], tuple(classes), parts.get("validation"), test_files)


def _shown(paths: Sequence[Path], doing: str) -> Iterator[Path]:
    """The paths, behind a progress bar that appears only once they are used, and only in a terminal."""
    console = Console(stderr=True)
    yield from track(paths, f"{doing} images", console=console, transient=True) if sys.stderr.isatty() else paths
