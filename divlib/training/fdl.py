"""Algorithm 1 of Das and Dutta Roy, for any number of networks."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import final

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adadelta, Optimizer

from divlib.models import FDLEnsemble
from divlib.models.inference import evaluating
from divlib.randomness import stream
from divlib.regularizers import feature_difference
from divlib.training.inputs import augmented
from divlib.training.recipe import Recipe
from divlib.training.speed import Speed
from divlib.training.trainer import Trainer, cross_entropy, set_rate, statistics, trainable


@final
class FDLTrainer(Trainer):
    """Each phase has its own optimiser and a fresh forward pass. A single network has phases 0 and 1 only."""

    model: FDLEnsemble

    def __init__(self, model: FDLEnsemble, recipe: Recipe, per_epoch: int, speed: Speed) -> None:
        super().__init__(model, recipe, per_epoch, speed)
        self.pretraining = math.ceil(recipe.pretrain_epochs * per_epoch)
        self.steps += self.pretraining
        members = trainable(model.own_parameters())
        self.task = self._sgd(members, recipe.lr, recipe.momentum)
        self.similarity = self._sgd(members, recipe.lr, recipe.similarity_momentum)
        self.difference = self._sgd(members, recipe.fdl_lr, recipe.fdl_momentum)
        self.head = self._sgd(model.head.parameters(), recipe.head_lr, recipe.head_momentum)
        self.adadelta = Adadelta(members, self.rate(1.0), capturable=model.device.type == "cuda")
        self.optimizers = [self.task, self.similarity, self.difference, self.head, self.adadelta]

    def _sgd(self, parameters: Iterable[nn.Parameter], lr: float, momentum: float) -> Optimizer:
        nesterov = self.recipe.nesterov and momentum > 0
        decay = self.recipe.weight_decay
        return SGD(parameters, self.rate(lr), momentum, weight_decay=decay, nesterov=nesterov, fused=True)

    def step(self, number: int, images: Tensor, labels: Tensor) -> Tensor:
        recipe = self.recipe
        epoch = max(number - self.pretraining, 0) // self.per_epoch
        similarity_lr = recipe.lr if recipe.similarity_lr is None else recipe.similarity_lr
        set_rate(self.task, recipe.rate(recipe.lr, number, self.steps, epoch))
        set_rate(self.similarity, recipe.rate(similarity_lr, number, self.steps, epoch))
        set_rate(self.adadelta, 0.7 ** (number // self.per_epoch))
        pair: tuple[int, ...] | None
        if number < self.pretraining:
            pair = None
        elif epoch < recipe.similarity_delay:
            pair = ()
        else:
            order = torch.randperm(self.model.members, generator=stream(recipe.seed, "pair", number))
            pair = tuple(sorted(order[:2].tolist()))
        return self.fast.run(self.update, pair, augmented(images, recipe, number), labels)

    def update(self, pair: tuple[int, ...] | None, images: Tensor, labels: Tensor) -> Tensor:
        """`pair` is None while pretraining, and then the members, if any, whose losses are drawn together."""
        model = self.model
        weight = self.recipe.fdl_weight
        adadelta = pair is None and self.recipe.pretrain_optimizer == "adadelta"

        with self.fast.autocast():  # phases 0 and 1: each member learns the task
            logits = model(images)
        task = cross_entropy(logits, labels)
        descend(self.adadelta if adadelta else self.task, task * model.members)
        if pair is None or model.members == 1:
            return statistics(task, task, torch.zeros_like(task), logits, labels)

        gradients = nullcontext if weight else torch.no_grad  # the control's gradients are zero
        if pair:  # phase 2: two members' losses are drawn together
            with self.fast.autocast(), gradients():
                first, second = (cross_entropy(model.logits_of(i, images), labels) for i in pair)
            descend(self.similarity, weight * (first - second).square())

        with self.fast.autocast(), gradients():  # phase 3: the members' features are pushed apart
            difference = feature_difference(model.features(images))
        descend(self.difference, -weight * difference)

        with self.fast.autocast(), torch.no_grad(), evaluating(model):  # phase 4: the head learns to combine them
            fixed = model(images)
        head = cross_entropy(model.head_logits(fixed.to(task.dtype))[None], labels)
        descend(self.head, head)
        return statistics(head, task, difference, logits, labels)


def descend(optimizer: Optimizer, loss: Tensor) -> None:
    """One step. Parameters that the loss does not reach still get their weight decay and momentum."""
    optimizer.zero_grad()
    if loss.requires_grad:
        loss.backward()
    for parameter in optimizer.param_groups[0]["params"]:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
