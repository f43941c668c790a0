"""The images that come with scikit-learn, which need no download."""

import numpy as np
import torch
from torch import Tensor

from divlib.datasets.holdout import canonical_order, leading_share
from divlib.datasets.splits import Split, content_ranks

DIGITS_TEST_IMAGES = 500
PATCHES = 500
PATCH_SIDE = 64


def read_digits(split: str, reduced: bool) -> Split:
    """The 8x8 digits, scaled from 0..16 to 0..255."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.from_numpy(digits.images * 255 / 16).round().to(torch.uint8)
    every = Split(images.contiguous().unsqueeze(1), torch.from_numpy(digits.target).long())
    order = canonical_order(content_ranks(every.images), every.labels)
    held = leading_share(every.labels[order], DIGITS_TEST_IMAGES / len(every))
    return every[order[held if split == "test" else ~held].sort().values]


def photo_patches(split: str) -> Tensor:
    """Colour patches of the two sample photographs: from the left halves to train on, the right ones to test."""
    from sklearn.datasets import load_sample_images

    side = ("train", "test").index(split)
    halves = np.split(np.stack(load_sample_images().images), 2, axis=2)[side]
    photos, height, width, _ = halves.shape
    # RandomState, unlike Generator, promises the same stream in every NumPy version.
    corners = np.random.RandomState(side).randint((photos, height - PATCH_SIDE, width - PATCH_SIDE), size=(PATCHES, 3))
    patches = np.stack([halves[k, y : y + PATCH_SIDE, x : x + PATCH_SIDE] for k, y, x in corners])
    return torch.from_numpy(patches).permute(0, 3, 1, 2).contiguous()
