"""Stratified choices of images that depend on their content, not on their order."""

import torch
from torch import Tensor

from divlib.datasets import cache
from divlib.datasets.splits import Split, content_digests, fingerprint


def hold_out(split: Split, share: float) -> tuple[Split, Split]:
    """Cut `share` of each class off a split, and return (rest, held), each in the order it had.

    Every class keeps at least one image in the rest. Parts too large for memory are memory-mapped copies.
    """
    held = held_mask(split, share)
    return take(split, (~held).nonzero()[:, 0]), take(split, held.nonzero()[:, 0])


def held_mask(split: Split, share: float) -> Tensor:
    """Which images `hold_out` holds out."""
    if not 0 < share < 1:
        raise ValueError(f"the share to hold out must lie between 0 and 1, not {share!r}")
    labels = split.labels.cpu()
    counts = labels.bincount()
    spare = (counts - 1).clamp(min=0)
    if not spare.any():
        raise ValueError(f"cannot hold out any of {len(split)} images: no class has more than one")
    # Round each class down, then give the places left to the classes that rounding cost most.
    exact = counts.double() * share
    quota = exact.long().minimum(spare)
    owed = (exact - quota).argsort(descending=True, stable=True)
    places = max(1, round(share * len(split))) - int(quota.sum())
    quota[owed[(quota < spare)[owed]][:places]] += 1
    order = canonical_order(split)
    held = torch.zeros(len(split), dtype=torch.bool)
    held[order] = rank_in_class(labels[order]) < quota[labels[order]]
    return held


def canonical_order(split: Split) -> Tensor:
    """`content_order`, with identical images in the order of their labels."""
    digests, labels = content_digests(split.images), split.labels.tolist()
    return torch.tensor(sorted(range(len(labels)), key=lambda i: (digests[i], labels[i])), dtype=torch.int64)


def rank_in_class(labels: Tensor) -> Tensor:
    """For each label, how many equal ones precede it."""
    ordered, order = labels.sort(stable=True)
    ranks = torch.empty_like(labels)
    ranks[order] = torch.arange(len(labels)) - torch.searchsorted(ordered, ordered)
    return ranks


def take(split: Split, indices: Tensor) -> Split:
    """`split[indices]`, copied on disk if the whole split is too large for memory."""
    if split.images.numel() <= cache.MEMORY_LIMIT or split.images.device.type != "cpu":
        return split[indices]
    images = (split.images[index] for index in indices.tolist())
    shape = (len(indices), *split.images.shape[1:])
    return Split(cache.collect(images, shape, fingerprint(split.images, indices), keep=True), split.labels[indices])
