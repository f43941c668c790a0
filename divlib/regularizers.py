"""Diversity regularizers. Each returns a scalar that is higher when the members differ more: subtract it from a loss.

Logits have shape (members, batch, classes). The arithmetic is float64, also under autocast, because the Gram matrix
of near-identical members is singular in float32.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.nn import functional as F

from divlib.text import check_name

__all__ = ["adp", "chi2", "define", "feature_difference", "negative_correlation", "sample_diversity", "weight_cos"]

EPSILON = 1e-6
Entropy = Literal["all", "non_true"]
ADP_ALPHA = 0.125
ADP_BETA = 0.5
ADP_ENTROPY: Entropy = "all"
Reads = Literal["images", "noise", "features", "weights"]


def sample_diversity(logits: Tensor) -> Tensor:
    """Sample Diversity: how close to orthogonal the members' logits are. Pass the logits of noise images."""
    _check_logits(logits)
    _check_rank(len(logits), logits.shape[-1], "Sample Diversity", "SD-χ² (sd_chi2)")
    return _in_precision_of(logits, _log_volume(logits.double().transpose(0, 1)).mean())


def adp(
    logits: Tensor,
    labels: Tensor,
    alpha: float = ADP_ALPHA,
    beta: float = ADP_BETA,
    *,
    entropy: str = ADP_ENTROPY,
    diversity: str = "logdet",
) -> Tensor:
    """Adaptive Diversity Promoting: `alpha` times the ensemble's entropy, plus `beta` times the diversity of the
    members' probabilities on the wrong classes.

    `entropy` is taken over "all" classes or the "non_true" ones; `diversity` is "logdet" or "chi2" (ADP-χ²).
    """
    _check_logits(logits)
    _check_adp(logits, labels, entropy, diversity)
    wrong = _without_true_class(logits.double(), labels)
    spread = _log_chi2(wrong.softmax(-1)) if diversity == "chi2" else _log_volume(wrong.softmax(-1).transpose(0, 1))
    uncertainty = _ensemble_entropy(logits.double() if entropy == "all" else wrong)
    return _in_precision_of(logits, (alpha * uncertainty + beta * spread).mean())


def negative_correlation(logits: Tensor) -> Tensor:
    """Negative Correlation: the members' squared distances from their mean prediction, summed."""
    _check_logits(logits)
    probs = logits.double().softmax(-1)
    return _in_precision_of(logits, (probs - probs.mean(0)).square().sum((0, 2)).mean())


def chi2(logits: Tensor) -> Tensor:
    """The log of the mean χ² distance between two members' predictions. On noise logits, this is SD-χ²."""
    _check_logits(logits)
    return _in_precision_of(logits, _log_chi2(logits.double().softmax(-1)).mean())


def weight_cos(weights: Tensor) -> Tensor:
    """WeightCos: how close to orthogonal the members' parameter vectors are, given as (members, parameters)."""
    if weights.ndim != 2 or not 2 <= len(weights) <= weights.shape[1]:
        raise ValueError(f"weights must be (members, parameters), 2 <= members <= parameters: {tuple(weights.shape)}")
    return _in_precision_of(weights, _log_volume(weights.double()))


def feature_difference(features: Sequence[Tensor]) -> Tensor:
    """Feature Difference Loss: the mean squared difference of two members' features, over pairs and layers.

    Takes one (members, batch, ...) tensor per layer. The mean over pairs is twice the unbiased variance.
    """
    if isinstance(features, Tensor) or not features or any(f.ndim < 2 or len(f) < 2 for f in features):
        raise ValueError("features must be a list with one (members, batch, ...) tensor per layer, and members >= 2")

    def over_pairs(layer: Tensor) -> Tensor:
        members = len(layer)
        if members == 2:  # the same value, in fewer passes over memory
            return torch.sub(*layer).square().mean()
        return 2 * F.mse_loss(layer, (layer.sum(0) / members).expand_as(layer)) * members / (members - 1)

    return torch.stack([over_pairs(_in_precision_of(f, f)) for f in features]).mean()


@dataclass
class Regularizer:
    """`function` takes what `on` names, and `labels` if it has such an argument. `weight` is the default of the
    recipe's field `weight_field`, and `options` names the field behind each further argument."""

    label: str
    function: Callable[..., Tensor] | None
    on: Reads
    weight: float = 0.0
    weight_field: str | None = None
    options: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.labelled = bool(self.function and "labels" in inspect.signature(self.function).parameters)

    def __call__(self, values: Tensor, labels: Tensor | None, recipe: Any) -> Tensor:
        assert self.function
        options = {argument: getattr(recipe, name) for argument, name in self.options.items()}
        if self.labelled:
            options["labels"] = labels
        value = self.function(_in_precision_of(values, values), **options)
        if not isinstance(value, Tensor) or value.ndim or (values.requires_grad and not value.requires_grad):
            raise ValueError(f"the regularizer {self.label} must return one number, as a tensor that has a gradient")
        return value


_ADP = {"alpha": "adp_alpha", "beta": "adp_beta", "entropy": "adp_entropy"}
# Terms that are joined by "+" are named in this order, which run ids depend on.
REGULARIZERS = {
    "sd": Regularizer("SD", sample_diversity, "noise", 0.5, "lambda_sd"),
    "sd_chi2": Regularizer("SD-χ²", chi2, "noise", 0.5, "lambda_sd"),
    "adp": Regularizer("ADP", adp, "images", 1.0, "lambda_adp", _ADP),
    "adp_chi2": Regularizer("ADP-χ²", partial(adp, diversity="chi2"), "images", 1.0, "lambda_adp", _ADP),
    "nc": Regularizer("Neg. Corr.", negative_correlation, "images", 1e-5, "lambda_nc"),
    "chi2": Regularizer("χ²", chi2, "images", 0.25, "lambda_chi2"),
    "weight_cos": Regularizer("WeightCos", weight_cos, "weights", 0.5, "lambda_weight_cos"),
    "noise_only": Regularizer("noise only", None, "noise"),
}


def define[Function: Callable[..., Tensor]](on: Reads, weight: float = 0.5) -> Callable[[Function], Function]:
    """Mark a function as a regularizer, for `Recipe(regularizer=function)` and `--set regularizer=MODULE:FUNCTION`.

    Args:
        on: what it is given: the members' logits on the "images" or on "noise"; the images' "features", which their
            last layers are given, as (members, batch, features); or their unshared "weights" as (members, parameters).
            On images and features, it also gets the labels if it has an argument called `labels`.
        weight: its λ, unless the recipe sets `lambda_own`.
    """
    if callable(on):
        raise ValueError('say what the regularizer reads, as in @define(on="noise")')
    check_name("input", on, get_args(Reads))
    if not (isinstance(weight, int | float) and 0 <= weight < math.inf):
        raise ValueError(f"the weight must be a number, 0 or more, not {weight!r}")

    def mark(function: Function) -> Function:
        declared = Regularizer(function.__name__, function, on, weight, "lambda_own")
        if declared.labelled and on not in ("images", "features"):
            raise ValueError(f"{declared.label} reads {on}, for which there are no labels")
        function.regularizer = declared  # type: ignore[attr-defined]
        return function

    return mark


def _log_volume(vectors: Tensor) -> Tensor:
    """logdet(G + εI), G the Gram matrix of the unit-length rows. Unlike `logdet`, it never waits for the GPU."""
    unit = F.normalize(vectors, dim=-1)
    gram = unit @ unit.mT + EPSILON * torch.eye(unit.shape[-2], dtype=unit.dtype, device=unit.device)
    return 2 * torch.linalg.cholesky_ex(gram).L.diagonal(dim1=-2, dim2=-1).log().sum(-1)


def _log_chi2(probs: Tensor) -> Tensor:
    first = probs[:, None]
    second = probs[None]
    distances = ((first - second).square() / (first + second + 1e-30)).sum(-1) / 2
    return (EPSILON + distances.sum((0, 1)) / (len(probs) * (len(probs) - 1))).log()


def _ensemble_entropy(logits: Tensor) -> Tensor:
    log_mean = logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))
    return -(log_mean.exp() * log_mean).sum(-1)


def _without_true_class(logits: Tensor, labels: Tensor) -> Tensor:
    columns = torch.arange(logits.shape[-1] - 1, device=logits.device)
    others = torch.where(columns < labels[:, None], columns, columns + 1)
    return logits.gather(-1, others.expand(len(logits), -1, -1))


def _in_precision_of(source: Tensor, value: Tensor) -> Tensor:
    """`value` in the type of `source`, but never below float32."""
    return value.to(torch.promote_types(source.dtype, torch.float32))


def _check_logits(logits: Tensor) -> None:
    if logits.ndim != 3 or len(logits) < 2 or logits.shape[1] < 1:
        raise ValueError(f"logits must be (members, batch, classes) with 2 or more members, not {tuple(logits.shape)}")


def _check_rank(members: int, room: int, name: str, remedy: str) -> None:
    if members > room:
        raise ValueError(f"{name} allows at most {room} members with this many classes, not {members}: use {remedy}")


def _check_adp(logits: Tensor, labels: Tensor, entropy: str, diversity: str) -> None:
    members, batch, classes = logits.shape
    check_name("entropy", entropy, get_args(Entropy))
    check_name("diversity", diversity, ("logdet", "chi2"))
    if labels.shape != (batch,) or labels.is_floating_point():
        raise ValueError(
            f"labels must be {batch} integers, one for each image, not {labels.dtype} {tuple(labels.shape)}"
        )
    # Reading labels on a GPU would make the host wait, so only those on the CPU are checked.
    if not torch.compiler.is_compiling() and labels.is_cpu and not 0 <= labels.min() <= labels.max() < classes:
        raise ValueError(f"labels must lie in 0..{classes - 1}")
    if classes < 3:
        raise ValueError("ADP needs at least 3 classes: with 2, the one wrong class leaves nothing to differ on")
    if diversity == "logdet":
        _check_rank(members, classes - 1, "ADP", "SD-χ² (sd_chi2) or ADP-χ² (adp_chi2)")
