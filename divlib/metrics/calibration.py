"""Accuracy, proper scores, calibration error and temperature scaling."""

import math
from collections.abc import Callable
from functools import cache

import scipy  # it imports a part when that is first used, which spares a command half a second
import torch
from torch import Tensor

from divlib.metrics.inputs import Values, as_labels, as_probs, safe_log

TEMPERATURE_LIMIT = 100
FOLDS = 5
ECE_BINS = 100
RELIABILITY_BINS = 15


def accuracy(probs: Values, labels: Values) -> float:
    """The share of images whose most probable class is the label."""
    p = as_probs(probs)
    return image_correct(p, as_labels(labels, p)).mean().item()


def nll(probs: Values, labels: Values) -> float:
    """The mean negative log-likelihood, in nats."""
    p = as_probs(probs)
    return image_nll(p, as_labels(labels, p)).mean().item()


def brier(probs: Values, labels: Values) -> float:
    """The mean squared distance from the one-hot label, in 0..2."""
    p = as_probs(probs)
    return image_brier(p, as_labels(labels, p)).mean().item()


def of_true_class(values: Tensor, labels: Tensor) -> Tensor:
    """From (images, classes) to each image's value at its label."""
    return values.gather(1, labels[:, None])[:, 0]


def image_correct(probs: Tensor, labels: Tensor) -> Tensor:
    return (probs.argmax(-1) == labels).double()


def image_nll(probs: Tensor, labels: Tensor) -> Tensor:
    return -safe_log(of_true_class(probs, labels))


def image_brier(probs: Tensor, labels: Tensor) -> Tensor:
    return probs.square().sum(1) - 2 * of_true_class(probs, labels) + 1


def reliability(probs: Values, labels: Values, bins: int = RELIABILITY_BINS) -> tuple[Tensor, Tensor, Tensor]:
    """The count, mean confidence and accuracy in each of `bins` equal bins (lo, hi]. Empty bins give zeros."""
    if bins < 1:
        raise ValueError(f"bins must be at least 1, not {bins}")
    p = as_probs(probs)
    return binned(p.amax(-1), image_correct(p, as_labels(labels, p)), bins)


def binned(confidence: Tensor, correct: Tensor, bins: int) -> tuple[Tensor, Tensor, Tensor]:
    index = torch.bucketize(confidence, torch.arange(1, bins, dtype=torch.float64) / bins)
    count = index.bincount(minlength=bins)
    divisor = count.clamp_min(1)
    return count, index.bincount(confidence, bins) / divisor, index.bincount(correct, bins) / divisor


def ece(probs: Values, labels: Values, bins: int = ECE_BINS) -> float:
    """Expected calibration error. It is biased upwards on few images, so compare only equal counts."""
    return binned_error(*reliability(probs, labels, bins))


def binned_error(count: Tensor, confidence: Tensor, correct: Tensor) -> float:
    return ((count * (confidence - correct).abs()).sum() / count.sum()).item()


def fit_temperature(probs: Values, labels: Values) -> float:
    """The temperature on log `probs`, in 0.01..100, that minimises the NLL."""
    p = as_probs(probs)
    log_p = safe_log(p)
    y = as_labels(labels, p)
    return temperature_at_root(lambda inverse: nll_slopes(log_p, y, inverse).mean().item())


def nll_slopes(log_probs: Tensor, labels: Tensor, inverse: float) -> Tensor:
    """The derivative of each image's NLL by the `inverse` of the temperature."""
    return (log_probs * inverse).softmax(-1).mul_(log_probs).sum(-1) - of_true_class(log_probs, labels)


def temperature_at_root(mean_slope: Callable[[float], float]) -> float:
    """The NLL is convex in 1/T, so its slope crosses zero at most once."""
    slope = cache(lambda log_inverse: mean_slope(math.exp(log_inverse)))
    at_one = slope(0)
    if abs(at_one) < 1e-12:
        return 1.0
    edge = -math.copysign(math.log(TEMPERATURE_LIMIT), at_one)
    root = edge if slope(edge) * at_one >= 0 else scipy.optimize.brentq(slope, 0, edge, xtol=1e-9)
    return math.exp(-root)


def apply_temperature(probs: Values, temperature: float) -> Tensor:
    """softmax(log `probs` / `temperature`)."""
    if not 0 < temperature < math.inf:
        raise ValueError(f"the temperature must be positive, not {temperature}")
    return (safe_log(as_probs(probs)) / temperature).softmax(-1)


def cross_validated_scaling(
    probs: Values, labels: Values, folds: int = FOLDS, fit: Callable[[Tensor, Tensor], float] = fit_temperature
) -> Tensor:
    """Scale each image by the temperature that `fit` finds on the other folds. Image i is in fold i mod `folds`."""
    p = as_probs(probs)
    y = as_labels(labels, p)
    if not 2 <= folds <= len(p):
        raise ValueError(f"cross-validation needs 2 <= folds <= images, not {folds} folds for {len(p)} images")
    scaled = torch.empty_like(p)
    for fold in range(folds):
        held = torch.arange(len(p)) % folds == fold
        scaled[held] = apply_temperature(p[held], fit(p[~held], y[~held]))
    return scaled
