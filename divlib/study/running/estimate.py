"""How long missing runs will take here: a count of their arithmetic, scaled by a few timed steps."""

import math
import time
from collections.abc import Sequence
from functools import cache
from statistics import mode
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from divlib.datasets.builtin import BUILTIN
from divlib.datasets.shapes import Shape
from divlib.spec import Spec
from divlib.spec.building import build_ensemble
from divlib.study.images import data_alone, labelled_images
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


class _Sizes(NamedTuple):
    shape: Shape
    classes: int
    train: int
    test: int


@cache
def _sizes(spec: Spec) -> _Sizes:
    """Those of its data. Only a user's own is loaded, so give a spec's `data_alone`, which runs share."""
    if spec.dataset == "imagenet":
        return _Sizes((3, 224, 224), 1000, 1_281_167, 50_000)
    if known := BUILTIN.get(spec.dataset):
        return _Sizes(known.shape, known.classes, *getattr(known, spec.subset))
    data = labelled_images(spec)
    return _Sizes(data.shape, len(data.classes), len(data.train), len(data.test))


def _flops(spec: Spec) -> float:
    data = _sizes(data_alone(spec))
    recipe = spec.recipe
    passes = float(recipe.epochs)
    if spec.architecture == "fdl":
        passes = recipe.pretrain_epochs + passes * (1 if spec.members == 1 else 2.3 + 2 / spec.members)
    elif recipe.split_batch:
        passes /= spec.members
    elif recipe.uses_noise:
        passes *= 1 + (recipe.ortho_init or 1) * (recipe.noise_batch or recipe.batch_size) / recipe.batch_size
        passes *= 1.7 if recipe.noise_source == "adversarial" else 1
    scored = data.test * {"none": 4, "sliced": 14, "full": 120}[spec.shift]
    return _flops_per_image(_network(spec)) * (passes * data.train + scored / 4)


def _network(spec: Spec) -> Spec:
    """The spec without its recipe, so that runs of one network share a count."""
    return Spec(**{name: value for name, value in vars(spec).items() if name not in ("recipe", "id")})


@cache
def _flops_per_image(spec: Spec) -> int:
    data = _sizes(data_alone(spec))
    model = build_ensemble(spec, data.classes, data.shape)
    activations = dict.fromkeys([torch.ops.aten.relu, torch.ops.aten.relu_], _activation_flops)
    with FlopCounterMode(display=False, custom_mapping=activations) as counter:
        model.predict_proba(torch.zeros(1, *data.shape))
    return counter.get_total_flops()


def _activation_flops(shape: torch.Size, out_shape: torch.Size) -> int:
    return FLOPS_PER_ACTIVATION * math.prod(shape)


def _seconds_per_image(spec: Spec, speed: Speed, warm_up: int = 5, timed: int = 5) -> float:
    data = _sizes(data_alone(spec))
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
