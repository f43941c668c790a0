"""Near copies, such as one photograph saved at several JPEG qualities or sizes.

A perceptual hash with a fixed threshold joins much of a set whose images are all alike, as handwritten digits are.
So a few images count as copies only if they are much nearer to each other than to the rest of their class.
"""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from divlib.datasets.splits import Split, content_ranks

SIDE = 8  # of the grey thumbnails that are compared
FARTHEST = 8  # grey levels, as a root mean square
GAP = 2  # how many times as far away the next image must be
MOST = 32  # copies of one image, and never more than half of a class


def find_copies(small: np.ndarray, labels: Tensor, ranks: Tensor) -> Tensor:
    """A number for each image, which its identical and its near copies share.

    `small` are the images' `thumbnails`, and `ranks` their `content_ranks`, whose order the numbers keep.
    """
    links = [np.empty((2, 0), np.int64)]
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0].numpy()
        distinct, firsts = np.unique(ranks.numpy()[members], return_index=True)
        links.append(distinct[_near_pairs(small[members[firsts]])])
    return _components(np.hstack(links), int(ranks.max()) + 1)[ranks]


def copies_in(split: Split) -> Tensor:
    return find_copies(thumbnails(split.images), split.labels.cpu(), content_ranks(split.images))


def units_of(copies: Tensor, groups: Tensor | None) -> Tensor:
    """Number what must stay together: groups, joined by copies. The groups' names play no part."""
    if groups is None:
        return copies
    images, owners = (values.cpu().unique(return_inverse=True)[1] for values in (copies, groups))
    return _components(np.stack([images, len(images) + owners]), 2 * len(images))[images]


def thumbnails(images: Tensor) -> np.ndarray:
    """(N, SIDE * SIDE) whole numbers, so that their distances are exact on any machine."""
    small = np.empty((len(images), SIDE * SIDE), np.uint8)
    for row, image in zip(small, images.cpu().numpy(), strict=True):
        picture = Image.fromarray(image[0] if len(image) == 1 else np.stack(image, axis=-1))
        row[:] = np.asarray(picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)).ravel()
    return small


def _near_pairs(small: np.ndarray) -> np.ndarray:
    """(2, pairs): the rows that each find the other before a gap in the distances to their neighbours."""
    from sklearn.neighbors import NearestNeighbors

    if (count := min(MOST, len(small) // 2)) < 2:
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
