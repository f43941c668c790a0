"""3×3 convolutions by convolution.c."""

import ctypes
import math
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from divlib.models.kernels.compiler import library

LANES = 8  # channels come in multiples of this
WIDEST = 128  # beyond this, the filters outgrow the cache and PyTorch's kernel is often the faster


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
    step = _square(stride)
    if not (step in (1, 2) and _square(padding) == _square(dilation) == groups == 1 and _suits(input, weight)):
        return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
    y = _Convolution.apply(input, weight, step)
    return y if bias is None else y.add_(bias[:, None, None])


def _square(value: Any) -> Any:
    return value[0] if isinstance(value, tuple | list) and len(set(value)) == 1 else value


def _suits(x: Tensor, weight: Tensor) -> bool:
    return (
        all(t.ndim == 4 and t.is_cpu and t.dtype == torch.float32 and t.numel() for t in (x, weight))
        and x.is_contiguous(memory_format=torch.channels_last)
        and weight.shape[1:] == (x.shape[1], 3, 3)
        and all(channels % LANES == 0 and channels <= WIDEST for channels in weight.shape[:2])
        and not torch.is_autocast_enabled("cpu")
    )


@cache
def _winograd_matrix() -> Tensor:
    """Takes a filter's 9 weights to its 36 planes: Lavin and Gray's G along both axes, for the C file's points."""
    points = [0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)]
    rows = [[p**power / math.prod(p - q for q in points if q != p) for power in range(3)] for p in points]
    axis = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return torch.kron(axis, axis).float()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        (images, inputs, height, width), outputs = x.shape, len(weight)
        ctx.winograd = stride == 1 and min(height, width) > 2
        ctx.shape = (ctypes.c_long * 7)(images, height, width, inputs, outputs, stride, ctx.winograd)
        ctx.save_for_backward(x, weight)
        size = (images, outputs, math.ceil(height / stride), math.ceil(width / stride))
        y = torch.empty(size, dtype=x.dtype, device=x.device, memory_format=torch.channels_last)
        taps = weight.permute(2, 3, 1, 0)
        filters = _winograd_matrix() @ taps.reshape(9, -1) if ctx.winograd else taps.contiguous()
        _call("convolve", ctx.shape, x, filters, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        if ctx.winograd:
            transposed = _winograd_matrix() @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        else:
            transposed = weight.permute(0, 2, 3, 1).contiguous()
        dx = torch.empty_like(x) if ctx.needs_input_grad[0] else None
        parts = x.new_zeros(torch.get_num_threads(), transposed.numel()) if ctx.needs_input_grad[1] else None
        _call("convolve_back", ctx.shape, x, transposed, dy.contiguous(memory_format=torch.channels_last), dx, parts)
        if parts is None:
            return dx, None, None
        total = parts.sum(0) if len(parts) > 1 else parts
        taps = _winograd_matrix().T @ total.view(36, -1) if ctx.winograd else total
        return dx, taps.view(3, 3, -1, len(weight)).permute(3, 2, 0, 1), None


def _call(name: str, shape: Any, *tensors: Tensor | None) -> None:
    pointers = [None if tensor is None else ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
    if getattr(library(), name)(shape, torch.get_num_threads(), *pointers):
        raise MemoryError("there is no memory left for a convolution")
