"""The jobs for five ResNet-20s, timed for each member-image; and the cost of evaluation."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

import divlib
from benchmarks import peer, runtimes
from benchmarks.plain import BATCH, ResNet
from benchmarks.timing import Timer, now, timer
from divlib.datasets import Split
from divlib.models import Ensemble
from divlib.spec.building import build_ensemble
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection

MEMBERS = 5


def fit_seconds(model: Ensemble, data: Any, recipe: divlib.Recipe, speed: divlib.Speed, warm_up: int) -> float:
    """The seconds of each of `fit`'s steps after `warm_up`. The last one also closes the epoch."""
    stamps = {}

    def stamp(done: int, total: int) -> None:
        if done in (warm_up, total):
            stamps[done] = now()

    divlib.fit(model, data, recipe, speed=speed, progress=stamp)
    return (stamps[max(stamps)] - stamps[warm_up]) / (max(stamps) - warm_up)


def _steps(device: str, fast: bool) -> tuple[Split, int, int]:
    """The images, the steps that warm up, and the steps that are timed."""
    warm_up, timed = (1, 2) if device == "cpu" else (10, 200 if fast else 40)
    return divlib.load_dataset("cifar10").train[: (warm_up + timed) * BATCH], warm_up, timed


def _ours() -> Ensemble:
    return divlib.DeepEnsemble(divlib.backbone("resnet20", 10), MEMBERS)


def train(device: str, kernels: bool = True, **options: Any) -> Timer:
    data, warm_up, _ = _steps(device, fast=True)
    recipe = divlib.Recipe(epochs=1, flip=True)

    @patch.dict(os.environ, {} if kernels else {"DIVLIB_KERNELS": "0"})
    def seconds() -> float:
        return fit_seconds(_ours(), data, recipe, divlib.Speed(device=device, **options), warm_up) / (MEMBERS * BATCH)

    return seconds


def train_loop(device: str, compiled: bool, bf16: bool) -> Timer:
    return _train_peer(device, peer.Loop(MEMBERS, device, compiled, bf16).fit)


def train_torch_ensemble(device: str) -> Timer:
    return _train_peer(device, partial(peer.fit_torch_ensemble, MEMBERS, device))


def _train_peer(device: str, fit: Callable[[peer.TimedLoader], object]) -> Timer:
    data, warm_up, timed = _steps(device, fast=False)

    def seconds() -> float:
        loader = peer.timed_loader(data, BATCH, warm_up, device)
        fit(loader)
        return sum(loader.passes[-MEMBERS:]) / (MEMBERS * BATCH * timed)

    return seconds


def predict(device: str, count: int) -> Timer:
    return _predict(_ours().to(device).eval().predict_proba, count)


def predict_loop(device: str, count: int, compiled: bool, bf16: bool) -> Timer:
    return _predict(partial(_in_batches, peer.Loop(MEMBERS, device, compiled, bf16).eval(), device), count)


def predict_torch_ensemble(device: str, count: int) -> Timer:
    ensemble = peer.torch_ensemble(MEMBERS, cuda=False)
    ensemble.estimators_.extend(ResNet() for _ in range(MEMBERS))
    return _predict(partial(_in_batches, ensemble.to(device).eval(), device), count)


def predict_runtime(runtime: str, count: int, bf16: bool = False) -> Timer:
    """The runtime must agree with PyTorch, or its time would say nothing."""
    images = divlib.load_dataset("cifar10").test.images[:count]
    model = peer.Loop(MEMBERS, "cpu", compiled=False).eval()
    run = runtimes.predictor(runtime, model, images, bf16)
    found = torch.from_numpy(run(images[:BATCH])[:4])
    torch.testing.assert_close(found, _in_batches(model, "cpu", images[:4]), atol=1e-2 if bf16 else 1e-4, rtol=0)
    return _predict(run, count)


@torch.no_grad()
def _in_batches(model: torch.nn.Module, device: str, images: Tensor) -> Tensor:
    return torch.cat([model(batch.to(device) / 255) for batch in images.split(BATCH)]).cpu()


def _predict(run: Callable[[Tensor], object], count: int) -> Timer:
    images = divlib.load_dataset("cifar10").test.images[:count]
    run(images if torch.cuda.is_initialized() else images[:BATCH])
    return timer(partial(run, images), repeats=20 if count == 1 else 1, units=MEMBERS * count)


def corrupt() -> float:
    """CPU seconds for all 95 corruptions of 1,000 images."""
    images = divlib.load_dataset("cifar10").test.images[:1000]
    start = time.process_time()
    for name in divlib.CORRUPTIONS:
        for severity in range(1, 6):
            divlib.corrupt(images, name, severity)
    return time.process_time() - start


def evaluate(device: str, members: int, count: int, shift: bool) -> tuple[float, float]:
    """The seconds and peak MiB of `divlib.evaluate` for the cpu profile's TreeNet, making its corruptions afresh."""
    import resource  # Unix only

    data = divlib.load_dataset("cifar10").train
    index = torch.arange(count) % len(data)
    test = Split(data.images[index], data.labels[index])
    model = build_ensemble(Selection("cpu").spec(Row(members=members)), 10, (3, 32, 32)).to(device)
    with tempfile.TemporaryDirectory() as os.environ["DIVLIB_DATA"]:
        start = now()
        divlib.evaluate(model, test, shift=shift)
        seconds = now() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
