"""A routine is what one training step does. The loop is the same for all of them."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, final

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from divlib.models import BatchEnsemble, Ensemble
from divlib.training.inputs import noise_like
from divlib.training.objective import adversarial, objective
from divlib.training.recipe import Recipe


class Routine(ABC):
    """A step has two halves, so that the second can be replayed as a CUDA graph."""

    model: Ensemble
    steps: int
    optimizers: list[Optimizer]
    bf16: bool = False
    compiled: bool = False

    @abstractmethod
    def plan(self, step: int, images: Tensor) -> tuple[Hashable, list[Tensor]]:
        """On the host: set the learning rates, and return the step's phase and its random inputs."""

    @abstractmethod
    def update(self, phase: Any, images: Tensor, labels: Tensor, *extra: Tensor) -> Tensor:
        """On the device, never waiting for it: train on a batch, and return the curve's statistics."""

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def rate(self, value: float) -> Any:
        """On a GPU a learning rate is a tensor, so that a captured graph sees it change."""
        return torch.tensor(value, device=self.model.device) if self.model.device.type == "cuda" else value


def set_rate(optimizer: Optimizer, value: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["lr"].fill_(value) if isinstance(group["lr"], Tensor) else value


def trainable(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    return [parameter for parameter in parameters if parameter.requires_grad]


@final
class Regularized(Routine):
    """Adam on the cross-entropy minus the weighted regularizers."""

    def __init__(self, model: Ensemble, recipe: Recipe, per_epoch: int, pool: Tensor | None) -> None:
        self.model, self.recipe, self.per_epoch, self.pool = model, recipe, per_epoch, pool
        self.steps = recipe.epochs * per_epoch
        capturable = model.device.type == "cuda"
        self.optimizers = [Adam(self._groups(), self.rate(recipe.lr), fused=True, capturable=capturable)]
        self._compiled_objective: Any = None

    def _groups(self) -> list[dict[str, Any]]:
        """The mean over members divides an own parameter's gradient by M. Dividing its weight decay and Adam's ε
        likewise makes an independent Deep Ensemble equal M single runs."""
        model, decay = self.model, self.recipe.weight_decay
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

    def plan(self, step: int, images: Tensor) -> tuple[str, list[Tensor]]:
        recipe = self.recipe
        set_rate(self.optimizers[0], recipe.rate(recipe.lr, step, self.steps, step // self.per_epoch))
        phase = "both" if not recipe.ortho_init else "regularizer" if step < recipe.ortho_init * self.steps else "task"
        return phase, [noise_like(images, recipe, step, self.pool)] if recipe.uses_noise and phase != "task" else []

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
