"""Run divlib beside its peers, and print the tables of the manual's Speed page."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import Annotated, Any

import torch
import typer

import divlib
from benchmarks import cases
from divlib.study.running.environment import hardware
from divlib.training.speed import pick_device

TORCH_ENSEMBLES = {f"TorchEnsemble, {name}": name for name in ("VotingClassifier", "FusionClassifier")}
COMPILED = "a channels-last loop under torch.compile"
GPU_VARIANTS: dict[str, dict[str, Any]] = {
    "without bf16": {"bf16": False},
    "looped": {"batched": False, "streams": False},
    "looped, on streams": {"batched": False, "streams": True},
    "batched": {"batched": True},
    "without a graph": {"graph": False},
}


@dataclass(frozen=True)
class Contender:
    """`tuned` gives its process divlib's settings: the allocator's on a CPU, and cuDNN's own search on a GPU."""

    case: Callable[..., Any]
    tuned: bool = True
    peer: bool = False

    def measure(self, threads: int) -> Any:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), cases.prepare, (threads, self.tuned)) as pool:
            return pool.submit(self.case).result()


def main(
    device: Annotated[str | None, typer.Option(help="By default CUDA, if it is there.")] = None,
    threads: int = 1,
    rounds: int = 3,
    variants: Annotated[bool, typer.Option(help="Also train with each of divlib's fast paths off.")] = True,
    scaling: Annotated[bool, typer.Option(help="Also time corruptions and evaluation, which takes minutes.")] = True,
    compile: Annotated[bool, typer.Option(help="Also train divlib with torch.compile.")] = False,
) -> None:
    where = str(pick_device(device))
    gpu = where != "cpu"
    ensembles = TORCH_ENSEMBLES if find_spec("torchensemble") else {}
    divlib.load_dataset("cifar10")
    machine = hardware(torch.device(where)) + ("" if gpu else f" ({torch.backends.cpu.get_cpu_capability()})")
    print(f"{machine}, {threads} thread(s), torch {torch.__version__}; median (range) of {rounds}")
    if not ensembles:
        print("TorchEnsemble is not installed, so the compiled loop is the only peer")

    def ours(tuned: bool = True, **options: Any) -> Contender:
        return Contender(partial(cases.train, where, **options), tuned)

    training = {"divlib": ours()}
    predicting = {"divlib": Contender(partial(cases.predict, "divlib", where))}
    for label, name in ensembles.items():
        training[label] = Contender(partial(cases.train_peer, name, where), tuned=gpu, peer=True)
    for label, name in list(ensembles.items())[:1]:
        predicting[label] = Contender(partial(cases.predict, name, where), tuned=gpu, peer=True)
    if variants and gpu:
        training |= {f"divlib, {label}": ours(**options) for label, options in GPU_VARIANTS.items()}
    if variants and not gpu:
        training["divlib, without its kernels"] = ours(kernels=False)
        training["divlib, without its allocator settings"] = ours(tuned=False)
        training["the arithmetic limit of direct convolution"] = Contender(cases.arithmetic_limit)
    if compile:
        training["divlib, compiled"] = ours(compile=True)
    # It comes last, since compiling takes a minute; and it gets divlib's settings, so that it is the hardest peer.
    training[COMPILED] = Contender(partial(cases.train_peer, "compiled", where), peer=True)
    predicting[COMPILED] = Contender(partial(cases.predict, "compiled", where), peer=True)
    compare("training", training, threads, rounds)
    compare("predicting", predicting, threads, rounds)

    if scaling:
        seconds = median(Contender(cases.corrupt).measure(threads) for _ in range(rounds))
        print(f"\n95 corruptions of 1,000 images: {seconds:.1f} CPU seconds")
        print("\n| members | images | sets | seconds | peak MiB |\n|---|---|---|---|---|")
        for members, count, shift in ((5, 10_000, False), (5, 10_000, True), (50, 10_000, True), (5, 100_000, True)):
            seconds, memory = Contender(partial(cases.evaluate, where, members, count, shift)).measure(threads)
            print(f"| {members} | {count:,} | {96 if shift else 1} | {seconds:.1f} | {memory:,.0f} |", flush=True)


def compare(title: str, contenders: dict[str, Contender], threads: int, rounds: int) -> None:
    """The contenders take turns, so that a drift in the machine's speed touches them all. One that fails drops out."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(1, rounds + 1):
        for name in list(rates):
            try:
                rates[name].append(contenders[name].measure(threads))
                print(f"{title}, round {turn}: {name}: {rates[name][-1]:,.0f}", flush=True)
            except Exception as error:
                print(f"{title}: {name} failed: {type(error).__name__}: {error}".splitlines()[0], flush=True)
                del rates[name]
    if "divlib" not in rates:
        raise ValueError(f"divlib's own {title} failed")
    print(f"\n| {title} | member-images a second |\n|---|---|")
    for name, values in rates.items():
        print(f"| {name} | {median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f}) |")
    if peers := [median(values) for name, values in rates.items() if contenders[name].peer]:
        print(f"\n{title}: {median(rates['divlib']) / max(peers):.2f} times the fastest peer\n", flush=True)


if __name__ == "__main__":
    try:
        typer.run(main)
    except ValueError as error:
        sys.exit(f"benchmarks: {error}")
