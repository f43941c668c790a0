"""Faster CPU kernels for narrow networks. They differ from PyTorch's only in rounding."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from divlib.models.kernels.compiler import available
from divlib.models.kernels.convolution import conv2d
from divlib.models.kernels.normalisation import batch_norm

__all__ = ["available", "norm_relu", "substituted"]


class _Substitute(TorchFunctionMode):
    """`tail` is what the next batch norm takes on besides its own work."""

    def __init__(self) -> None:
        super().__init__()
        self.tail: dict[str, Any] = {}

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.batch_norm:
            tail, self.tail = self.tail, {}
            return batch_norm(*args, **(kwargs or {}) | tail)
        return (conv2d if function is torch.conv2d else function)(*args, **kwargs or {})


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


def norm_relu(norm: nn.Module, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """relu(norm(x) + shortcut). With the kernels it is one operation, unless a hook waits for the norm's own output."""
    mode = _current.mode
    if mode is None or type(norm) is not nn.BatchNorm2d or norm._forward_hooks or isinstance(x, torch.fx.Proxy):
        y = norm(x)
    else:
        mode.tail = {"shortcut": shortcut, "relu": True}
        try:
            y = norm(x)
            if not mode.tail:  # it was taken on; PyTorch suspends the mode in places, such as the backward pass
                return y
        finally:
            mode.tail = {}
    return (y if shortcut is None else y.add_(shortcut)).relu_()
