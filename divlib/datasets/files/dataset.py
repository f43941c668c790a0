"""The user's own data as splits that depend on the images, labels and groups alone, not on names or order."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from divlib.datasets.cache import cached_list
from divlib.datasets.copies import find_copies, warn_of_shared
from divlib.datasets.decoding import decode
from divlib.datasets.errors import warn
from divlib.datasets.files.contents import Contents, list_contents
from divlib.datasets.files.listing import Request
from divlib.datasets.files.naming import class_name, find_classes, group_name, quoted_list
from divlib.datasets.holdout import canonical_order, divide, take
from divlib.datasets.splits import Dataset, Split, content_ranks, fingerprint
from divlib.randomness import derive

TEST_SHARE = 0.2
_WHITE_ON_NOTHING = "is drawn in white on transparency, which is laid over white; save it on a dark background"


class _Loaded(NamedTuple):
    """All the images, in the order of their listing. `key` identifies them in the cache."""

    split: Split
    ranks: Tensor
    key: str

    @property
    def order(self) -> Tensor:
        return canonical_order(self.ranks, self.split.labels)

    def part(self, indices: Tensor) -> Split:
        return take(self.split, indices, f"{self.key} {fingerprint(indices)}")

    def copies(self) -> Tensor:
        key = f"{self.key} copies {fingerprint(self.split.labels)}"
        return torch.tensor(cached_list(key, lambda: find_copies(self.ranks, self.split).tolist()))


def load_path(path: Path, request: Request) -> Dataset:
    contents = list_contents(path, request)
    classes = find_classes(path, contents.labels, contents.splits)
    loaded = _load(path, contents, classes, request)
    copies = loaded.copies()
    places = _places_of_splits(contents.splits, loaded.order)
    if "test" not in places:
        together = request.conventions.inseparable(loaded.split.labels, loaded.ranks, copies)
        places["train"], places["test"] = divide(loaded.split, places["train"], together, TEST_SHARE)
    parts = {name: loaded.part(indices) for name, indices in places.items()}
    warn_of_shared(parts, places, loaded.ranks, copies)
    return Dataset(classes=classes, reading=loaded.split.reading, **parts)


def load_unsplit(path: Path, request: Request, trained_groups: Collection[int]) -> Split:
    classes = request.classes
    contents = list_contents(path, request)
    if unknown := sorted(set(contents.labels) - set(classes)):
        raise ValueError(
            f"{path} has classes that the model lacks: {quoted_list(unknown)}; it knows {quoted_list(classes)}"
        )
    if request.group == "folder" and contents.paths and path.is_file():
        known = set(trained_groups)
        pairs = zip(contents.paths, contents.groups, strict=True)
        contents = contents._replace(groups=[_known_folder(file, known) or group for file, group in pairs])
    loaded = _load(path, contents, classes, request)
    return loaded.part(loaded.order)


def _places_of_splits(splits: Sequence[str], order: Tensor) -> dict[str, Tensor]:
    """For each split that came with the data, the indices of its images, in the given order."""
    names = [name for name in ("train", "validation", "test") if name in splits]
    return {name: order[torch.tensor([split == name for split in splits])[order]] for name in names}


def _known_folder(file: Path, known: set[int]) -> str | None:
    """The longest end of the path of the file's folder that names one of the `known` groups."""
    parts = file.parent.resolve().parts
    ends = (class_name("/".join(parts[start:])) for start in range(len(parts)))
    return next((end for end in ends if _group_number(end) in known), None)


def _group_number(name: str) -> int:
    """The same in every load."""
    return derive(group_name(name))


def _load(source: Path, contents: Contents, classes: Sequence[str], request: Request) -> _Loaded:
    if request.group is not None and not any(contents.groups):
        raise ValueError(f"{source} has no subfolders to group its images by")
    images, reading, key = contents.pixels()
    key = f"{key} {images.shape}"
    ranks = torch.tensor(cached_list(key, lambda: content_ranks(images).tolist()))
    _check_blank(source, images, ranks, contents.paths)
    numbers = {name: number for number, name in enumerate(classes)}
    labels = torch.tensor([numbers[label] for label in contents.labels])
    groups = None
    if request.group is not None:  # an image in no group stands alone
        names = zip(contents.groups, ranks.tolist(), strict=True)
        groups = torch.tensor([_group_number(name) if name else derive(key, rank) for name, rank in names])
    return _Loaded(Split(images, labels, groups, tuple(classes), reading, contents.paths), ranks, key)


def _check_blank(source: Path, images: Tensor, ranks: Tensor, paths: Sequence[Path]) -> None:
    """Refuse a set that is one flat colour throughout, and warn if transparency has wiped some images."""
    pale = (images[:, 0, 0, 0] == 255).nonzero().flatten().tolist() if paths else []
    white = [paths[index] for index in pale if images[index].numpy().min() == 255]
    wiped = next(filter(_is_drawn_in_alpha, white), None)
    if len(images) > 1 and not ranks.any() and (images[0] == images[0, :, :1, :1]).all():
        cause = f"{wiped} {_WHITE_ON_NOTHING}" if wiped else f"every pixel reads as {images[0, :, 0, 0].tolist()}"
        raise ValueError(f"all images of {source} come out blank: {cause}")
    if wiped:
        warn(f"{len(white):,} images come out blank: {wiped} {_WHITE_ON_NOTHING}")


def _is_drawn_in_alpha(path: Path) -> bool:
    alpha = decode(path).alpha
    return alpha is not None and bool(alpha.min() != alpha.max())
