"""Many runs on one machine: a process for each, a bounded number at a time."""

import ctypes
import math
import multiprocessing
import os
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from functools import partial

import pebble
from filelock import Timeout

from divlib.spec import Spec
from divlib.study.records import Record, Store
from divlib.study.running.run import run
from divlib.training import Speed
from divlib.training.memory import out_of_memory
from divlib.training.speed import NotCaptured, gpus, tune_process

ATTEMPTS = 3  # for a run whose worker is killed


class Status(ctypes.Structure):
    """How far a worker has come, in memory that it shares with its sweep."""

    _fields_ = (("stage", ctypes.c_char * 16), ("done", ctypes.c_long), ("total", ctypes.c_long))


@dataclass
class Worker:
    spec: Spec
    device: str
    status: Status


@dataclass
class Outcome:
    """How each run ended, by id: "finished", "diverged", "stopped" or "failed"; and why, for those that failed."""

    endings: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def fail(self, spec: Spec, reason: str) -> None:
        self.endings[spec.id] = "failed"
        self.errors[spec.id] = reason


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def devices(jobs: int | None, device: str | None) -> list[str]:
    """A device for each worker. By default there is one worker for each GPU, or else for each core."""
    if device in (None, "cuda") and gpus():
        return [f"cuda:{index % gpus()}" for index in range(jobs or gpus())]
    device = str(Speed(device=device).resolved().device)
    return [device] * (jobs or (cores() if device == "cpu" else 1))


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
    # Pebble's type hints say `mp_context`, but it reads `context`, and forks without it.
    work_in_a_process = pebble.concurrent.process(context=context, daemon=False)(_work)  # type: ignore[call-overload]
    deadline = math.inf if minutes is None else time.time() + 60 * minutes
    cancelled = context.RawValue(ctypes.c_bool)
    waiting = deque(specs)
    free = list(slots)
    workers: dict[Future[str], Worker] = {}
    kills: Counter[str] = Counter()
    speeds = {spec.id: speed for spec in specs}
    outcome = Outcome()

    def start(spec: Spec, device: str) -> None:
        shared = device != "cpu" and min(slots.count(device), len(specs)) > 1
        on_device = replace(speeds[spec.id], device=device)
        task = partial(run, spec, store, on_device, reevaluate=reevaluate, wait=False, shared=shared)
        status = context.RawValue(Status, b"loading", 0, 1)
        workers[work_in_a_process(task, status, deadline, cancelled)] = Worker(spec, device, status)

    def conclude(spec: Spec, future: Future[str]) -> None:
        try:
            outcome.endings[spec.id] = future.result()
        except Timeout:
            waiting.append(spec)
        except NotCaptured as warning:
            warnings.warn(f"{spec}: {warning}", NotCaptured, stacklevel=3)
            speeds[spec.id] = replace(speed, graph=False)
            waiting.appendleft(spec)
        except pebble.ProcessExpired:
            kills[spec.id] += 1
            if kills[spec.id] < ATTEMPTS:
                waiting.appendleft(spec)
            else:
                outcome.fail(spec, "its worker was killed")
        except Exception as error:
            outcome.fail(spec, str(error))

    try:
        while workers or (waiting and time.time() < deadline):
            while waiting and free and time.time() < deadline:
                start(waiting.popleft(), free.pop(0))
            for future in wait(workers, timeout=0.5, return_when=FIRST_COMPLETED).done:
                worker = workers.pop(future)
                free.append(worker.device)
                conclude(worker.spec, future)
            watch(list(workers.values()), outcome)
    finally:
        cancelled.value = True
        wait(workers)
    return outcome


class _Stop(Exception):
    pass


def _work(task: Callable[..., Record], status: Status, deadline: float, cancelled: ctypes.c_bool) -> str:
    """Make one run, and say how it ended. Pebble has the process ignore Ctrl-C, so it stops between two steps."""
    tune_process()
    warnings.simplefilter("error", NotCaptured)  # a failed capture can leave CUDA unusable, so a new process goes on
    parent = multiprocessing.parent_process()

    def orphaned() -> bool:
        return parent is not None and not parent.is_alive()

    def progress(stage: str, done: int, total: int) -> None:
        status.stage = stage.encode()
        status.done = done
        status.total = total
        out_of_time = stage == "training" and done < total and time.time() > deadline  # scoring has no checkpoint
        if out_of_time or orphaned() or cancelled.value:
            raise _Stop

    try:
        return task(progress=progress).content["status"]
    except _Stop:
        if orphaned():
            os._exit(0)  # nobody is left to tell
        return "stopped"
    except Timeout:
        time.sleep(0.5)  # or the sweep would ask for the lock again at once
        raise
    except NotCaptured:
        raise
    except Exception as error:  # not every exception can be sent to another process
        raise ValueError(_reason(error)) from error


def _reason(error: Exception) -> str:
    if out_of_memory(error):
        return "a run ran out of memory: use fewer --jobs, or a smaller batch_size or size, or fewer members"
    if isinstance(error, ValueError):
        return str(error)
    return f"{type(error).__name__}: {error}".partition("\n")[0]
