"""The measurements. Each runs in a new process, since allocator settings and peak memory belong to the process."""

import getpass
import os
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import divlib
from benchmarks import peer
from divlib.datasets import Split
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.training.speed import tune_process

MEMBERS = 5
BATCH = 128


def prepare(threads: int, tuned: bool) -> None:
    torch.set_num_threads(threads)
    # Code that was compiled for another instruction set on this machine can crash when it is taken from the cache.
    cache = Path(
        tempfile.gettempdir(), f"divlib-inductor-{getpass.getuser()}-{torch.backends.cpu.get_cpu_capability()}"
    )
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    if tuned:
        tune_process()


def _steps(device: str, fast: bool) -> tuple[Split, int, int]:
    """The images, the steps that warm up, and the steps that are timed."""
    warm_up, timed = (4, 4) if device == "cpu" else (10, 200 if fast else 40)
    return divlib.load_dataset("cifar10").train[: (warm_up + timed) * BATCH], warm_up, timed


def train_peer(kind: str, device: str) -> float:
    data, warm_up, timed = _steps(device, fast=False)
    return MEMBERS * BATCH * timed / peer.training_seconds(kind, data, MEMBERS, BATCH, warm_up, device)


def train(device: str, kernels: bool = True, **options: Any) -> float:
    """Member-images a second for five ResNet-20s, augmentation included."""
    data, warm_up, timed = _steps(device, fast=True)
    if not kernels:
        os.environ["DIVLIB_KERNELS"] = "0"
    stamps = []

    def stamp(done: int, total: int) -> None:
        if done in (warm_up, total):
            stamps.append(peer.now())

    model = divlib.DeepEnsemble(divlib.backbone("resnet20", 10), MEMBERS)
    recipe = divlib.Recipe(epochs=1, flip=True)
    divlib.fit(model, data, recipe, speed=divlib.Speed(device=device, **options), progress=stamp)
    return MEMBERS * BATCH * timed / (stamps[1] - stamps[0])


def arithmetic_limit() -> float:
    """Member-images a second if a step held nothing but its multiplications, at the speed of a large matrix product."""
    with FlopCounterMode(display=False) as counter:
        peer.ResNet20()(torch.zeros(2, 3, 32, 32)).sum().backward()
    matrix = torch.ones(2048, 2048)
    repeats = 10
    seconds = timeit.timeit(lambda: matrix @ matrix, setup=lambda: matrix @ matrix, number=repeats) / repeats
    return 2 * len(matrix) ** 3 / seconds / (counter.get_total_flops() / 2)


@torch.no_grad()
def predict(contender: str, device: str) -> float:
    """Member-images a second for the same ensemble."""
    images = divlib.load_dataset("cifar10").test.images[: 8 * BATCH if device == "cpu" else None]
    if contender == "divlib":
        run: Any = divlib.DeepEnsemble(divlib.backbone("resnet20", 10), MEMBERS).to(device).predict_proba
    else:
        ensemble = peer.predictor(contender, MEMBERS, device)

        def run(images: torch.Tensor) -> torch.Tensor:
            return torch.cat([ensemble(batch.to(device) / 255) for batch in images.split(BATCH)]).cpu()

    run(images[:BATCH] if device == "cpu" else images)
    start = peer.now()
    run(images)
    return MEMBERS * len(images) / (peer.now() - start)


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
    model = Selection("cpu").spec(Row(members=members)).build(10, (3, 32, 32)).to(device)
    with tempfile.TemporaryDirectory() as os.environ["DIVLIB_DATA"]:
        start = peer.now()
        divlib.evaluate(model, test, shift=shift)
        seconds = peer.now() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
