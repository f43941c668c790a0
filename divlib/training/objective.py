"""The loss of a regularized ensemble on one batch."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from divlib.models import Ensemble, forward_with_noise
from divlib.models.noise import forward_beside_noise, untracked
from divlib.regularizers import REGULARIZERS
from divlib.training.recipe import Recipe, declaration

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
    elif recipe.noise_until is not None or not recipe.noise_gradient:
        logits = forward_beside_noise(model, images, noise, recipe.noise_until, recipe.noise_gradient)
    else:
        logits, noise_logits = forward_with_noise(model, images, recipe.noise_mode, noise=noise)

    task = cross_entropy(logits, labels, recipe.loss)
    diversity = torch.zeros_like(task)
    reads: dict[str, Any] = {"images": lambda: logits, "noise": lambda: noise_logits, "weights": model.member_weights}
    with torch.autocast("cuda", enabled=False), torch.autocast("cpu", enabled=False):
        for term in map(declaration, recipe.terms):
            if term.function and phase != "task":
                diversity = diversity + recipe.weight(term) * term(reads[term.on](), labels, recipe)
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
    term = next(term for term in map(declaration, recipe.terms) if term.on == "noise" and term.function)
    diversity = term(logits, None, recipe)
    return (noise - FGSM_STEP * torch.autograd.grad(diversity, noise)[0].sign()).clamp(0, 1).detach()


def check_feasible(recipe: Recipe, members: int, classes: int) -> None:
    """Raise now what the built-in regularizers would raise at the first step."""
    if members < 2 and recipe.has_loss:
        raise ValueError(f"the regularizer {recipe.regularizer} needs at least 2 members")
    for term in (REGULARIZERS[name] for name in recipe.terms if name in REGULARIZERS):
        if term.function and term.on != "weights":
            term(torch.zeros(min(members, 1000), 1, classes), torch.zeros(1, dtype=torch.int64), recipe)
