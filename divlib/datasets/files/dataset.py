"""The user's own data as splits that depend on the images, labels and groups alone, not on names or order."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from divlib.datasets.cache import cached_list
from divlib.datasets.copies import find_copies, thumbnails
from divlib.datasets.decoding import decode
from divlib.datasets.errors import warn
from divlib.datasets.files.contents import Contents, list_contents
from divlib.datasets.files.listing import Request
from divlib.datasets.files.naming import find_classes, group_name, quoted_list
from divlib.datasets.holdout import canonical_order, choose, take
from divlib.datasets.overlap import warn_of_shared
from divlib.datasets.ranges import RELEASED, Reading
from divlib.datasets.splits import Dataset, Split, content_ranks, fingerprint
from divlib.randomness import derive

TEST_SHARE = 0.2
_WHITE_ON_NOTHING = "is drawn in white on transparency, which is laid over white; save it on a dark background"


class _Loaded(NamedTuple):
    whole: Split
    ranks: Tensor
    order: Tensor
    reading: Reading
    key: str

    def part(self, indices: Tensor) -> Split:
        return take(self.whole, indices, f"{self.key} {fingerprint(indices)}")

    def copies(self) -> Tensor:
        def find() -> list[int]:
            return find_copies(thumbnails(self.whole.images), self.whole.labels, self.ranks).tolist()

        return torch.tensor(cached_list(f"{self.key} copies {fingerprint(self.whole.labels)}", find))


def load_path(path: Path, request: Request) -> Dataset:
    contents = list_contents(path, request)
    classes = find_classes(path, contents.labels, contents.splits)
    loaded = _load(path, contents, classes, request)
    copies = loaded.copies()
    given = [name for name in ("train", "validation", "test") if name in contents.splits]
    members = {
        name: loaded.order[torch.tensor([split == name for split in contents.splits])[loaded.order]] for name in given
    }
    if "test" not in members:
        whole, train = loaded.whole, members["train"]
        groups = None if whole.groups is None else whole.groups[train]
        together = loaded.ranks if request.legacy else copies
        held = choose(whole.labels[train], together[train], groups, TEST_SHARE, loaded.reading)
        members |= {"train": train[~held], "test": train[held]}
    parts = {name: loaded.part(indices) for name, indices in members.items()}
    warn_of_shared(parts, members, loaded.ranks, copies)
    test_files = tuple(contents.paths[index] for index in members["test"].tolist()) if contents.paths else ()
    return Dataset(parts["train"], parts["test"], classes, parts.get("validation"), test_files, loaded.reading)


def load_whole(path: Path, request: Request) -> Split:
    classes = request.classes
    contents = list_contents(path, request)
    if unknown := sorted(set(contents.labels) - set(classes)):
        raise ValueError(
            f"{path} has classes that the model lacks: {quoted_list(unknown)}; it knows {quoted_list(classes)}"
        )
    loaded = _load(path, contents, classes, request)
    return loaded.part(loaded.order)


def _load(source: Path, contents: Contents, classes: Sequence[str], request: Request) -> _Loaded:
    if request.group is not None and not any(contents.groups):
        raise ValueError(f"{source} has no subfolders to group its images by")
    images, reading, key = contents.pixels()
    key = f"{key} {images.shape}"
    ranks = torch.tensor(cached_list(key, lambda: content_ranks(images).tolist()))
    if reading != RELEASED:
        _check_blank(source, images, ranks, contents.paths)
    numbers = {name: number for number, name in enumerate(classes)}
    labels, groups = torch.tensor([numbers[label] for label in contents.labels]), None
    if request.group is not None:  # a name gives the same number in every load; an image without one stands alone
        names = zip(contents.groups, ranks.tolist(), strict=True)
        groups = torch.tensor([derive(group_name(name)) if name else derive(key, rank) for name, rank in names])
    whole = Split(images, labels, groups, tuple(classes), reading)
    return _Loaded(whole, ranks, canonical_order(ranks, labels), reading, key)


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
