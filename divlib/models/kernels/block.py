"""A residual block in training as one operation, whose batch norms work inside its convolutions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from divlib.models.kernels import compiler
from divlib.models.kernels.convolution import Convolution, fits
from divlib.models.kernels.normalisation import Norm, count_batch, norm_fits, plain_norm
from divlib.models.kernels.tensors import channels_last, needs_plain_gradients, plain_gradients, suits_kernels


def shortcut(x: Tensor, added: int) -> Tensor:
    """x, or where the block adds channels, every second pixel of x between zeros."""
    if not added:
        return x
    pixels = x.permute(0, 2, 3, 1)[:, ::2, ::2]  # permuted for the same reason as in GlobalPool
    return F.pad(pixels, (added // 2, added - added // 2)).permute(0, 3, 1, 2)


def residual(x: Tensor, added: int, layers: Sequence[Any]) -> Tensor | None:
    """The output of a block whose `layers` are conv1, bn1, conv2 and bn2; None if they must run one by one."""
    conv1, bn1, conv2, bn2 = layers
    inputs = x.shape[1]
    outputs = inputs + added
    supported = (
        len(x) > 1
        and _plain_convolution(conv1, x, inputs, outputs, stride=2 if added else 1)
        and _plain_convolution(conv2, x, outputs, outputs, stride=1)
        and all(norm.training and norm.momentum is not None and norm_fits(norm, outputs) for norm in (bn1, bn2))
    )
    kernels = supported and compiler.library_for(inputs, outputs)
    if not kernels:
        return None
    settings = count_batch(bn1), count_batch(bn2)
    weights = conv1.weight, bn1.weight, bn1.bias, conv2.weight, bn2.weight, bn2.bias
    return _Block.apply(x, *weights, added, settings, kernels)


def _plain_convolution(layer: nn.Conv2d, x: Tensor, inputs: int, outputs: int, stride: int) -> bool:
    return (
        layer.bias is None
        and (len(layer.weight), layer.stride, layer.padding_mode) == (outputs, (stride, stride), "zeros")
        and suits_kernels(x, layer.weight)
        and fits(layer.weight, inputs, stride, layer.padding, layer.dilation, layer.groups)
    )


class _Block(torch.autograd.Function):
    """x → conv1 → a → bn1, ReLU → conv2 → b → bn2, shortcut, ReLU → y. Only the named values are stored."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *arguments: Any) -> Tensor:
        filters1, weight1, bias1, filters2, weight2, bias2, ctx.added, ctx.settings, ctx.kernels = arguments
        conv1 = Convolution(ctx.kernels, x, filters1, 2 if ctx.added else 1)
        a = conv1.output()
        b = conv1.output()
        y = conv1.output()
        skipped = channels_last(shortcut(x, ctx.added))
        bn1 = Norm(a, True, weight=weight1, bias=bias1, **ctx.settings[0])
        bn2 = Norm(b, True, weight=weight2, bias=bias2, shortcut=skipped, **ctx.settings[1])
        conv1.forward(a, after=bn1)
        Convolution(ctx.kernels, a, filters2, 1).forward(b, before=bn1, after=bn2)
        compiler.call(ctx.kernels, "normalise", bn2, y)
        ctx.save_for_backward(x, *arguments[:6], a, b, y, bn1.found, bn2.found)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, a, b, y, statistics1, statistics2 = ctx.saved_tensors
        if needs_plain_gradients(dy):
            return *plain_gradients(partial(_plain, ctx.added, ctx.settings), inputs, dy), None, None, None

        x, filters1, weight1, bias1, filters2, weight2, bias2 = inputs
        dy = channels_last(dy)
        between = torch.empty_like(a)
        skipped = torch.empty_like(y)
        bn1 = Norm(a, True, weight=weight1, bias=bias1, statistics=statistics1, dy=between)
        bn2 = Norm(b, True, weight=weight2, bias=bias2, statistics=statistics2, dy=dy, y=y, dshortcut=skipped)
        conv1 = Convolution(ctx.kernels, x, filters1, 2 if ctx.added else 1)
        conv2 = Convolution(ctx.kernels, a, filters2, 1)
        compiler.call(ctx.kernels, "moments_back", bn2)
        dfilters2 = conv2.backward(dy, between, ctx.needs_input_grad[4], before=bn1, after=bn2)
        dx = torch.empty_like(x) if ctx.added else skipped
        dfilters1 = conv1.backward(between, dx, ctx.needs_input_grad[1], add=not ctx.added, after=bn1)
        if ctx.added:
            dx[:, :, ::2, ::2].add_(skipped.narrow(1, ctx.added // 2, x.shape[1]))
        dbias1, dweight1 = bn1.found
        dbias2, dweight2 = bn2.found
        return dx, dfilters1, dweight1, dbias1, dfilters2, dweight2, dbias2, None, None, None


def _plain(added: int, settings: Any, x: Tensor, *weights: Tensor) -> Tensor:
    filters1, weight1, bias1, filters2, weight2, bias2 = weights
    a = torch.conv2d(x, filters1, None, 2 if added else 1, 1)
    b = torch.conv2d(plain_norm(a, weight1, bias1, settings[0]["eps"]).relu(), filters2, None, 1, 1)
    return (plain_norm(b, weight2, bias2, settings[1]["eps"]) + shortcut(x, added)).relu()
