"""3×3 convolutions by convolution.c."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from divlib.models.kernels import compiler
from divlib.models.kernels.normalisation import Norm
from divlib.models.kernels.tensors import (
    channels_last,
    needs_plain_gradients,
    plain_gradients,
    predicting,
    suits_kernels,
)

WIDEST = 128  # beyond this, the filters outgrow the cache and PyTorch's kernel is often the faster
SMALLEST = 3  # side of an image for which Winograd's tiles pay
FEWEST_PIXELS = 32


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    """Stands in for `torch.conv2d`, and leaves to it whatever the kernel cannot do."""
    geometry = stride, padding, dilation, groups
    wanted = not (predicting() and has_few_pixels(input)) and suits_kernels(input, weight, bias)
    kernels = wanted and kernels_for(input.shape[1], weight, bias, *geometry)
    if not kernels:
        return torch.conv2d(input, weight, bias, *geometry)
    return _Convolution.apply(input, None if bias is None else bias.contiguous(), stride, kernels, weight)


def conv2d_in_parts(input: Tensor, weights: Sequence[Tensor], stride: Any, *geometry: Any) -> Tensor | None:
    """Each equal part of the batch through its own weight, with no copy of either; None unless the kernel can."""
    kernels = suits_kernels(input, *weights) and kernels_for(input.shape[1], weights[0], None, stride, *geometry)
    return _Convolution.apply(input, None, stride, kernels, *weights) if kernels else None


def kernels_for(inputs: int, weight: Tensor, bias: Tensor | None, *geometry: Any) -> ctypes.CDLL | None:
    """The kernels, if they can do a convolution of these shapes, with this stride, padding, dilation and groups."""
    supported = fits(weight, inputs, *geometry) and (bias is None or bias.shape == weight.shape[:1])
    return compiler.library_for(*weight.shape[:2]) if supported else None


def has_few_pixels(x: Tensor) -> bool:
    """In the whole batch. Reading Winograd's larger filters from memory then takes longer than PyTorch's kernel."""
    return type(x) is Tensor and x.ndim == 4 and x.numel() < FEWEST_PIXELS * x.shape[1]


def fits(weight: Tensor, inputs: int, stride: Any, padding: Any, dilation: Any, groups: int) -> bool:
    plain = _square(stride) in (1, 2) and _square(padding) == _square(dilation) == groups == 1
    return plain and weight.shape[1:] == (inputs, 3, 3) and max(weight.shape) <= WIDEST


def _square(value: Any) -> Any:
    return value[0] if isinstance(value, (tuple, list)) and len(set(value)) == 1 else value


@cache
def _winograd_matrix() -> Tensor:
    """Takes a filter's 9 weights to its 36 planes: Lavin and Gray's G along both axes, for the C file's points."""
    points = [0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    axis = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return torch.kron(axis, axis).float()


class Convolution:
    """One convolution of x. For `before`, `after` and `add`, see convolution.c."""

    def __init__(self, kernels: ctypes.CDLL, x: Tensor, weight: Tensor, stride: Any) -> None:
        images, inputs, height, width = x.shape
        outputs = weight.shape[0]
        stride = _square(stride)
        self.kernels = kernels
        self.x = x
        self.weight = weight
        self.winograd = stride == 1 and min(height, width) >= SMALLEST
        self.shape = (ctypes.c_long * 7)(images, height, width, inputs, outputs, stride, self.winograd)
        self.size = images, outputs, math.ceil(height / stride), math.ceil(width / stride)

    def output(self) -> Tensor:
        return torch.empty(self.size, dtype=self.x.dtype, device=self.x.device, memory_format=torch.channels_last)

    def filters(self) -> Tensor:
        """The weight as the C code takes it."""
        taps = self.weight.permute(2, 3, 1, 0)
        return _winograd_matrix() @ taps.reshape(9, -1) if self.winograd else taps.contiguous()

    def forward(
        self,
        y: Tensor,
        filters: Tensor | None = None,
        *,
        bias: Tensor | None = None,
        shortcut: Tensor | None = None,
        relu: bool = False,
        before: Norm | None = None,
        after: Norm | None = None,
    ) -> Tensor:
        filters = self.filters() if filters is None else filters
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
    """The batch is in as many equal parts as there are weights."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, bias: Tensor | None, stride: Any, kernels: ctypes.CDLL, *weights: Tensor
    ) -> Tensor:
        ctx.kernels = kernels
        ctx.stride = stride
        ctx.save_for_backward(x, *weights)
        y = Convolution(kernels, x, weights[0], stride).output()
        for weight, x_part, y_part in zip(weights, x.chunk(len(weights)), y.chunk(len(weights)), strict=True):
            Convolution(kernels, x_part, weight, stride).forward(y_part, bias=bias)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights = ctx.saved_tensors
        wants_dx, wants_dbias, _, _, *learning = ctx.needs_input_grad
        dbias = dy.sum((0, 2, 3)) if wants_dbias else None
        if needs_plain_gradients(dy):
            dx, *dweights = plain_gradients(partial(_plain, ctx.stride), (x, *weights), dy)
            return dx, dbias, None, None, *dweights
        count = len(weights)
        dx = torch.empty_like(x) if wants_dx else None
        layers = map(partial(Convolution, ctx.kernels, stride=ctx.stride), x.chunk(count), weights)
        dx_parts = [None] * count if dx is None else dx.chunk(count)
        dweights = list(map(Convolution.backward, layers, channels_last(dy).chunk(count), dx_parts, learning))
        return dx, dbias, None, None, *dweights


def _plain(stride: Any, x: Tensor, *weights: Tensor) -> Tensor:
    parts = zip(x.chunk(len(weights)), weights, strict=True)
    return torch.cat([torch.conv2d(part, weight, None, stride, 1) for part, weight in parts])
