"""The loss of a regularized ensemble on one batch."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from divlib import regularizers
from divlib.models import Ensemble, forward_with_noise
from divlib.models.noise import untracked
from divlib.training.recipe import Recipe

FGSM_STEP = 8 / 255


def objective(
    model: Ensemble, recipe: Recipe, phase: str, images: Tensor, labels: Tensor, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The loss, and the statistics of the learning curve. `phase` is "both", "regularizer" or "task"."""
    noise_logits = None
    if recipe.split_batch:
        usable = len(images) - len(images) % model.members
        logits, labels = model.forward_split(images[:usable]), labels[:usable].view(model.members, -1)  # type: ignore[operator]
    elif noise is None:
        logits = model(images)
    else:
        logits, noise_logits = forward_with_noise(model, images, recipe.noise_mode, noise=noise)

    task = cross_entropy(logits, labels, recipe.loss)
    diversity = torch.zeros_like(task)
    if phase != "task":
        for term, weight in recipe.weights.items():
            if term != "noise_only":
                diversity = diversity + weight * _term(term, model, recipe, logits, labels, noise_logits)
    loss = -diversity if phase == "regularizer" else task - diversity
    return loss, statistics(loss, task, diversity, logits, labels)


def cross_entropy(logits: Tensor, labels: Tensor, kind: str = "mean") -> Tensor:
    log_probs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    if kind == "ensemble":
        log_probs = log_probs.logsumexp(0, keepdim=True) - math.log(len(logits))
    loss = F.nll_loss(log_probs.flatten(0, 1), labels.expand(log_probs.shape[:2]).flatten())
    return loss * len(logits) if kind == "sum" else loss


def statistics(loss: Tensor, task: Tensor, diversity: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    return torch.stack([loss, task, diversity, (logits.argmax(-1) == labels).to(loss.dtype).mean()]).detach()


def adversarial(model: Ensemble, recipe: Recipe, images: Tensor, noise: Tensor) -> Tensor:
    """One FGSM step that lowers the members' diversity on the noise, leaving the model as it was."""
    noise = noise.detach().requires_grad_()
    with untracked(model):
        _, logits = forward_with_noise(model, images, recipe.noise_mode, noise=noise)
    diversity = regularizers.sample_diversity(logits) if "sd" in recipe.weights else regularizers.chi2(logits)
    return (noise - FGSM_STEP * torch.autograd.grad(diversity, noise)[0].sign()).clamp(0, 1).detach()


def _term(term: str, model: Ensemble, recipe: Recipe, logits: Tensor, labels: Tensor, noise: Tensor | None) -> Tensor:
    if term in ("sd", "sd_chi2"):
        assert noise is not None
        return regularizers.sample_diversity(noise) if term == "sd" else regularizers.chi2(noise)
    if term in ("adp", "adp_chi2"):
        form = "logdet" if term == "adp" else "chi2"
        return regularizers.adp(
            logits, labels, recipe.adp_alpha, recipe.adp_beta, entropy=recipe.adp_entropy, diversity=form
        )
    if term == "weight_cos":
        return regularizers.weight_cos(model.member_weights())
    return regularizers.negative_correlation(logits) if term == "nc" else regularizers.chi2(logits)


def check_feasible(recipe: Recipe, members: int, classes: int) -> None:
    """Raise now what the regularizers would raise at the first step."""
    if members < 2 and recipe.weights.keys() - {"noise_only"}:
        raise ValueError(f"the regularizer {recipe.regularizer} needs at least 2 members")
    logits, labels = torch.zeros(members, 1, classes), torch.zeros(1, dtype=torch.int64)
    if "sd" in recipe.weights:
        regularizers.sample_diversity(logits)
    for term, form in (("adp", "logdet"), ("adp_chi2", "chi2")):
        if term in recipe.weights:
            regularizers.adp(logits, labels, diversity=form)
