"""Run divlib beside its peer, and print the tables of the manual's Speed page."""

import multiprocessing
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from statistics import median
from typing import Annotated, Any

import torch
import typer

import divlib
from benchmarks import cases
from divlib.study.running.environment import hardware
from divlib.training.speed import pick_device

PEERS = ("VotingClassifier", "FusionClassifier")


def main(
    device: Annotated[str | None, typer.Option(help="By default CUDA, if it is there.")] = None,
    threads: int = 1,
    rounds: int = 3,
    scaling: Annotated[
        bool, typer.Option(help="Also evaluate at ten times the usual size, which takes minutes.")
    ] = True,
    compile: Annotated[bool, typer.Option(help="Also train with torch.compile.")] = False,
) -> None:
    where, peers = str(pick_device(device)), PEERS if find_spec("torchensemble") else ()
    divlib.load_dataset("cifar10")
    print(
        f"{hardware(torch.device(where))}, {threads} thread(s), torch {torch.__version__}; median (range) of {rounds}"
    )

    def measure(case: Callable[..., Any], *arguments: Any, tuned: bool = True) -> Any:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), cases.prepare, (threads, tuned)) as pool:
            return pool.submit(case, *arguments).result()

    def table(title: str, case: Callable[..., float], contenders: dict[str, tuple[Any, ...]]) -> dict[str, float]:
        """The contenders take turns, so that a drift in the machine's speed touches them all."""
        turns = [
            {k: measure(case, *rest, tuned=tuned) for k, (tuned, *rest) in contenders.items()} for _ in range(rounds)
        ]
        rates = {name: [turn[name] for turn in turns] for name in contenders}
        print(f"\n| {title} | member-images a second |\n|---|---|")
        for name, values in rates.items():
            print(f"| {name} | {median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f}) |")
        return {name: median(values) for name, values in rates.items()}

    # Each contender: whether its process is tuned, then the case's arguments. On a GPU, tuning is cuDNN's own search.
    gpu = where != "cpu"
    training: dict[str, tuple[Any, ...]] = {f"TorchEnsemble, {name}": (gpu, name, where, {}) for name in peers}
    if not gpu:
        training |= {
            f"TorchEnsemble, {name}, with divlib's allocator settings": (True, name, where, {}) for name in peers[:1]
        }
        training["the arithmetic limit of direct convolution"] = (True, "limit", where, {})
        training["divlib, without its kernels"] = (True, "divlib", where, {"kernels": False})
        training["divlib, without its allocator settings"] = (False, "divlib", where, {})
    variants = {"looped": {"batched": False}, "batched": {"batched": True}, "no graph": {"graph": False}} if gpu else {}
    variants |= {"compiled": {"compile": True}} if compile else {}
    training |= {f"divlib, {name}": (True, "divlib", where, options) for name, options in variants.items()}
    rates = table("training", cases.train, training | {"divlib": (True, "divlib", where, {})})
    predicting = {f"TorchEnsemble, {name}": (gpu, name, where) for name in peers[:1]}
    table("predicting", cases.predict, predicting | {"divlib": (True, "divlib", where)})

    print(f"\n95 corruptions of 1,000 images: {median(measure(cases.corrupt) for _ in range(rounds)):.1f} CPU seconds")
    if scaling:
        print("\n| members | images | sets | seconds | peak MiB |\n|---|---|---|---|---|")
        for members, count, shift in ((5, 10_000, False), (5, 10_000, True), (50, 10_000, True), (5, 100_000, True)):
            seconds, memory = measure(cases.evaluate, where, members, count, shift)
            print(f"| {members} | {count:,} | {96 if shift else 1} | {seconds:.1f} | {memory:,.0f} |")

    if not peers:
        sys.exit("\nno speed-up to report: TorchEnsemble is not installed (pip install torchensemble)")
    print(f"\ntraining speed-up: {rates['divlib'] / max(rates[f'TorchEnsemble, {name}'] for name in peers):.1f}x")


if __name__ == "__main__":
    try:
        typer.run(main)
    except ValueError as error:
        sys.exit(f"benchmarks: {error}")
