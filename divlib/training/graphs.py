"""Capturing a step as a CUDA graph."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from divlib.models.internals import stop_allocating_to_pool


@cache
def _capture_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def on_capture_stream() -> Iterator[None]:
    """The default stream cannot be captured, and autograd, cuBLAS and cuSOLVER keep state for each stream."""
    current = torch.cuda.current_stream()
    side = _capture_stream(torch.cuda.current_device())
    if current == side:
        yield
        return
    side.wait_stream(current)
    with torch.cuda.stream(side):  # this restores the stream, which a failed `torch.cuda.graph` does not
        yield
    current.wait_stream(side)


class Graphs:
    """Steps that were captured as CUDA graphs, by any key. They share one pool of memory, which is as large as the
    largest needs. So a step may keep nothing in it for later, and its output lasts only until the next replay."""

    def __init__(self) -> None:
        self.pool: Any = None
        self.replays: dict[Hashable, Callable[..., Tensor]] = {}

    def capture(self, key: Hashable, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> None:
        """Record `function` without running it. `replays[key]` then runs it on fresh inputs."""
        if not inputs[0].is_cuda:
            raise RuntimeError("the model is not on a CUDA device")
        self.pool = self.pool or torch.cuda.graph_pool_handle()
        static = [tensor.clone() for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        side = _capture_stream(torch.cuda.current_device())
        # A DataLoader's pinning thread may call CUDA meanwhile, which only the "global" mode forbids.
        recording = torch.cuda.graph(graph, self.pool, side, capture_error_mode="thread_local")
        with self._recovering(), on_capture_stream(), recording:
            output = function(*static)

        def replay(*fresh: Tensor) -> Tensor:
            for target, source in zip(static, fresh, strict=True):
                target.copy_(source)
            graph.replay()
            return output

        self.replays[key] = replay

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """After a failed capture, PyTorch 2.11's generator and allocator still take it to be under way."""
        device = torch.cuda.current_device()
        generator = torch.cuda.default_generators[device]
        spare = generator.clone_state()
        try:
            yield
        except BaseException:
            generator.graphsafe_set_state(spare)
            stop_allocating_to_pool(device, self.pool)
            self.replays.clear()  # they are tied to the generator's spoilt state
            raise
