"""One training step of a regularized ensemble, from its batch to the update of its weights."""

from functools import cache
from typing import Any, final

import torch
from torch import Tensor
from torch.optim import Adam

from divlib.models import BatchEnsemble, Ensemble, forward_with_noise
from divlib.models.noise import forward_beside_noise, untracked
from divlib.regularizers import REGULARIZERS
from divlib.training.inputs import noise_like
from divlib.training.recipe import Recipe
from divlib.training.routine import Routine, cross_entropy, set_rate, statistics, trainable

FGSM_STEP = 8 / 255


@final
class Regularized(Routine):
    """Adam on the cross-entropy minus the weighted regularizers."""

    def __init__(self, model: Ensemble, recipe: Recipe, per_epoch: int, pool: Tensor | None) -> None:
        self.model = model
        self.recipe = recipe
        self.per_epoch = per_epoch
        self.pool = pool
        self.steps = recipe.epochs * per_epoch
        capturable = model.device.type == "cuda"
        self.optimizers = [Adam(self._groups(), self.rate(recipe.lr), fused=True, capturable=capturable)]
        self._compiled_objective: Any = None

    def plan(self, step: int, images: Tensor) -> tuple[str, list[Tensor]]:
        recipe = self.recipe
        set_rate(self.optimizers[0], recipe.rate(recipe.lr, step, self.steps, step // self.per_epoch))
        phase = "both" if not recipe.ortho_init else "regularizer" if step < recipe.ortho_init * self.steps else "task"
        noisy = recipe.uses_noise and phase != "task"
        return phase, [noise_like(images, recipe, step, self.pool, self.model)] if noisy else []

    def update(self, phase: str, images: Tensor, labels: Tensor, *extra: Tensor) -> Tensor:
        if self.compiled and self._compiled_objective is None:
            self._compiled_objective = torch.compile(objective, dynamic=False)
        self.optimizers[0].zero_grad()
        with self.autocast():
            if extra and self.recipe.noise_source == "adversarial":
                extra = (adversarial(self.model, self.recipe, images, *extra),)
            function = self._compiled_objective if self.compiled else objective
            loss, statistics = function(self.model, self.recipe, phase, images, labels, *extra)
        loss.backward()
        self.optimizers[0].step()
        return statistics

    def _groups(self) -> list[dict[str, Any]]:
        """The mean over members divides an own parameter's gradient by M. Dividing its weight decay and Adam's ε
        likewise makes an independent Deep Ensemble equal M single runs."""
        model = self.model
        decay = self.recipe.weight_decay
        share = 1 if self.recipe.loss == "sum" else 1 / model.members
        own = set(model.own_parameters())
        free = set(model.factors()) if isinstance(model, BatchEnsemble) else set()
        parameters = trainable(model.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p not in own], "weight_decay": decay},
            {"params": [p for p in parameters if p in own - free], "weight_decay": decay * share, "eps": 1e-8 * share},
            {"params": [p for p in parameters if p in free], "weight_decay": 0, "eps": 1e-8 * share},
        ]
        return [group for group in groups if group["params"]]


def objective(
    model: Ensemble, recipe: Recipe, phase: str, images: Tensor, labels: Tensor, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The loss, and the statistics of the learning curve. `phase` is "both", "regularizer" or "task"."""
    noise_logits = None
    if recipe.split_batch:
        usable = len(images) - len(images) % model.members
        logits = model.forward_split(images[:usable])
        labels = labels[:usable].view(model.members, -1)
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
        for term in recipe.declarations:
            if term.function and phase != "task":
                diversity = diversity + recipe.weight(term) * term(reads[term.on](), labels, recipe)
    loss = -diversity if phase == "regularizer" else task - diversity
    return loss, statistics(loss, task, diversity, logits, labels)


def adversarial(model: Ensemble, recipe: Recipe, images: Tensor, noise: Tensor) -> Tensor:
    """One FGSM step that lowers the members' diversity on the noise, leaving the model as it was."""
    noise = noise.detach().requires_grad_()
    with untracked(model):
        _, logits = forward_with_noise(model, images, recipe.noise_mode, noise=noise)
    term = next(term for term in recipe.declarations if term.on == "noise" and term.function)
    diversity = term(logits, None, recipe)
    return (noise - FGSM_STEP * torch.autograd.grad(diversity, noise)[0].sign()).clamp(0, 1).detach()


def check_feasible(recipe: Recipe, members: int, classes: int) -> None:
    """Raise now what the built-in regularizers would raise at the first step."""
    if members < 2 and recipe.has_loss:
        raise ValueError(f"the regularizer {recipe.regularizer} needs at least 2 members")
    for name in filter(REGULARIZERS.__contains__, recipe.terms):
        _try(name, members, classes)


@cache
def _try(name: str, members: int, classes: int) -> None:
    if (term := REGULARIZERS[name]).function and term.on != "weights":
        term(torch.zeros(members, 1, classes), torch.zeros(1, dtype=torch.int64), Recipe())
