"""Thresholds with a finite-sample guarantee, for new images that are drawn as the validation images were."""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

DOUBT = 0.05  # the share of validation sets on which an abstention threshold may break its promise
CANDIDATES = 10  # thresholds tried, each with its share of the doubt


def images_needed(level: float) -> int:
    """The fewest scores for which `conformal_quantile` is finite."""
    return max(math.ceil(round(level / (1 - level), 9)), 1)


def conformal_quantile(scores: Tensor, level: float) -> float:
    """A new score is at most this with a probability of `level` or more. Infinite if the scores are too few."""
    rank = max(math.ceil(round((len(scores) + 1) * level, 9)), 1)
    return scores.kthvalue(rank).values.item() if rank <= len(scores) else math.inf


def set_thresholds(true_probability: Tensor, labels: Tensor, classes: int, coverage: float) -> Tensor:
    """For each class, the least probability that puts it in an image's prediction set.

    Classes with too few images for a threshold of their own share one, which is -inf if together they have too few.
    """
    small = labels.bincount(minlength=classes) < images_needed(coverage)
    thresholds = true_probability.new_full((classes,), -conformal_quantile(-true_probability[small[labels]], coverage))
    for label in (~small).nonzero()[:, 0]:
        thresholds[label] = -conformal_quantile(-true_probability[labels == label], coverage)
    return thresholds


def answers_needed(max_error: float) -> int:
    """The fewest answers that can show an error rate to be below `max_error`, if all of them are right."""
    return math.ceil(math.log(DOUBT / CANDIDATES) / math.log1p(-max_error))


def abstention_threshold(confidence: Tensor, correct: Tensor, max_error: float) -> float:
    """Answers of a confidence above this are wrong at most `max_error` of the time. Infinite if that cannot be shown.

    It is the lowest of the candidates at which an exact binomial test rejects a higher error rate.
    """
    fewest = answers_needed(max_error)
    if len(confidence) < fewest:
        return math.inf
    ranked = torch.cat([confidence.sort(descending=True).values, confidence.new_zeros(1)])
    places = np.linspace(len(confidence), fewest, CANDIDATES).round().astype(int)
    for threshold in ranked[torch.from_numpy(places)].tolist():
        answers = correct[confidence > threshold]
        if scipy.special.bdtr(int((answers == 0).sum()), len(answers), max_error) <= DOUBT / CANDIDATES:
            return threshold
    return math.inf
