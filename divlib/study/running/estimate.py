"""How long missing runs will take here: a count of their arithmetic, scaled by a few timed steps."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from statistics import mode

import torch
from torch import Tensor, nn

from divlib.datasets.builtin import BUILTIN, Builtin
from divlib.spec import Spec
from divlib.training import Recipe, Speed, fit
from divlib.training.speed import one_thread

_PER_OUTPUT = 300  # normalising and activating one value takes about as long as this many multiply-adds


def seconds(specs: Sequence[Spec], speed: Speed) -> float:
    """The time for one worker to make all of `specs`, roughly."""
    if not specs:
        return 0.0
    probe = mode(map(_one_plain_member, specs))  # the commonest, since networks differ in their time per multiply-add
    with one_thread():
        return sum(map(_work, specs)) * _seconds_per_image(probe, speed) / _per_image(_network(probe))


def _one_plain_member(spec: Spec) -> Spec:
    return _network(spec).replace(architecture="deep", members=1, batch_size=spec.recipe.batch_size)


def _like(spec: Spec) -> Builtin:
    """A user's data is taken to be like CIFAR-10."""
    imagenet = replace(BUILTIN["cifar10"], shape=(3, 224, 224), full=(1_281_167, 50_000), reduced=(1_281_167, 50_000))
    return (BUILTIN | {"imagenet": imagenet}).get(spec.dataset, BUILTIN["cifar10"])


def _work(spec: Spec) -> float:
    train, test = getattr(_like(spec), spec.subset)
    recipe, passes = spec.recipe, float(spec.recipe.epochs)
    if spec.architecture == "fdl":
        passes = recipe.pretrain_epochs + passes * (1 if spec.members == 1 else 2.3 + 2 / spec.members)
    elif recipe.split_batch:
        passes /= spec.members
    elif recipe.uses_noise:
        passes *= 1 + (recipe.ortho_init or 1) * (recipe.noise_batch or recipe.batch_size) / recipe.batch_size
        passes *= 1.7 if recipe.noise_source == "adversarial" else 1
    scored = test * {"none": 4, "sliced": 14, "full": 120}[spec.shift]
    return _per_image(_network(spec)) * (passes * train + scored / 4)


def _network(spec: Spec) -> Spec:
    """The spec without its recipe, so that runs of one network share a count."""
    return Spec(**{name: value for name, value in vars(spec).items() if name not in ("recipe", "id")})


@cache
def _per_image(spec: Spec) -> float:
    shape = _like(spec).shape
    model, counts = spec.build(_like(spec).classes, shape).eval(), []
    model.batched = spec.architecture == "batch"

    def count(layer: nn.Module, inputs: object, output: Tensor) -> None:
        counts.append(output.numel() * (layer.get_parameter("weight")[0].numel() + _PER_OUTPUT))

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    model.predict_proba(torch.zeros(1, *shape))
    return sum(counts)


def _seconds_per_image(spec: Spec, speed: Speed, warm_up: int = 5, timed: int = 5) -> float:
    shape, size = _like(spec).shape, spec.recipe.batch_size
    images = torch.randint(256, (size * (warm_up + timed), *shape), dtype=torch.uint8, generator=torch.Generator())
    data, stamps = (images, torch.arange(len(images)) % 2), []

    def stamp(done: int, total: int) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        stamps.append(time.perf_counter())

    fit(
        spec.build(_like(spec).classes, shape),
        data,
        Recipe(epochs=1, batch_size=size),
        speed=speed,
        progress=stamp,
    )
    return float(torch.tensor(stamps[warm_up - 1 :], dtype=torch.float64).diff().median()) / size
