"""Convolutions in inference mode, which fold their batch norm and transform their filters once for all calls.

What was prepared is used only while the tensors that it came from hold the same bytes, so no way of changing them can
make it stale. A tensor's version would miss a change through `.data`, NumPy or the C kernels.
"""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from divlib.models.kernels import compiler
from divlib.models.kernels.block import shortcut
from divlib.models.kernels.convolution import SMALLEST, WIDEST, Convolution, has_few_pixels, kernels_for
from divlib.models.kernels.tensors import channels_last, suits_kernels


class _Prepared(NamedTuple):
    source: list[Any]
    kernels: ctypes.CDLL
    filters: Tensor
    bias: Tensor | None


_PREPARED: WeakKeyDictionary[nn.Module, _Prepared] = WeakKeyDictionary()  # so that no copy or file of a layer has it


def predict_block(x: Tensor, added: int, layers: Sequence[Any]) -> Tensor | None:
    """The output of a block whose `layers` are conv1, bn1, conv2 and bn2; None if they must run one by one."""
    conv1, bn1, conv2, bn2 = layers
    y = None if bn1.training or bn2.training else predict(conv1, bn1, x, None, relu=True)
    return None if y is None else predict(conv2, bn2, y, shortcut(x, added), relu=True)


def predict(conv: nn.Conv2d, norm: Any, x: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor | None:
    """norm(conv(x)) + shortcut and its ReLU, with or without a norm and a shortcut; None unless the kernel can."""
    if has_few_pixels(x):
        return None
    weight = conv.weight
    tensors = [weight, conv.bias]
    if norm is not None:
        tensors += norm.running_mean, norm.running_var, norm.weight, norm.bias
    if not (weight.shape[0] <= WIDEST and suits_kernels(x, shortcut, *tensors) and compiler.available()):
        return None
    _, channels, height, width = x.shape
    geometry = conv.stride, conv.padding, conv.dilation, conv.groups
    settings = channels, min(height, width) >= SMALLEST, weight.shape, geometry, conv.padding_mode, norm and norm.eps
    source = [settings, *map(_contents, tensors)]
    prepared = _PREPARED.get(conv)
    if prepared is None or prepared.source != source:
        prepared = _prepare(conv, norm, x, source)
        if prepared is None:
            return None
        _PREPARED[conv] = prepared
    layer = Convolution(prepared.kernels, x, weight, conv.stride)
    if shortcut is not None and shortcut.shape != layer.size:
        return None
    return layer.forward(layer.output(), prepared.filters, bias=prepared.bias, shortcut=shortcut, relu=relu)


def kernels_of(conv: nn.Conv2d, inputs: int) -> ctypes.CDLL | None:
    """The kernels, if they can do this layer on so many channels."""
    if conv.padding_mode != "zeros" or not conv.weight.is_cpu:
        return None
    return kernels_for(inputs, conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)


def folded_weights(conv: nn.Conv2d, norm: Any) -> tuple[nn.Parameter, nn.Parameter] | None:
    """The weight and bias of the one convolution that does the work of both, if the norm has running statistics."""
    if norm.running_mean is None or norm.running_var is None or len(norm.running_mean) != len(conv.weight):
        return None
    statistics = norm.running_mean, norm.running_var, norm.eps
    return fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)


def _prepare(conv: nn.Conv2d, norm: Any, x: Tensor, source: list[Any]) -> _Prepared | None:
    kernels = kernels_of(conv, x.shape[1])
    if kernels is None:
        return None
    weights = (conv.weight, conv.bias) if norm is None else folded_weights(conv, norm)
    if weights is None:
        return None
    weight, bias = weights
    filters = Convolution(kernels, x, weight, conv.stride).filters()
    return _Prepared(source, kernels, filters.clone(), None if bias is None else bias.clone())


def _contents(tensor: Tensor | None) -> bytes | None:
    if tensor is None:
        return None
    dense = channels_last(tensor) if tensor.ndim == 4 else tensor.contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)
