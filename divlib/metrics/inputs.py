"""What every metric accepts."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

type Values = Tensor | ArrayLike


def as_double(values: Values, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        values = torch.from_numpy(np.array(values, dtype=np.float64))
    if values.numel() == 0:
        raise ValueError(f"{name} is empty")
    if not values.isfinite().all():
        raise ValueError(f"{name} holds NaN or infinite values")
    return values.detach().cpu().double()


def as_probs(values: Values, *, members: bool = False) -> Tensor:
    name = "member_probs" if members else "probs"
    axes = ("members", "images", "classes") if members else ("images", "classes")
    probs = as_double(values, name)
    if probs.ndim != len(axes) or probs.shape[-1] < 2:
        raise ValueError(f"{name} must be ({', '.join(axes)}) with 2 or more classes, not {tuple(probs.shape)}")
    # The tolerance admits probabilities that were rounded to bfloat16.
    if probs.min() < 0 or (probs.sum(-1) - 1).abs().max() > 1e-2:
        raise ValueError(
            f"{name} must be probabilities that sum to 1 for each image; if they are logits, apply softmax"
        )
    return probs


def as_labels(values: Values, probs: Tensor) -> Tensor:
    labels = as_double(values, "labels")
    images, classes = probs.shape[-2:]
    if labels.shape != (images,):
        raise ValueError(f"labels must have shape ({images},), one for each image, not {tuple(labels.shape)}")
    if (labels != labels.round()).any() or labels.min() < 0 or labels.max() >= classes:
        raise ValueError(f"labels must be whole numbers in 0..{classes - 1}")
    return labels.long()


def safe_log(probs: Tensor) -> Tensor:
    """A probability of exactly 0 counts as the smallest normal float64, so scores stay finite."""
    return probs.clamp_min(torch.finfo(torch.float64).tiny).log()
