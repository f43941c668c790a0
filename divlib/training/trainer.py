"""What the loop asks of a way to train, and the pieces that the two ways share."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from divlib.models import Ensemble
from divlib.models.copying import copied
from divlib.randomness import seeded
from divlib.training.recipe import Recipe
from divlib.training.speed import WARM_UP_STEPS, FastPaths, Speed

STATISTICS = ("loss", "cross_entropy", "regularizer", "accuracy")
TIMED_STEPS = 5


class Trainer(ABC):
    """Holds a model's optimisers, and takes its `steps` one at a time."""

    def __init__(self, model: Ensemble, recipe: Recipe, per_epoch: int, speed: Speed) -> None:
        self.model = model
        self.recipe = recipe
        self.per_epoch = per_epoch
        self.steps = recipe.epochs * per_epoch
        self.optimizers: list[Optimizer] = []
        self.fast = FastPaths(model, speed)

    @abstractmethod
    def step(self, number: int, images: Tensor, labels: Tensor) -> Tensor:
        """Train on a batch of uint8 images, and return the `STATISTICS`."""

    def rate(self, value: float) -> Any:
        """On a GPU a learning rate is a tensor, so that a captured graph sees it change."""
        return torch.tensor(value, device=self.model.device) if self.model.device.type == "cuda" else value


def set_rate(optimizer: Optimizer, value: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = group["lr"].fill_(value) if isinstance(group["lr"], Tensor) else value


def trainable(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    return [parameter for parameter in parameters if parameter.requires_grad]


def cross_entropy(logits: Tensor, labels: Tensor, kind: str = "mean") -> Tensor:
    log_probs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    if kind == "ensemble":
        log_probs = log_probs.logsumexp(0, keepdim=True) - math.log(len(logits))
    loss = F.nll_loss(log_probs.flatten(0, 1), labels.expand(log_probs.shape[:2]).flatten())
    return loss * len(logits) if kind == "sum" else loss


def statistics(loss: Tensor, task: Tensor, diversity: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    accuracy = (logits.argmax(-1) == labels).to(loss.dtype).mean()
    return torch.stack([loss, task, diversity, accuracy]).detach()


def batching_wins(model: Ensemble, trainer_for: Callable[[Ensemble], Trainer], images: Tensor, labels: Tensor) -> bool:
    """Whether a copy of the model steps sooner with its members batched than looped."""
    seconds = {False: math.inf, True: math.inf}
    for batched in seconds:
        twin = copied(model)
        twin.batched = batched
        with suppress(RuntimeError), seeded("measure", device=images.device):  # not every layer can be batched
            trainer = trainer_for(twin)
            _seconds(trainer, images, labels, WARM_UP_STEPS + 1)
            seconds[batched] = _seconds(trainer, images, labels, TIMED_STEPS)
    return seconds[True] < seconds[False]


def _seconds(trainer: Trainer, images: Tensor, labels: Tensor, repeats: int) -> float:
    """The time to take the trainer's last step that many times."""
    start = time.perf_counter()
    for _ in range(repeats):
        statistics = trainer.step(trainer.steps - 1, images, labels)
    statistics.cpu()  # waits for the device
    return time.perf_counter() - start
