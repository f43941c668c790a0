"""Ways to take the same training step sooner. None of them is part of an experiment."""

import ctypes
import os
import platform
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from divlib.models.running import on_streams
from divlib.text import check_name
from divlib.training.graphs import capture, on_capture_stream
from divlib.training.routine import Routine

WARM_UP_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class Speed:
    """Where and how to compute. A field left at None is chosen for the device.

    The environment can choose instead, with 0 or 1 in DIVLIB_BF16, DIVLIB_GRAPH, DIVLIB_BATCHED or DIVLIB_STREAMS.

    Attributes:
        device: CUDA if there is one, otherwise the CPU.
        bf16: bfloat16 autocast; on for a GPU that has it.
        graph: replay each step as a CUDA graph; on for a GPU.
        batched: run the members in one go (True) or in turn (False), or "measure" both; a GPU measures.
        streams: within a CUDA graph, run looped members side by side, each on its own stream; off.
        compile: pass the loss through `torch.compile`, which takes a minute or more to start. FDL ignores it.
    """

    device: str | None = None
    bf16: bool | None = None
    graph: bool | None = None
    batched: bool | Literal["measure"] | None = None
    streams: bool | None = None
    compile: bool = False

    def resolved(self) -> "Speed":
        device = pick_device(self.device)
        cuda = device.type == "cuda"
        usual = {
            "bf16": cuda and torch.cuda.get_device_capability(device)[0] >= 8,
            "graph": cuda,
            "batched": "measure" if cuda else False,
            "streams": False,
        }
        chosen = {name: _switch(name, value) for name, value in usual.items() if getattr(self, name) is None}
        return replace(self, device=str(device), **chosen)


def _switch(path: str, usual: Any) -> Any:
    variable = f"DIVLIB_{path.upper()}"
    if not (value := os.environ.get(variable)):
        return usual
    check_name(f"value of {variable}", value, ("0", "1"))
    return value == "1"


def pick_device(name: str | None = None) -> torch.device:
    kind, _, index = (name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise ValueError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= torch.cuda.device_count():
        raise ValueError(f"there is no device {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def tune_process() -> None:
    """Process-wide settings, for the command line and its workers; importing divlib never changes them."""
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every large tensor is handed back to the kernel when freed, and faulted in again at the next step.
        trim_threshold = -1
        mmap_threshold = -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**30)
    torch.backends.cudnn.benchmark = True


@contextmanager
def one_thread() -> Iterator[None]:
    """The order of a sum depends on the number of threads, and a record should not."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def no_subnormals() -> Iterator[None]:
    """Count the smallest floats as 0. Weight decay takes unused weights there, where some processors are slow."""
    before = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


class NotCaptured(UserWarning):
    """A step could not be captured as a CUDA graph."""


class Stepper:
    """Takes a routine's steps as fast as `speed` allows. If compiling or capturing fails, it warns and goes on."""

    def __init__(self, routine: Routine, speed: Speed) -> None:
        self.routine = routine
        self.graph = bool(speed.graph)
        self.streams = bool(speed.streams)
        routine.bf16 = bool(speed.bf16)
        routine.compiled = speed.compile
        self.seen: Counter[Hashable] = Counter()
        self.replays: dict[Hashable, Callable[..., Tensor]] = {}

    def __call__(self, step: int, images: Tensor, labels: Tensor) -> Tensor:
        phase, extra = self.routine.plan(step, images)
        inputs = (images, labels, *extra)
        key = (phase, images.shape)
        self.seen[key] += 1
        if self.graph and key not in self.replays and self.seen[key] > WARM_UP_STEPS:
            try:
                self.replays[key] = capture(partial(self._update, phase), inputs)
            except Exception as error:  # capture fails in many ways, and has changed no weight when it does
                _warn("capture the step as a CUDA graph", error, NotCaptured)
                self.graph = False
        if key in self.replays:
            return self.replays[key](*inputs)
        try:
            return self._update(phase, *inputs)
        except Exception as error:
            if not self.routine.compiled:
                raise
            _warn("compile the loss", error)
            self.routine.compiled = False
            return self._update(phase, *inputs)

    def _update(self, phase: Hashable, *inputs: Tensor) -> Tensor:
        if self.graph and inputs[0].is_cuda:  # steps warm up on the very streams that they will be captured on
            with on_capture_stream(), on_streams() if self.streams and not self.routine.compiled else nullcontext():
                return self.routine.update(phase, *inputs)
        return self.routine.update(phase, *inputs)

    def seconds_per_step(self, images: Tensor, labels: Tensor, repeats: int = 5) -> float:
        """Times the last step of the routine. It trains the model, so give it a copy."""
        for count in (WARM_UP_STEPS + 1, repeats):
            start = time.perf_counter()
            for _ in range(count):
                statistics = self(self.routine.steps - 1, images, labels)
            statistics.cpu()
        return (time.perf_counter() - start) / repeats


def _warn(action: str, error: Exception, kind: type[Warning] = UserWarning) -> None:
    reason = str(error).strip().partition("\n")[0]
    warnings.warn(f"could not {action}, so it runs plainly: {reason}", kind, stacklevel=2)
