"""Faster CPU convolutions for narrow networks. They differ from PyTorch's only in rounding."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from divlib.models import Ensemble
from divlib.models.kernels.compiler import available
from divlib.models.kernels.convolution import conv2d

__all__ = ["available", "substituted"]


def substituted(model: Ensemble) -> AbstractContextManager[Any]:
    """A context in which the model's convolutions use the kernel wherever it applies."""
    suited = model.device.type == "cpu" and model.memory_format == torch.channels_last and not model.batched
    return _Substitute() if suited and available() else nullcontext()


class _Substitute(TorchFunctionMode):
    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (conv2d if function is torch.conv2d else function)(*args, **kwargs or {})
