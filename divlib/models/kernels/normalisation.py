"""Batch norm in training, with a shortcut and a ReLU, by normalisation.c."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from divlib.models.kernels import compiler
from divlib.models.kernels.tensors import channels_last, differentiable_gradients, finished, suited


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
    if (
        training
        and suited(input, weight, bias, shortcut)
        and all(x is not None and x.shape == input.shape[1:2] and x.is_contiguous() for x in (weight, bias))
        and (shortcut is None or shortcut.shape == input.shape)
        and input.numel() > input.shape[1]
        and (kernels := compiler.library_for(input.shape[1]))
    ):
        running = None if running_mean is None else (running_mean, running_var, momentum)
        return _Normalisation.apply(input, weight, bias, shortcut, relu, eps, running, kernels)
    return finished(
        F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps), shortcut, relu
    )


class _Normalisation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        shortcut: Tensor | None,
        relu: bool,
        eps: float,
        running: tuple[Tensor, Tensor, float] | None,
        kernels: ctypes.CDLL,
    ) -> Tensor:
        rows, channels = x.numel() // len(weight), len(weight)
        centre = x[0, :, x.shape[2] // 2, x.shape[3] // 2].contiguous()  # near the mean, so that little cancels
        offset, square = _moments(kernels, x, centre) / rows
        mean, variance = (centre + offset).float(), (square - offset.square()).clamp_min(0).float()
        if running:
            running[0].lerp_(mean, running[2])
            running[1].lerp_(variance * (rows / (rows - 1)), running[2])
        ctx.kernels, ctx.eps, ctx.mean, ctx.inverse = kernels, eps, mean, (variance + eps).rsqrt()
        y, shortcut = torch.empty_like(x), None if shortcut is None else channels_last(shortcut)
        compiler.call(kernels, "normalise", rows, channels, relu, x, mean, weight * ctx.inverse, bias, shortcut, y)
        ctx.save_for_backward(x, weight, bias, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias, y), dy, unused = ctx.saved_tensors, channels_last(dy), (None,) * 4
        if torch.is_grad_enabled():

            def plain(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
                return torch.batch_norm(x, weight, bias, None, None, True, 0, ctx.eps, False)

            dy = dy if y is None else dy * (y > 0)
            dshortcut = dy if ctx.needs_input_grad[3] else None
            return *differentiable_gradients(plain, (x, weight, bias), dy), dshortcut, *unused

        rows, channels = x.numel() // len(weight), len(weight)
        dbias, product = _moments(ctx.kernels, x, ctx.mean, dy, y).float()
        scale, dweight = weight * ctx.inverse, product * ctx.inverse
        affine = scale, scale * dweight * ctx.inverse / -rows, scale * dbias / -rows
        dx, dshortcut = torch.empty_like(x), torch.empty_like(x) if ctx.needs_input_grad[3] else None
        compiler.call(ctx.kernels, "normalise_back", rows, channels, x, ctx.mean, dy, y, *affine, dx, dshortcut)
        return dx, dweight, dbias, dshortcut, *unused


def _moments(
    kernels: ctypes.CDLL, x: Tensor, centre: Tensor, dy: Tensor | None = None, y: Tensor | None = None
) -> Tensor:
    sums = x.new_zeros(torch.get_num_threads(), 2, len(centre), dtype=torch.float64)
    compiler.call(kernels, "moments", x.numel() // len(centre), len(centre), x, centre, dy, y, sums)
    return sums.sum(0)
