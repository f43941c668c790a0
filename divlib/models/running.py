"""The ways to run an ensemble's members."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from divlib.models.internals import copy_each, tree_map_only


def run_looped(members: Sequence[Callable[..., Tensor]], *inputs: Any) -> Tensor:
    return torch.stack([member(*inputs) for member in members])


def on_copies(member: nn.Module, *inputs: Any) -> Tensor:
    """Call a member that may edit its inputs in place."""
    return member(*tree_map_only(Tensor, torch.clone, inputs))


def run_on_streams(members: Sequence[Callable[..., Tensor]], *inputs: Any) -> Tensor:
    """The same as `run_looped`, with a CUDA stream for each member, so that small kernels overlap.

    Autograd runs each backward kernel on the stream of its forward one, and joins the streams itself.
    """
    main = torch.cuda.current_stream()
    streams = [_stream(main.device, index) for index in range(len(members))]
    logits = []
    for member, stream in zip(members, streams, strict=True):
        stream.wait_stream(main)
        for tensor in filter(torch.is_tensor, inputs):
            tensor.data.record_stream(stream)  # or its memory could be reused while the member still reads it
        with torch.cuda.stream(stream):
            logits.append(member(*inputs))
    for stream in streams:
        main.wait_stream(stream)
    return torch.stack(logits)


@cache
def _stream(device: torch.device, member: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def run_batched(members: Sequence[nn.Module], *inputs: Any) -> Tensor:
    """The same as `run_looped`, with one grouped kernel for each layer in place of one for each member."""
    parameters = _stack([dict(member.named_parameters()) for member in members])
    own_buffers = [dict(member.named_buffers()) for member in members]
    buffers = _stack(own_buffers)

    def run(*state: dict[str, Tensor]) -> Tensor:
        return torch.func.functional_call(members[0], state, inputs)

    with _WideBatchNorms():
        logits = torch.vmap(run, randomness="different")(parameters, buffers)
    if members[0].training:
        for dtype in dict.fromkeys(stacked.dtype for stacked in buffers.values()):  # mixed types are copied one by one
            names = [name for name in buffers if buffers[name].dtype == dtype]
            rows = [row for name in names for row in buffers[name].detach().unbind()]
            copy_each([own[name] for name in names for own in own_buffers], rows)
    return logits


def _stack(states: Sequence[dict[str, Any]]) -> dict[str, Tensor]:
    return {name: torch.stack([state[name] for state in states]) for name in states[0]}


class _WideBatchNorms(TorchFunctionMode):
    """vmap's own batch norm is unfused, and raises where cuDNN asks for its input's memory format."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_batch_norm if function is F.batch_norm else function)(*args, **kwargs or {})


def _batch_norm(
    x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Tensor:
    options = (training, momentum, eps)
    if torch.compiler.is_compiling():  # the compiler fuses by itself, and cannot trace a vmap rule
        return torch.native_batch_norm(x, weight, bias, mean, var, *options)[0]
    return _WideBatchNorm.apply(x, mean, var, weight, bias, options)


class _WideBatchNorm(torch.autograd.Function):
    """Under vmap, one ordinary batch norm over all members' channels, which autograd then differentiates as usual."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        raise RuntimeError("members cannot be batched if a batch norm has neither a state nor an input of its own")

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        """vmap accepts only a function that has this method."""

    @staticmethod
    def vmap(info: Any, axes: tuple[Any, ...], x: Tensor, *rest: Any) -> tuple[Tensor, int]:
        def wide(tensor: Tensor, axis: int | None, channels: int) -> Tensor:
            if axis is None:
                tensor = tensor.expand(info.batch_size, *tensor.shape)
                axis = 0
            return tensor.movedim(axis, channels).flatten(channels, channels + 1)

        *vectors, options = rest
        vectors = [None if v is None else wide(v, axis, 0) for v, axis in zip(vectors, axes[1:], strict=False)]
        return F.batch_norm(wide(x, axes[0], 1), *vectors, *options).unflatten(1, (info.batch_size, -1)), 1
