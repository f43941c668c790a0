"""Run divlib beside its peers. It prints the tables of the manual's Speed page, and its progress as standard error."""

import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import torch
import typer

import divlib
from benchmarks import cases, timing, wide
from benchmarks.runtimes import RUNTIMES
from benchmarks.timing import Bench, Contender
from divlib.models import kernels
from divlib.study.running.environment import hardware
from divlib.text import check_name

PARTS = ("training", "prediction", "wide-prediction", "wide-training", "commands", "evaluation")
GPU_VARIANTS: dict[str, dict[str, Any]] = {
    "in float32": {"bf16": False},
    "looped": {"batched": False, "streams": False},
    "looped, on streams": {"batched": False, "streams": True},
    "batched": {"batched": True},
    "without a graph": {"graph": False},
}
BF16 = ", bfloat16"  # ends the name of a peer that is not in float32


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(PARTS)}. By default not the last.")] = None,
    device: Annotated[str | None, typer.Option(help="By default CUDA, if it is there.")] = None,
    threads: Annotated[int, typer.Option(min=1)] = 1,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    variants: Annotated[bool, typer.Option(help="Also train with each of divlib's fast paths off.")] = True,
    compile: Annotated[bool, typer.Option(help="Also train divlib with torch.compile.")] = False,
    bfloat16: Annotated[bool | None, typer.Option(help="Add peers in bfloat16. By default where it is native.")] = None,
    cpu_time: Annotated[bool, typer.Option(help="Count CPU time, for one thread on a busy machine.")] = False,
) -> None:
    speed = divlib.Speed(device=device).resolved()
    where = str(speed.device)
    gpu = where != "cpu"
    parts = parts or list(PARTS[:2] if gpu else PARTS[:-1])
    for part in parts:
        check_name("part", part, PARTS)
    if bfloat16 is None:
        bfloat16 = bool(speed.bf16) if gpu else bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    if cpu_time:
        os.environ[timing.CPU_TIME] = "1"
    divlib.load_dataset("cifar10")
    kernels.available()  # so that no command is timed while it builds them
    machine = hardware(torch.device(where)) + ("" if gpu else f" ({torch.backends.cpu.get_cpu_capability()})")
    clock = "CPU time" if cpu_time else "the clock"
    print(f"{machine}, PyTorch {torch.__version__}. Threads: {threads}. Rounds: {rounds}, timed by {clock}.")

    with closing(Bench(threads, rounds)) as bench, tempfile.TemporaryDirectory() as scratch:
        if "training" in parts:
            rates(bench, "Training five ResNet-20s", training(where, bfloat16, variants, compile))
        if "prediction" in parts:
            count = 10_000 if gpu else 512
            rates(bench, f"Five ResNet-20s on {count:,} images", prediction(where, count, bfloat16))
            rates(bench, "Five ResNet-20s on one image", prediction(where, 1, bfloat16))
        if "wide-prediction" in parts:
            beside_plain(bench, "`predict_proba` with two members", wide.predicting())
        if "wide-training" in parts:
            beside_plain(bench, "A step of `fit` with two members", wide.training())
        if "commands" in parts:
            beside_plain(bench, "The command line with two members", wide.commands(Path(scratch)))
    if "evaluation" in parts:
        evaluation(where, threads)


def training(device: str, bfloat16: bool, variants: bool, compile: bool) -> dict[str, Contender]:
    """The loops get divlib's settings too, so that they are the hardest peers."""
    gpu = device != "cpu"

    def ours(tuned: bool = True, **options: Any) -> Contender:
        return Contender.of(cases.train, device, tuned=tuned, **options)

    contenders = {"divlib": ours()}
    if variants and gpu:
        contenders |= {f"divlib, {label}": ours(**options) for label, options in GPU_VARIANTS.items()}
    if variants and not gpu:
        contenders["divlib, without its kernels"] = ours(kernels=False)
        contenders["divlib, without its allocator settings"] = ours(tuned=False)
    if compile:
        contenders["divlib, compiled"] = ours(compile=True)
    if installed("torchensemble"):
        contenders["TorchEnsemble"] = Contender.of(cases.train_torch_ensemble, device, tuned=gpu)
    for name, options in loops(bfloat16, compiled=True).items():  # last, since compiling takes a minute
        contenders[name] = Contender.of(cases.train_loop, device, tuned=True, **options)
    return contenders


def prediction(device: str, count: int, bfloat16: bool) -> dict[str, Contender]:
    gpu = device != "cpu"
    contenders = {"divlib": Contender.of(cases.predict, device, count, tuned=gpu)}
    if installed("torchensemble"):
        contenders["TorchEnsemble"] = Contender.of(cases.predict_torch_ensemble, device, count, tuned=gpu)
    for name, module in RUNTIMES.items():
        if not gpu and installed(module):
            contenders[name] = Contender.of(cases.predict_runtime, module, count, tuned=True)
    if bfloat16 and "OpenVINO" in contenders:
        contenders["OpenVINO" + BF16] = Contender.of(cases.predict_runtime, "openvino", count, tuned=True, bf16=True)
    for name, options in loops(bfloat16, compiled=count > 1).items():
        contenders[name] = Contender.of(cases.predict_loop, device, count, tuned=True, **options)
    return contenders


def loops(bfloat16: bool, compiled: bool) -> dict[str, dict[str, bool]]:
    plain = "a channels-last loop"
    best = f"{plain} under `torch.compile`" if compiled else plain
    found = {best: {"compiled": compiled, "bf16": False}}
    if bfloat16:
        found[plain + BF16] = {"compiled": False, "bf16": True}
        found[best + BF16] = {"compiled": compiled, "bf16": True}
    return found


def installed(module: str) -> bool:
    if not find_spec(module):
        print(f"{module} is not installed, so it is left out", file=sys.stderr)
    return bool(find_spec(module))


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def rates(bench: Bench, title: str, contenders: dict[str, Contender]) -> None:
    seconds = bench.compare(title, contenders)
    heading(title, "contender", "member-images a second")
    for name, times in seconds.items():
        spread = f" ({1 / max(times):,.0f} to {1 / min(times):,.0f})" if len(times) > 1 else ""
        print(f"| {name} | {1 / median(times):,.0f}{spread} |")
    peers = {name: median(times) for name, times in seconds.items() if not name.startswith("divlib")}
    for precision in ("float32", "bfloat16"):
        if times := [time for name, time in peers.items() if name.endswith(BF16) == (precision == "bfloat16")]:
            ratio = min(times) / median(seconds["divlib"])
            print(f"| **divlib over the fastest {precision} peer** | **{ratio:.2f}** |", flush=True)


def beside_plain(bench: Bench, title: str, rows: Iterable[wide.Row]) -> None:
    heading(title, "job", "divlib, ms", "plain PyTorch, ms", "times as fast")
    for job, *contenders in rows:
        seconds = bench.compare(job, dict(zip(("divlib", "plain PyTorch"), contenders, strict=True)))
        if len(seconds) == len(contenders):
            ours, theirs = (1000 * median(times) for times in seconds.values())
            digits = 1 if ours < 100 else 0
            print(f"| {job} | {ours:,.{digits}f} | {theirs:,.{digits}f} | {theirs / ours:.2f} |", flush=True)


def evaluation(device: str, threads: int) -> None:
    """Each row has a new process, whose peak memory is its own."""
    heading("`divlib.evaluate`, once", "members", "images", "sets", "seconds", "peak MiB")
    for members, count, shift in ((5, 10_000, False), (5, 10_000, True), (50, 10_000, True), (5, 100_000, True)):
        with timing.worker(threads, tuned=True) as worker:
            seconds, memory = worker.submit(cases.evaluate, device, members, count, shift).result()
        print(f"| {members} | {count:,} | {96 if shift else 1} | {seconds:.1f} | {memory:,.0f} |", flush=True)
    with timing.worker(threads, tuned=True) as worker:
        print(f"\nAll 95 corruptions of 1,000 images take {worker.submit(cases.corrupt).result():.1f} CPU seconds.")


if __name__ == "__main__":
    try:
        typer.run(main)
    except ValueError as error:
        sys.exit(f"benchmarks: {error}")
