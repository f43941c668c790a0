"""3×3 convolutions by convolution.c."""

import ctypes
import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from divlib.models.kernels import compiler
from divlib.models.kernels.tensors import channels_last, differentiable_gradients, finished, suited

WIDEST = 128  # beyond this, the filters outgrow the cache and PyTorch's kernel is often the faster


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    shortcut: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Stands in for `torch.conv2d`, and leaves to it whatever the kernel cannot do."""
    if (
        _square(stride) in (1, 2)
        and _square(padding) == _square(dilation) == groups == 1
        and suited(input, weight, bias, shortcut)
        and weight.shape[1:] == (input.shape[1], 3, 3)
        and (bias is None or bias.shape == weight.shape[:1])
        and max(weight.shape) <= WIDEST
        and (kernels := compiler.library_for(*weight.shape[:2]))
    ):
        bias = weight.new_zeros(len(weight)) if bias is None else bias.contiguous()
        size = (len(input), len(weight), *(math.ceil(side / _square(stride)) for side in input.shape[2:]))
        if not torch.is_grad_enabled() and (shortcut is None or shortcut.shape == size):
            return _Convolution.apply(input, weight, bias, _square(stride), size, kernels, shortcut, relu)
        y = _Convolution.apply(input, weight, bias, _square(stride), size, kernels, None, False)
    else:
        y = torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    return finished(y, shortcut, relu)


def _square(value: Any) -> Any:
    return value[0] if isinstance(value, tuple | list) and len(set(value)) == 1 else value


@cache
def _winograd_matrix() -> Tensor:
    """Takes a filter's 9 weights to its 36 planes: Lavin and Gray's G along both axes, for the C file's points."""
    points = [0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    axis = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return torch.kron(axis, axis).float()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        stride: int,
        size: tuple[int, ...],
        kernels: ctypes.CDLL,
        shortcut: Tensor | None,
        relu: bool,
    ) -> Tensor:
        (images, inputs, height, width), outputs = x.shape, len(weight)
        ctx.kernels, ctx.stride, ctx.winograd = kernels, stride, stride == 1 and min(height, width) > 2
        ctx.shape = (ctypes.c_long * 7)(images, height, width, inputs, outputs, stride, ctx.winograd)
        ctx.save_for_backward(x, weight, bias)
        y = torch.empty(size, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        taps = weight.permute(2, 3, 1, 0)
        filters = _winograd_matrix() @ taps.reshape(9, -1) if ctx.winograd else taps.contiguous()
        shortcut = None if shortcut is None else channels_last(shortcut)
        compiler.call(kernels, "convolve", ctx.shape, x, filters, bias, shortcut, relu, y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias), unused = ctx.saved_tensors, (None,) * 5
        if torch.is_grad_enabled():
            plain = partial(torch.conv2d, stride=ctx.stride, padding=1)
            return *differentiable_gradients(plain, (x, weight, bias), dy), *unused
        if ctx.winograd:
            transposed = _winograd_matrix() @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        else:
            transposed = weight.permute(0, 2, 3, 1).contiguous()
        dx, dweight = torch.empty_like(x) if ctx.needs_input_grad[0] else None, None
        parts = x.new_zeros(torch.get_num_threads(), transposed.numel()) if ctx.needs_input_grad[1] else None
        compiler.call(ctx.kernels, "convolve_back", ctx.shape, x, transposed, channels_last(dy), dx, parts)
        if parts is not None:
            total = parts.sum(0) if len(parts) > 1 else parts
            taps = _winograd_matrix().T @ total.view(36, -1) if ctx.winograd else total
            dweight = taps.view(3, 3, -1, len(weight)).permute(3, 2, 0, 1)
        return dx, dweight, dy.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None, *unused
