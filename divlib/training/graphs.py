"""Capturing a step as a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor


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
    with torch.cuda.stream(side):
        yield
    current.wait_stream(side)


def capture(function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> Callable[..., Tensor]:
    """Record `function` without running it. What is returned replays it on fresh inputs, into one output tensor."""
    if not inputs[0].is_cuda:
        raise RuntimeError("the model is not on a CUDA device")
    static = [tensor.clone() for tensor in inputs]
    graph = torch.cuda.CUDAGraph()
    side = _capture_stream(torch.cuda.current_device())
    # The outer block restores the stream even if the capture ends in an error.
    # A DataLoader's pinning thread may call CUDA meanwhile, which only the "global" mode forbids.
    with on_capture_stream(), torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        output = function(*static)

    def replay(*fresh: Tensor) -> Tensor:
        for target, source in zip(static, fresh, strict=True):
            target.copy_(source)
        graph.replay()
        return output

    return replay
