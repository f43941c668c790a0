"""Near copies, such as one photograph saved at several JPEG qualities or sizes.

A perceptual hash with a fixed threshold joins much of a set whose images are all alike, as handwritten digits are.
So a few images count as copies only if they are much nearer to each other than to the rest of their class.
"""

from itertools import combinations

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from divlib.datasets.errors import warn
from divlib.datasets.splits import Split, content_ranks

SIDE = 8  # of the grey thumbnails that are compared
FARTHEST = 8  # grey levels, as a root mean square
GAP = 2  # how many times as far away the next image must be
MOST = 32  # copies of one image, and never more than half of a class
TOO_GOOD = "so scores on them will look too good"


def find_copies(ranks: Tensor, *splits: Split) -> Tensor:
    """A number for each image of the splits, which its identical and its near copies share.

    `ranks` are the images' `content_ranks`, whose order the numbers keep.
    """
    thumbnails = (_thumbnail(image) for split in splits for image in split.images.cpu().numpy())
    small = np.fromiter(thumbnails, np.dtype((np.uint8, SIDE * SIDE)))
    labels = torch.cat([split.labels.cpu() for split in splits])
    links = []
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0].numpy()
        distinct, firsts = np.unique(ranks.numpy()[members], return_index=True)
        links.append(distinct[_near_pairs(small[members[firsts]])])
    return _components(np.hstack(links), int(ranks.max()) + 1)[ranks]


def copies_in(split: Split) -> Tensor:
    return find_copies(content_ranks(split.images), split)


def units_of(copies: Tensor, groups: Tensor | None) -> Tensor:
    """Number what must stay together: groups, joined by copies. The groups' names play no part."""
    if groups is None:
        return copies
    images, owners = (values.cpu().unique(return_inverse=True)[1] for values in (copies, groups))
    return _components(np.stack([images, len(images) + owners]), 2 * len(images))[images]


def warn_of_overlap(splits: dict[str, Split]) -> None:
    """Warn, with counts, of identical images, near copies and groups that two of the named splits share."""
    ranks = content_ranks(*(split.images for split in splits.values()))
    places = torch.arange(len(ranks)).split([len(split) for split in splits.values()])
    warn_of_shared(splits, dict(zip(splits, places, strict=True)), ranks, find_copies(ranks, *splits.values()))


def warn_of_shared(splits: dict[str, Split], places: dict[str, Tensor], ranks: Tensor, copies: Tensor) -> None:
    """`warn_of_overlap`, where all the images' `ranks` and `copies` are known, and each split's `places` in them."""
    for first, second in combinations(splits, 2):
        identical, copied = (torch.isin(keys[places[second]], keys[places[first]]) for keys in (ranks, copies))
        shared = {"are identical to": identical, "are near copies of": copied & ~identical}
        earlier = splits[first].groups
        later = splits[second].groups
        if earlier is not None and later is not None:
            shared["share a group with"] = torch.isin(later, earlier)
        for relation, found in shared.items():
            if found.any():
                warn(f"{found.sum():,} of {len(found):,} {second} images {relation} {first} images, {TOO_GOOD}")


def _thumbnail(image: np.ndarray) -> np.ndarray:
    """SIDE * SIDE whole numbers, so that their distances are exact on any machine."""
    picture = Image.fromarray(image[0] if len(image) == 1 else np.stack(list(image), axis=-1))
    return np.asarray(picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)).ravel()


def _near_pairs(small: np.ndarray) -> np.ndarray:
    """(2, pairs): the rows that each find the other before a gap in the distances to their neighbours."""
    from sklearn.neighbors import NearestNeighbors

    count = min(MOST, len(small) // 2)
    if count < 2:
        return np.empty((2, 0), np.int64)
    distances, neighbours = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(small.astype(float)).kneighbors()
    gaps = (GAP * distances[:, :-1] < distances[:, 1:]) & (distances[:, :-1] <= FARTHEST * SIDE)
    rows, places = np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1].nonzero()
    pairs, votes = np.unique(np.sort([rows, neighbours[rows, places]], axis=0), axis=1, return_counts=True)
    return pairs[:, votes == 2]


def _components(links: np.ndarray, count: int) -> Tensor:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(count, count))
    return torch.from_numpy(connected_components(graph, directed=False)[1]).long()
