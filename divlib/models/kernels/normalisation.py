"""Batch norm in training, with a shortcut and a ReLU, by normalisation.h."""

import ctypes
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from divlib.models.kernels import compiler
from divlib.models.kernels.tensors import (
    add_and_activate,
    channels_last,
    needs_plain_gradients,
    plain_gradients,
    suits_kernels,
)

_ARRAYS = "x shortcut dy dshortcut y weight bias running_mean running_var statistics gradients sums"


class Settings(NamedTuple):
    """What a batch norm has besides its weight and bias."""

    running_mean: Tensor | None
    running_var: Tensor | None
    momentum: float
    eps: float

    def fit(self, channels: int, weight: Tensor | None, bias: Tensor | None) -> bool:
        running = [] if self.running_mean is self.running_var is None else [self.running_mean, self.running_var]
        return all(
            x is not None and x.is_cpu and x.dtype == torch.float32 and x.shape == (channels,) and x.is_contiguous()
            for x in (weight, bias, *running)
        )


class Norm(ctypes.Structure):
    """The C structure of that name, for one direction. `found` is what that direction fills: the `statistics`,
    or where those are given, the `gradients`."""

    _fields_ = (
        *((name, ctypes.c_long) for name in ("rows", "channels", "relu")),
        *((name, ctypes.c_double) for name in ("eps", "momentum")),
        *((name, ctypes.c_void_p) for name in _ARRAYS.split()),
    )

    def __init__(self, x: Tensor, relu: bool, eps: float = 0, momentum: float = 0, **arrays: Tensor | None) -> None:
        channels = x.shape[1]
        sums = x.new_zeros(torch.get_num_threads(), 2, channels, dtype=torch.float64)
        found = "gradients" if "statistics" in arrays else "statistics"
        self.found = x.new_empty(2, channels)
        self.arrays = {"x": x, "sums": sums, found: self.found, **arrays}  # kept alive
        pointers = {name: array.data_ptr() for name, array in self.arrays.items() if array is not None}
        super().__init__(x.numel() // channels, channels, relu, eps, momentum, **pointers)


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    shortcut: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Stands in for `F.batch_norm`, and leaves to it whatever the kernel cannot do."""
    settings = Settings(running_mean, running_var, momentum, eps)
    supported = (
        training
        and suits_kernels(input, shortcut)
        and settings.fit(input.shape[1], weight, bias)
        and (shortcut is None or shortcut.shape == input.shape)
        and input.numel() > input.shape[1]
    )
    kernels = compiler.library_for(input.shape[1]) if supported else None
    if kernels:
        return _Normalisation.apply(input, weight, bias, shortcut, relu, settings, kernels)
    y = F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)
    return add_and_activate(y, shortcut, relu)


def plain_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """PyTorch's own, on the batch's statistics."""
    return torch.batch_norm(x, weight, bias, None, None, True, 0, eps, False)


class _Normalisation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        relu: bool,
        settings: Settings,
        kernels: ctypes.CDLL,
    ) -> Tensor:
        y = torch.empty_like(x)
        shortcut = None if shortcut is None else channels_last(shortcut)
        norm = Norm(x, relu, weight=weight, bias=bias, shortcut=shortcut, **settings._asdict())
        compiler.call(kernels, "moments", norm)
        compiler.call(kernels, "normalise", norm, y)
        ctx.kernels = kernels
        ctx.relu = relu
        ctx.eps = settings.eps
        ctx.added = shortcut is not None
        ctx.save_for_backward(x, weight, bias, norm.found, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, statistics, y = ctx.saved_tensors
        unused = (None,) * 3
        if needs_plain_gradients(dy):
            dy = dy if y is None else dy * (y > 0)
            dshortcut = dy if ctx.needs_input_grad[3] else None
            return (
                *plain_gradients(partial(plain_norm, eps=ctx.eps), (x, weight, bias), dy),
                dshortcut,
                *unused,
            )

        dy = channels_last(dy)
        dx = torch.empty_like(x)
        dshortcut = torch.empty_like(x) if ctx.needs_input_grad[3] else None
        y = y if ctx.added else None
        norm = Norm(x, ctx.relu, weight=weight, bias=bias, statistics=statistics, dy=dy, y=y, dshortcut=dshortcut)
        compiler.call(ctx.kernels, "moments_back", norm)
        compiler.call(ctx.kernels, "normalise_back", norm, dx)
        dbias, dweight = norm.found
        return dx, dweight, dbias, dshortcut, *unused
