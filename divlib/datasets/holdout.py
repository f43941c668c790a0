"""Stratified choices of images that depend on their content, not on their order."""

import torch
from torch import Tensor

from divlib.datasets.cache import collect, content_key
from divlib.datasets.splits import Split, content_digests


def hold_out(split: Split, share: float) -> tuple[Split, Split]:
    """Cut `share` of each class off a split, and return (rest, held), each in the order it had.

    Every class keeps at least one image in the rest. A part too large for memory is a memory-mapped copy.
    """
    if not 0 < share < 1:
        raise ValueError(f"the share to hold out must lie between 0 and 1, not {share!r}")
    order = canonical_order(split)
    held = leading_share(split.labels.cpu()[order], share)
    return take(split, order[~held].sort().values), take(split, order[held].sort().values)


def canonical_order(split: Split) -> Tensor:
    """`content_order`, with identical images in the order of their labels."""
    keys = list(zip(content_digests(split.images), split.labels.tolist(), strict=True))
    return torch.tensor(sorted(range(len(keys)), key=keys.__getitem__), dtype=torch.int64)


def leading_share(labels: Tensor, share: float) -> Tensor:
    """A mask of the first `share` of each class: one image at least, and never a whole class."""
    counts = labels.bincount()
    spare = (counts - 1).clamp(min=0)
    if not spare.any():
        raise ValueError(f"cannot hold out any of {len(labels)} images: no class has more than one")
    # Round each class down, then give the places left to the classes that rounding cost most.
    exact = counts.double() * share
    quota = exact.long().minimum(spare)
    owed = (exact - quota).argsort(descending=True, stable=True)
    places = max(1, round(share * len(labels))) - int(quota.sum())
    quota[owed[(quota < spare)[owed]][:places]] += 1
    return rank_in_class(labels) < quota[labels]


def rank_in_class(labels: Tensor) -> Tensor:
    """For each label, how many equal ones precede it."""
    ordered, order = labels.sort(stable=True)
    ranks = torch.empty_like(labels)
    ranks[order] = torch.arange(len(labels)) - torch.searchsorted(ordered, ordered)
    return ranks


def take(split: Split, indices: Tensor, key: str = "") -> Split:
    """`split[indices]`, copied on disk if it is too large for memory. A `key` for the result saves hashing it."""
    if split.images.device.type != "cpu":
        return split[indices]
    pieces = indices.split(64)
    images = collect(
        (split.images[piece] for piece in pieces),
        (len(indices), *split.images.shape[1:]),
        lambda: key or content_key(split.images[piece] for piece in pieces),
    )
    return Split(images, split.labels[indices])
