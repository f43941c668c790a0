"""Batch norm in training, with a shortcut and a ReLU, by normalisation.h."""

import ctypes
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from divlib.models.kernels import compiler
from divlib.models.kernels.tensors import channels_last, needs_plain_gradients, plain_gradients, suits_kernels

_ARRAYS = "x shortcut dy dshortcut y weight bias running_mean running_var statistics gradients sums"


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


def batch_norm(layer: nn.BatchNorm2d, x: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor | None:
    """layer(x) + shortcut and its ReLU, with or without either; None unless the kernel can."""
    supported = (
        layer.training
        and suits_kernels(x, shortcut)
        and norm_fits(layer, x.shape[1])
        and (shortcut is None or shortcut.shape == x.shape)
        and x.numel() > x.shape[1]
    )
    kernels = supported and compiler.library_for(x.shape[1])
    if not kernels:
        return None
    return _Normalisation.apply(x, layer.weight, layer.bias, shortcut, relu, count_batch(layer), kernels)


def norm_fits(layer: nn.BatchNorm2d, channels: int) -> bool:
    running = [layer.running_mean, layer.running_var] if layer.track_running_stats else []
    return all(
        x is not None and x.is_cpu and x.dtype == torch.float32 and x.shape == (channels,) and x.is_contiguous()
        for x in (layer.weight, layer.bias, *running)
    )


def count_batch(layer: Any) -> dict[str, Any]:
    """Count a batch as PyTorch's layer does, and return the settings that `Norm` takes for it."""
    if not layer.track_running_stats:
        return {"eps": layer.eps}
    count = layer.num_batches_tracked.add_(1)
    return {
        "eps": layer.eps,
        "momentum": 1 / count.item() if layer.momentum is None else layer.momentum,
        "running_mean": layer.running_mean,
        "running_var": layer.running_var,
    }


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
        settings: dict[str, Any],
        kernels: ctypes.CDLL,
    ) -> Tensor:
        y = torch.empty_like(x)
        shortcut = None if shortcut is None else channels_last(shortcut)
        norm = Norm(x, relu, weight=weight, bias=bias, shortcut=shortcut, **settings)
        compiler.call(kernels, "moments", norm)
        compiler.call(kernels, "normalise", norm, y)
        ctx.kernels = kernels
        ctx.relu = relu
        ctx.eps = settings["eps"]
        ctx.added = shortcut is not None
        ctx.save_for_backward(x, weight, bias, norm.found, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, statistics, y = ctx.saved_tensors
        if needs_plain_gradients(dy):
            dy = dy if y is None else dy * (y > 0)
            dshortcut = dy if ctx.needs_input_grad[3] else None
            plain = partial(plain_norm, eps=ctx.eps)
            return *plain_gradients(plain, (x, weight, bias), dy), dshortcut, None, None, None

        dy = channels_last(dy)
        dx = torch.empty_like(x)
        dshortcut = torch.empty_like(x) if ctx.needs_input_grad[3] else None
        y = y if ctx.added else None
        norm = Norm(x, ctx.relu, weight=weight, bias=bias, statistics=statistics, dy=dy, y=y, dshortcut=dshortcut)
        compiler.call(ctx.kernels, "moments_back", norm)
        compiler.call(ctx.kernels, "normalise_back", norm, dx)
        dbias, dweight = norm.found
        return dx, dweight, dbias, dshortcut, None, None, None
