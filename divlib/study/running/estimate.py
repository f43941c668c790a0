"""How long missing runs will take here: a count of their arithmetic, scaled by a few timed steps."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from statistics import mode

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from divlib.datasets.builtin import BUILTIN, Builtin
from divlib.spec import Spec
from divlib.spec.building import build_ensemble
from divlib.study.images import data_alone, is_users, labelled_images
from divlib.training import Recipe, Speed, fit
from divlib.training.speed import one_thread

FLOPS_PER_ACTIVATION = 600  # normalising and activating one value takes about as long as this many operations


def seconds(specs: Sequence[Spec], speed: Speed) -> float:
    """The time for one worker to make all of `specs`, roughly."""
    probe = mode(map(_one_plain_member, specs))  # the commonest, since networks differ in their time per operation
    with one_thread():
        seconds_per_flop = _seconds_per_image(probe, speed) / _flops_per_image(_network(probe))
        return seconds_per_flop * sum(map(_flops, specs))


def _one_plain_member(spec: Spec) -> Spec:
    return _network(spec).replace(architecture="deep", members=1, batch_size=spec.recipe.batch_size)


def _like(spec: Spec) -> Builtin:
    """The sizes of its data."""
    if is_users(spec.dataset):
        return _as_builtin(data_alone(spec))
    imagenet = replace(BUILTIN["cifar10"], shape=(3, 224, 224), full=(1_281_167, 50_000), reduced=(1_281_167, 50_000))
    return BUILTIN.get(spec.dataset, imagenet)


@cache
def _as_builtin(spec: Spec) -> Builtin:
    data = labelled_images(spec)
    sizes = len(data.train), len(data.test)
    return replace(BUILTIN["cifar10"], shape=data.shape, full=sizes, reduced=sizes, classes=len(data.classes))


def _flops(spec: Spec) -> float:
    train, test = getattr(_like(spec), spec.subset)
    recipe = spec.recipe
    passes = float(recipe.epochs)
    if spec.architecture == "fdl":
        passes = recipe.pretrain_epochs + passes * (1 if spec.members == 1 else 2.3 + 2 / spec.members)
    elif recipe.split_batch:
        passes /= spec.members
    elif recipe.uses_noise:
        passes *= 1 + (recipe.ortho_init or 1) * (recipe.noise_batch or recipe.batch_size) / recipe.batch_size
        passes *= 1.7 if recipe.noise_source == "adversarial" else 1
    scored = test * {"none": 4, "sliced": 14, "full": 120}[spec.shift]
    return _flops_per_image(_network(spec)) * (passes * train + scored / 4)


def _network(spec: Spec) -> Spec:
    """The spec without its recipe, so that runs of one network share a count."""
    return Spec(**{name: value for name, value in vars(spec).items() if name not in ("recipe", "id")})


@cache
def _flops_per_image(spec: Spec) -> int:
    data = _like(spec)
    model = build_ensemble(spec, data.classes, data.shape)
    activations = dict.fromkeys([torch.ops.aten.relu, torch.ops.aten.relu_], _activation_flops)
    with FlopCounterMode(display=False, custom_mapping=activations) as counter:
        model.predict_proba(torch.zeros(1, *data.shape))
    return counter.get_total_flops()


def _activation_flops(shape: torch.Size, out_shape: torch.Size) -> int:
    return FLOPS_PER_ACTIVATION * math.prod(shape)


def _seconds_per_image(spec: Spec, speed: Speed, warm_up: int = 5, timed: int = 5) -> float:
    data = _like(spec)
    batch_size = spec.recipe.batch_size
    count = batch_size * (warm_up + timed)
    images = torch.randint(256, (count, *data.shape), dtype=torch.uint8, generator=torch.Generator())
    labels = torch.arange(count) % 2
    stamps = []

    def stamp(done: int, total: int) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        stamps.append(time.perf_counter())

    model = build_ensemble(spec, data.classes, data.shape)
    fit(model, (images, labels), Recipe(epochs=1, batch_size=batch_size), speed=speed, progress=stamp)
    return float(np.median(np.diff(stamps[warm_up - 1 :]))) / batch_size
