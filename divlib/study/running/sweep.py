"""Many runs on one machine: a process for each, a bounded number at a time."""

import multiprocessing
import os
import signal
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from filelock import Timeout

from divlib.spec import Spec
from divlib.study.records import Store
from divlib.study.running.run import run
from divlib.training import Speed
from divlib.training.memory import out_of_memory
from divlib.training.speed import NotCaptured, tune_process

ATTEMPTS = 3  # for a run whose worker is killed


@dataclass
class Worker:
    spec: Spec
    device: str
    process: Any
    pipe: Connection
    progress: tuple[str, int, int] = ("loading", 0, 1)
    ending: tuple[str, str] = ("killed", "its worker was killed")


@dataclass
class Outcome:
    """How each run ended, by id: "finished", "diverged", "stopped" or "failed"; and why, for those that failed."""

    endings: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def devices(jobs: int | None, device: str | None) -> list[str]:
    """A device for each worker. By default there is one worker for each GPU, or else for each core."""
    if device in (None, "cuda") and torch.cuda.device_count():
        gpus = torch.cuda.device_count()
        return [f"cuda:{index % gpus}" for index in range(jobs or gpus)]
    device = str(Speed(device=device).resolved().device)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return [device] * (jobs or (cores if device == "cpu" else 1))


def sweep(
    specs: Sequence[Spec],
    store: Store,
    slots: Sequence[str],
    speed: Speed,
    *,
    minutes: float | None = None,
    reevaluate: bool = False,
    watch: Callable[[list[Worker], Outcome], object] = lambda workers, outcome: None,
) -> Outcome:
    """Run `specs` in order, one in each of `slots` at a time. A run that another sweep holds is left for last.

    After `minutes`, or on Ctrl-C, workers write their checkpoints and stop.
    """
    store.check_writable()
    context = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    context.set_forkserver_preload([__name__, "torch._dynamo"])
    deadline = time.time() + 60 * minutes if minutes is not None else float("inf")
    waiting, free, outcome = deque(specs), list(slots), Outcome()
    workers: list[Worker] = []
    kills: Counter[str] = Counter()
    speeds = dict.fromkeys((spec.id for spec in specs), speed)
    try:
        while workers or (waiting and time.time() < deadline):
            while waiting and free and time.time() < deadline:
                spec, device, (ours, theirs) = waiting.popleft(), free.pop(0), context.Pipe()
                shared = device != "cpu" and min(slots.count(device), len(specs)) > 1
                arguments = (spec, store, replace(speeds[spec.id], device=device), reevaluate, shared, deadline, theirs)
                workers.append(Worker(spec, device, context.Process(target=_work, args=arguments), ours))  # type: ignore[attr-defined]
                workers[-1].process.start()
                theirs.close()
            wait([worker.pipe for worker in workers], timeout=1)
            for worker in [worker for worker in workers if not _listen(worker)]:
                workers.remove(worker)
                free.append(worker.device)
                (ending, reason), spec = worker.ending, worker.spec
                kills[spec.id] += ending == "killed"
                if ending == "held":
                    waiting.append(spec)
                elif ending == "not captured":
                    speeds[spec.id] = replace(speed, graph=False)
                    warnings.warn(f"{spec}: {reason}", NotCaptured, stacklevel=2)
                    waiting.appendleft(spec)
                elif ending == "killed" and kills[spec.id] < ATTEMPTS:
                    waiting.appendleft(spec)
                else:
                    outcome.endings[spec.id] = "failed" if reason else ending
                    outcome.errors |= {spec.id: reason} if reason else {}
            watch(workers, outcome)
    finally:
        for worker in workers:
            worker.pipe.close()  # the worker's next report fails, and it stops
        for worker in workers:
            worker.process.join()
    return outcome


def _listen(worker: Worker) -> bool:
    """Take in a worker's messages, and say whether it is still running."""
    try:
        while worker.pipe.poll():
            kind, message = worker.pipe.recv()
            setattr(worker, kind, message)
    except (EOFError, ConnectionError):
        worker.process.join()
        worker.pipe.close()
        return False
    return True


class _OutOfTime(Exception):
    pass


def _work(
    spec: Spec, store: Store, speed: Speed, reevaluate: bool, shared: bool, deadline: float, pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tune_process()
    warnings.simplefilter("error", NotCaptured)  # a failed capture can leave CUDA unusable, so a new process goes on
    reported = 0.0

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal reported
        # Scoring has no checkpoint, so it is allowed to finish.
        if stage == "training" and done < total and time.time() > deadline:
            raise _OutOfTime
        if time.monotonic() - reported > 0.5:
            pipe.send(("progress", (stage, done, total)))
            reported = time.monotonic()

    try:
        record = run(spec, store, speed, reevaluate=reevaluate, wait=False, shared=shared, progress=progress)
        ending = (record.content["status"], "")
    except Timeout:
        time.sleep(0.5)
        ending = ("held", "")
    except _OutOfTime:
        ending = ("stopped", "")
    except NotCaptured as warning:
        pipe.send(("ending", ("not captured", str(warning))))  # at once: freeing the broken graph may abort the process
        return
    except (BrokenPipeError, ConnectionResetError):
        return
    except Exception as error:
        ending = ("failed", _reason(error))
    with suppress(ConnectionError):
        pipe.send(("ending", ending))


def _reason(error: Exception) -> str:
    if out_of_memory(error):
        return "a run ran out of memory: use fewer --jobs, or a smaller batch_size or size, or fewer members"
    if isinstance(error, ValueError):
        return str(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]
