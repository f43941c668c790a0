"""3×3 convolutions by convolution.c."""

import ctypes
import math
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from divlib.models.kernels import compiler
from divlib.models.kernels.normalisation import Norm
from divlib.models.kernels.tensors import (
    add_and_activate,
    channels_last,
    needs_plain_gradients,
    plain_gradients,
    suits_kernels,
)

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
    supported = (
        suits_kernels(input, weight, bias, shortcut)
        and fits(weight, input.shape[1], stride, padding, dilation, groups)
        and (bias is None or bias.shape == weight.shape[:1])
    )
    kernels = compiler.library_for(*weight.shape[:2]) if supported else None
    if kernels:
        layer = Convolution(kernels, input, weight, _square(stride))
        bias = None if bias is None else bias.contiguous()
        if not torch.is_grad_enabled() and (shortcut is None or shortcut.shape == layer.size):
            return layer.forward(layer.output(), bias=bias, shortcut=shortcut, relu=relu)
        y = _Convolution.apply(input, weight, bias, layer.stride, kernels)
    else:
        y = torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    return add_and_activate(y, shortcut, relu)


def fits(weight: Tensor, inputs: int, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    plain = _square(stride) in (1, 2) and _square(padding) == _square(dilation) == groups == 1
    return plain and weight.shape[1:] == (inputs, 3, 3) and max(weight.shape) <= WIDEST


def _square(value: Any) -> Any:
    return value[0] if isinstance(value, tuple | list) and len(set(value)) == 1 else value


@cache
def _winograd_matrix() -> Tensor:
    """Takes a filter's 9 weights to its 36 planes: Lavin and Gray's G along both axes, for the C file's points."""
    points = [0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    axis = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return torch.kron(axis, axis).float()


class Convolution:
    """One convolution of x. For `before`, `after` and `add`, see convolution.c."""

    def __init__(self, kernels: ctypes.CDLL, x: Tensor, weight: Tensor, stride: int) -> None:
        images, inputs, height, width = x.shape
        outputs = len(weight)
        self.kernels = kernels
        self.x = x
        self.weight = weight
        self.stride = stride
        self.winograd = stride == 1 and min(height, width) > 2
        self.shape = (ctypes.c_long * 7)(images, height, width, inputs, outputs, stride, self.winograd)
        self.size = images, outputs, math.ceil(height / stride), math.ceil(width / stride)

    def output(self) -> Tensor:
        return torch.empty(self.size, dtype=self.x.dtype, device=self.x.device, memory_format=torch.channels_last)

    def forward(
        self,
        y: Tensor,
        *,
        bias: Tensor | None = None,
        shortcut: Tensor | None = None,
        relu: bool = False,
        before: Norm | None = None,
        after: Norm | None = None,
    ) -> Tensor:
        taps = self.weight.permute(2, 3, 1, 0)
        filters = _winograd_matrix() @ taps.reshape(9, -1) if self.winograd else taps.contiguous()
        shortcut = None if shortcut is None else channels_last(shortcut)
        compiler.call(self.kernels, "convolve", self.shape, self.x, filters, bias, shortcut, relu, y, before, after)
        return y

    def backward(
        self,
        dy: Tensor,
        dx: Tensor | None,
        learns: bool,
        *,
        add: bool = False,
        before: Norm | None = None,
        after: Norm | None = None,
    ) -> Tensor | None:
        """Fill `dx`, and return the weight's gradient if it `learns`."""
        if self.winograd:
            transposed = _winograd_matrix() @ self.weight.permute(2, 3, 0, 1).reshape(9, -1)
        else:
            transposed = self.weight.permute(0, 2, 3, 1).contiguous()
        parts = dy.new_zeros(torch.get_num_threads(), transposed.numel()) if learns else None
        compiler.call(self.kernels, "convolve_back", self.shape, self.x, transposed, dy, dx, add, parts, before, after)
        if parts is None:
            return None
        total = parts.sum(0) if len(parts) > 1 else parts
        taps = _winograd_matrix().T @ total.view(36, -1) if self.winograd else total
        return taps.view(3, 3, -1, len(self.weight)).permute(3, 2, 0, 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, kernels: ctypes.CDLL) -> Tensor:
        ctx.kernels = kernels
        ctx.stride = stride
        layer = Convolution(kernels, x, weight, stride)
        ctx.save_for_backward(x, weight)
        return layer.forward(layer.output(), bias=bias)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        wanted = ctx.needs_input_grad
        dbias = dy.sum((0, 2, 3)) if wanted[2] else None
        if needs_plain_gradients(dy):
            plain = partial(torch.conv2d, stride=ctx.stride, padding=1)
            return *plain_gradients(plain, (x, weight), dy), dbias, None, None
        dx = torch.empty_like(x) if wanted[0] else None
        dweight = Convolution(ctx.kernels, x, weight, ctx.stride).backward(channels_last(dy), dx, wanted[1])
        return dx, dweight, dbias, None, None
