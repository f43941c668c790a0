"""Warnings that a split will score too well, since it is not independent of another."""

from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from divlib.datasets.copies import find_copies, thumbnails
from divlib.datasets.errors import warn
from divlib.datasets.splits import Split, content_ranks

TOO_GOOD = "so scores on them will look too good"


def warn_of_overlap(splits: dict[str, Split]) -> None:
    """Warn, with counts, of identical images, near copies and groups that two of the named splits share."""
    ranks = content_ranks(*(split.images for split in splits.values()))
    small = np.concatenate([thumbnails(split.images) for split in splits.values()])
    copies = find_copies(small, torch.cat([split.labels.cpu() for split in splits.values()]), ranks)
    places = torch.arange(len(ranks)).split([len(split) for split in splits.values()])
    warn_of_shared(splits, dict(zip(splits, places, strict=True)), ranks, copies)


def warn_of_shared(splits: dict[str, Split], places: dict[str, Tensor], ranks: Tensor, copies: Tensor) -> None:
    """`warn_of_overlap`, where all the images' `ranks` and `copies` are known, and each split's `places` in them."""
    for first, second in combinations(splits, 2):
        identical, copied = (torch.isin(keys[places[second]], keys[places[first]]) for keys in (ranks, copies))
        shared = {"are identical to": identical, "are near copies of": copied & ~identical}
        earlier, later = splits[first].groups, splits[second].groups
        if earlier is not None and later is not None:
            shared["share a group with"] = torch.isin(later, earlier)
        for relation, found in shared.items():
            if found.any():
                warn(f"{found.sum():,} of {len(found):,} {second} images {relation} {first} images, {TOO_GOOD}")
