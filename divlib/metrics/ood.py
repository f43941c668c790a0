"""Telling familiar images from unfamiliar ones by a score that is higher on the familiar ones (the positive class)."""

import torch
from torch import Tensor

from divlib.metrics.inputs import Values, as_double


def auroc(in_confidence: Values, out_confidence: Values) -> float:
    """The chance that an in-distribution image scores above an OOD one; ties count half."""
    inside = _sorted(in_confidence, "in_confidence")
    outside = _sorted(out_confidence, "out_confidence")
    below = torch.searchsorted(outside, inside) + torch.searchsorted(outside, inside, right=True)
    return below.double().mean().item() / (2 * len(outside))


def fpr_at_95_tpr(in_confidence: Values, out_confidence: Values) -> float:
    """The share of OOD images accepted by the highest threshold that accepts 95% of the in-distribution ones."""
    inside = _sorted(in_confidence, "in_confidence")
    outside = _sorted(out_confidence, "out_confidence")
    return (outside >= inside[len(inside) // 20]).double().mean().item()


def _sorted(values: Values, name: str) -> Tensor:
    scores = as_double(values, name)
    if scores.ndim != 1:
        raise ValueError(f"{name} must hold one score for each image, not shape {tuple(scores.shape)}")
    return scores.sort().values
