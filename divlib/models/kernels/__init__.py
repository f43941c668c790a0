"""Faster CPU kernels for narrow networks. They differ from PyTorch's only in rounding."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from divlib.models.kernels.block import residual, shortcut
from divlib.models.kernels.compiler import available
from divlib.models.kernels.convolution import conv2d
from divlib.models.kernels.normalisation import batch_norm
from divlib.models.kernels.tensors import finished

__all__ = ["VERSION", "available", "shortcut", "substituted", "whole_block", "with_relu"]

VERSION = "2"  # raised when their speed changes, since records are then no longer alike in their times
_KERNELS: dict[Any, Callable[..., Tensor]] = {torch.conv2d: conv2d, F.batch_norm: batch_norm}


class _Substitute(TorchFunctionMode):
    """`tail` is what the next kernel takes on besides its own work."""

    def __init__(self) -> None:
        super().__init__()
        self.tail: dict[str, Any] = {}

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in _KERNELS:
            return function(*args, **kwargs or {})
        tail, self.tail = self.tail, {}
        return _KERNELS[function](*args, **(kwargs or {}) | tail)


class _Current(threading.local):
    mode: _Substitute | None = None


_current = _Current()


@contextmanager
def substituted(model: Any) -> Iterator[None]:
    """A context in which an ensemble's layers use the kernels wherever they apply."""
    suited = model.device.type == "cpu" and model.memory_format == torch.channels_last and not model.batched
    if _current.mode or not (suited and available()):
        yield
        return
    with _Substitute() as _current.mode:
        try:
            yield
        finally:
            _current.mode = None


def with_relu(layer: nn.Module, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """relu(layer(x) + shortcut). With the kernels it is one operation, unless a hook waits for the layer's output."""
    mode, fusable = _current.mode, type(layer) in (nn.BatchNorm2d, nn.Conv2d) and not layer._forward_hooks
    if mode is None or not fusable or isinstance(x, torch.fx.Proxy):
        return finished(layer(x), shortcut, relu=True)
    mode.tail = {"shortcut": shortcut, "relu": True}
    try:
        y = layer(x)
        # PyTorch suspends the mode in places, such as the backward pass, and then no kernel has taken the tail.
        return finished(y, **mode.tail) if mode.tail else y
    finally:
        mode.tail = {}


def whole_block(x: Tensor, added: int, *layers: nn.Module) -> Tensor | None:
    """A residual block's output in one operation, or None where the kernels cannot give it."""
    if _current.mode is None or isinstance(x, torch.fx.Proxy) or not has_torch_function((x,)):
        return None
    # Through the mode, which is suspended meanwhile: otherwise it would be asked about every shape and pointer.
    return handle_torch_function(residual, (x,), x, added, layers)
