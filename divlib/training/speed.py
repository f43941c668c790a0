"""Ways to take the same training step sooner. None of them is part of an experiment."""

import ctypes
import os
import platform
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Literal

import torch
from torch import Tensor

from divlib.models import Ensemble
from divlib.text import check_name, first_line
from divlib.training.graphs import Graphs, on_capture_stream

WARM_UP_STEPS = 3


@dataclass(frozen=True, kw_only=True)
class Speed:
    """Where and how to compute. A field left at None is chosen for the device.

    The environment can choose instead, with 0 or 1 in DIVLIB_BF16, DIVLIB_GRAPH, DIVLIB_BATCHED or DIVLIB_STREAMS.
    A network or a regularizer of your own is captured or batched only if you ask for it, in either way.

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

    def resolved(self, ours: bool = True) -> "Speed":
        """With every field chosen. `ours` says whether the networks and the regularizers are all divlib's own."""
        device = pick_device(self.device)
        cuda = device.type == "cuda"
        usual = {
            "bf16": cuda and torch.cuda.get_device_capability(device)[0] >= 8,
            "graph": cuda and ours,
            "batched": "measure" if cuda and ours else False,
            "streams": False,
        }
        chosen = {name: _from_environment(name, value) for name, value in usual.items() if getattr(self, name) is None}
        return replace(self, device=str(device), **chosen)


def _from_environment(path: str, usual: Any) -> Any:
    variable = f"DIVLIB_{path.upper()}"
    value = os.environ.get(variable)
    if not value:
        return usual
    check_name(f"value of {variable}", value, ("0", "1"))
    return value == "1"


def gpus() -> int:
    """How many CUDA devices can be used. `device_count` asks NVML, which also counts those of too old a driver."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def pick_device(name: str | None = None) -> torch.device:
    name = name or ("cuda" if gpus() else "cpu")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise ValueError(f"the device must be cpu, cuda or cuda:N, not {name!r}")
    if kind == "cpu":
        return torch.device("cpu")
    if int(index or 0) >= gpus():
        raise ValueError(f"there is no device {name}: PyTorch can use {gpus()} CUDA devices")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())


def tune_process() -> None:
    """Process-wide settings, for the command line and its workers; importing divlib never changes them."""
    if platform.libc_ver()[0] == "glibc":
        # Otherwise every large tensor is handed back to the kernel when freed, and faulted in again at the next step.
        trim_threshold = -1
        most_mappings = -4  # glibc before 2.35 refuses a large threshold for them
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(most_mappings, 0)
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
    _on_every_thread(partial(torch.set_flush_denormal, True))
    try:
        yield
    finally:
        _on_every_thread(partial(torch.set_flush_denormal, before))


def _on_every_thread(action: Callable[[], object]) -> None:
    """On this thread, and on Linux on the others that PyTorch computes with, each of which has its own float mode."""
    parallel = sys.platform == "linux" and getattr(ctypes.CDLL(None), "GOMP_parallel", None)
    if parallel:
        parallel(ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: action()), None, torch.get_num_threads(), 0)
    else:
        action()


class NotCaptured(UserWarning):
    """A step could not be captured as a CUDA graph."""


class FastPaths:
    """Runs a model's updates as fast as `speed` allows. If compiling or capturing fails, it warns and goes on."""

    def __init__(self, model: Ensemble, speed: Speed) -> None:
        self.model = model
        self.speed = speed
        self.calls: Counter[Hashable] = Counter()
        self.graphs = Graphs()
        self.compile = cache(partial(torch.compile, dynamic=False))

    def autocast(self) -> torch.autocast:
        enabled = bool(self.speed.bf16)
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.compile(function) if self.speed.compile else function

    def run(self, update: Callable[..., Tensor], phase: Hashable, *inputs: Tensor) -> Tensor:
        """`update(phase, *inputs)`. Each phase and size of batch has its own graph."""
        key = phase, inputs[0].shape
        plain = partial(self._on_streams, update, phase)
        self.calls[key] += 1
        if self.speed.graph and key not in self.graphs.replays and self.calls[key] > WARM_UP_STEPS:
            try:
                self.graphs.capture(key, plain, inputs)
            except Exception as error:  # capture fails in many ways, and has changed no weight when it does
                _warn("capture the step as a CUDA graph", error, NotCaptured)
                self.speed = replace(self.speed, graph=False)
        if key in self.graphs.replays:
            return self.graphs.replays[key](*inputs)
        try:
            return plain(*inputs)
        except Exception as error:
            if not self.speed.compile:
                raise
            _warn("compile the loss", error)
            self.speed = replace(self.speed, compile=False)
            return plain(*inputs)

    def _on_streams(self, update: Callable[..., Tensor], phase: Hashable, *inputs: Tensor) -> Tensor:
        """Steps warm up on the very streams that they will be captured on."""
        if not (self.speed.graph and inputs[0].is_cuda):
            return update(phase, *inputs)
        self.model.on_streams = bool(self.speed.streams) and not self.speed.compile
        try:
            with on_capture_stream():
                return update(phase, *inputs)
        finally:
            self.model.on_streams = False


def _warn(action: str, error: Exception, kind: type[Warning] = UserWarning) -> None:
    warnings.warn(f"could not {action}, so it runs plainly: {first_line(error)}", kind, stacklevel=2)
