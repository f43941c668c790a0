"""A routine is what one training step does. The loop is the same for all of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from divlib.models import Ensemble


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


def cross_entropy(logits: Tensor, labels: Tensor, kind: str = "mean") -> Tensor:
    log_probs = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    if kind == "ensemble":
        log_probs = log_probs.logsumexp(0, keepdim=True) - math.log(len(logits))
    loss = F.nll_loss(log_probs.flatten(0, 1), labels.expand(log_probs.shape[:2]).flatten())
    return loss * len(logits) if kind == "sum" else loss


def statistics(loss: Tensor, task: Tensor, diversity: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    return torch.stack([loss, task, diversity, (logits.argmax(-1) == labels).to(loss.dtype).mean()]).detach()
