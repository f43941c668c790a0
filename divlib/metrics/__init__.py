"""Scores of predictions. All take tensors or arrays, and compute in float64.

`probs` is (images, classes); `member_probs` is (members, images, classes).
"""

from divlib.metrics.calibration import (
    accuracy,
    apply_temperature,
    brier,
    cross_validated_scaling,
    ece,
    fit_temperature,
    nll,
    reliability,
)
from divlib.metrics.diversity import disagreement, entropy, jsd, oracle_nll
from divlib.metrics.ood import auroc, fpr_at_95_tpr

__all__ = [
    "accuracy",
    "apply_temperature",
    "auroc",
    "brier",
    "cross_validated_scaling",
    "disagreement",
    "ece",
    "entropy",
    "fit_temperature",
    "fpr_at_95_tpr",
    "jsd",
    "nll",
    "oracle_nll",
    "reliability",
]
