"""Stratified choices of images that depend on their content, not on their order."""

import math
import warnings
from dataclasses import replace
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from divlib.datasets.cache import content_key, stack_images
from divlib.datasets.copies import units_of
from divlib.datasets.errors import warn
from divlib.datasets.splits import Split


def canonical_order(ranks: Tensor, labels: Tensor) -> Tensor:
    """`content_order` from `content_ranks`, with identical images in the order of their labels."""
    return torch.from_numpy(np.lexsort((labels.numpy(), ranks.numpy())))


def divide(split: Split, order: Tensor, copies: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Cut `order`, indices of the split in canonical order, into (rest, held). Equal `copies` stay together."""
    labels = split.labels.cpu()[order]
    if not (labels.bincount() > 1).any():
        raise ValueError(f"cannot hold out any of {len(labels)} images: no class has more than one")
    if split.groups is None:
        _, firsts, inverse = np.unique(copies[order], return_index=True, return_inverse=True)
        units = torch.from_numpy(inverse)
        held = _sparing_classes(leading_share(labels[torch.from_numpy(firsts)], share)[units], labels, units)
    else:
        held = _share_of_groups(labels, units_of(copies[order], split.groups.cpu()[order]), share)
    if not held.any():
        cause = "different images" if split.groups is None else "groups (those with copies of one image count as one)"
        raise ValueError(f"cannot hold out any of {len(labels):,} images: the classes have too few {cause}")
    missing = sorted(set(labels.tolist()) - set(labels[held].tolist()))
    if split.groups is not None and missing:
        warn(f"too few groups to hold out any image of the classes numbered {missing}")
    return order[~held], order[held]


def leading_share(labels: Tensor, share: float) -> Tensor:
    """A mask of the first `share` of each class: one image at least if any can be spared, and never a whole class."""
    counts = labels.bincount()
    spare = (counts - 1).clamp(min=0)
    # Round each class down, then give the places left to the classes that rounding cost most.
    exact = counts.double() * share
    quota = exact.long().minimum(spare)
    owed = (exact - quota).argsort(descending=True, stable=True)
    places = max(1, round(share * len(labels))) - int(quota.sum())
    quota[owed[(quota < spare)[owed]][:places]] += 1
    return rank_in_class(labels) < quota[labels]


def _share_of_groups(labels: Tensor, units: Tensor, share: float) -> Tensor:
    """Deal the units into folds, and take those whose classes come nearest to a fold's due."""
    from sklearn.model_selection import StratifiedGroupKFold

    counts = labels.bincount()
    wanted = Fraction(share).limit_denominator(max(10, math.ceil(1 / min(share, 1 - share)))).denominator
    count = min(wanted, len(units.unique()), int(counts.max()))
    if count < 2:
        return torch.zeros_like(labels, dtype=torch.bool)
    with warnings.catch_warnings(action="ignore"):  # of classes that are smaller than the number of folds
        dealt = list(StratifiedGroupKFold(count).split(labels.numpy(), labels.numpy(), units.numpy()))
    masks = (torch.from_numpy(np.isin(np.arange(len(labels)), fold)) for _, fold in dealt)
    spared = (_sparing_classes(mask, labels, units) for mask in masks)
    folds = [fold for fold in spared if fold.any()]

    def misfit(fold: Tensor) -> float:
        shares = labels[fold].bincount(minlength=len(counts)).double() / counts.clamp(min=1)
        return round(float((shares - 1 / count).abs().sum()), 9)

    held = torch.zeros_like(labels, dtype=torch.bool)
    for fold in sorted(folds, key=misfit)[: min(max(round(share * count), 1), count - 1)]:
        held |= fold
    return _sparing_classes(held, labels, units)


def _sparing_classes(held: Tensor, labels: Tensor, units: Tensor) -> Tensor:
    """Give a unit back to each class that would have nothing left to train on."""
    for label in sorted(set(labels[held].tolist()) - set(labels[~held].tolist())):
        if held[labels == label].all():
            held = held & (units != units[labels == label][-1])
    return held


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
    images = stack_images(
        (split.images[piece] for piece in pieces),
        (len(indices), *split.images.shape[1:]),
        lambda: key or content_key(split.images[piece] for piece in pieces),
    )
    groups = None if split.groups is None else split.groups[indices]
    files = tuple(split.files[index] for index in indices.tolist()) if split.files else ()
    return replace(split, images=images, labels=split.labels[indices], groups=groups, files=files)
