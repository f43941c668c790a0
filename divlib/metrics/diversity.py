"""How uncertain an ensemble is, and how much its members differ."""

import math

import torch
from torch import Tensor

from divlib.metrics.calibration import image_nll
from divlib.metrics.inputs import Values, as_labels, as_probs


def entropy(probs: Values) -> float:
    """The mean entropy, divided by log(classes) so that it lies in 0..1."""
    return image_entropy(as_probs(probs)).mean().item()


def jsd(member_probs: Values) -> float:
    """The mean KL divergence of a member from the members' mean, in nats; also called mutual information."""
    return image_jsd(as_probs(member_probs, members=True)).mean().item()


def oracle_nll(member_probs: Values, labels: Values) -> float:
    """The NLL if each image were given to the member that does best on it."""
    p = as_probs(member_probs, members=True)
    return image_oracle_nll(p, as_labels(labels, p)).mean().item()


def disagreement(member_probs: Values) -> float:
    """The share of images on which two members predict different classes, averaged over pairs; 0 for one member."""
    return image_disagreement(as_probs(member_probs, members=True)).mean().item()


def image_entropy(probs: Tensor) -> Tensor:
    return torch.special.entr(probs).sum(-1) / math.log(probs.shape[-1])


def image_jsd(member_probs: Tensor) -> Tensor:
    difference = image_entropy(member_probs.mean(0)) - image_entropy(member_probs).mean(0)
    return (difference * math.log(member_probs.shape[-1])).clamp_min(0)


def image_oracle_nll(member_probs: Tensor, labels: Tensor) -> Tensor:
    return image_nll(member_probs.amax(0), labels)


def image_disagreement(member_probs: Tensor) -> Tensor:
    members, images, classes = member_probs.shape
    predicted = member_probs.argmax(-1).T
    votes = member_probs.new_zeros(images, classes).scatter_add_(1, predicted, member_probs.new_ones(images, members))
    return (members**2 - votes.square().sum(-1)) / max(members * (members - 1), 1)
