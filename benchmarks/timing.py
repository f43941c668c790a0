"""Timing contenders in turn, in processes that have divlib's settings or PyTorch's own."""

import getpass
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from divlib.training.speed import tune_process

type Timer = Callable[[], float]  # does a job once more, and returns the seconds for each unit of it
CPU_TIME = "DIVLIB_BENCH_CPU_TIME"  # a variable, so that the workers inherit it
_timers: dict[str, Timer] = {}  # in a worker


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    if os.environ.get(CPU_TIME):
        return time.process_time() + os.times().children_user + os.times().children_system
    return time.perf_counter()


def timer(job: Callable[[], object], repeats: int = 1, units: int = 1) -> Timer:
    def seconds() -> float:
        start = now()
        for _ in range(repeats):
            job()
        return (now() - start) / repeats / units

    return seconds


@dataclass(frozen=True)
class Contender:
    """`case` gets a job ready and returns its timer. `tuned` gives it the settings of divlib's commands."""

    case: Callable[[], Timer]
    tuned: bool = False

    @classmethod
    def of(cls, case: Callable[..., Timer], *arguments: Any, tuned: bool = False, **options: Any) -> "Contender":
        return cls(partial(case, *arguments, **options), tuned)


class Bench:
    """Keeps a process with divlib's settings and one without, so that a round costs no start-up."""

    def __init__(self, threads: int, rounds: int) -> None:
        self.threads = threads
        self.rounds = rounds
        self.workers = {tuned: worker(threads, tuned) for tuned in (False, True)}

    def close(self) -> None:
        for each in self.workers.values():
            each.shutdown()

    def compare(self, title: str, contenders: dict[str, Contender]) -> dict[str, list[float]]:
        """Each one's seconds. They take turns, so that a drift in speed touches them all. One that fails drops out."""
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for turn in range(self.rounds):
            for name in list(seconds):
                contender = contenders[name]
                job = self.workers[contender.tuned].submit(_measure, name, contender.case, turn == self.rounds - 1)
                try:
                    seconds[name].append(job.result())
                    print(f"{title}, round {turn + 1}: {name}: {1000 * job.result():.4g} ms", file=sys.stderr)
                except Exception as error:
                    print(f"{title}: {name} failed: {type(error).__name__}: {error}".splitlines()[0], file=sys.stderr)
                    del seconds[name]
                    self.workers[contender.tuned].shutdown()  # it may have died, or left CUDA unusable
                    self.workers[contender.tuned] = worker(self.threads, contender.tuned)
        if "divlib" not in seconds:
            raise ValueError(f"divlib itself failed at {title}")
        return seconds


def worker(threads: int, tuned: bool) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare, (threads, tuned))


def _prepare(threads: int, tuned: bool) -> None:
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for the commands that it starts
    # Code that was compiled for another instruction set on this machine can crash when it is taken from the cache.
    cache = f"divlib-inductor-{getpass.getuser()}-{torch.backends.cpu.get_cpu_capability()}"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(Path(tempfile.gettempdir(), cache))
    if tuned:
        tune_process()


def _measure(name: str, case: Callable[[], Timer], last: bool) -> float:
    measure = _timers.pop(name, None) or case()
    seconds = measure()
    if not last:
        _timers[name] = measure
    return seconds
