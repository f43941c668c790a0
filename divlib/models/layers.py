"""The layers of divlib's own networks. They are PyTorch's, and call the CPU kernels where those apply."""

from torch import Tensor, fx, nn

from divlib.models.internals import hooked, output_is_hooked
from divlib.models.kernels.block import residual
from divlib.models.kernels.convolution import conv2d
from divlib.models.kernels.normalisation import batch_norm
from divlib.models.kernels.prediction import predict, predict_block
from divlib.models.kernels.tensors import add_and_activate, predicting, suits_kernels


class Conv2d(nn.Conv2d):
    """Can also add a `shortcut` to its output and take the ReLU; in prediction, in the same pass."""

    def forward(self, x: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        if predicting() and (y := predict(self, None, x, shortcut, relu)) is not None:
            return y
        if self.padding_mode == "zeros":
            y = conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        else:
            y = super().forward(x)
        return add_and_activate(y, shortcut, relu)


class BatchNorm2d(nn.BatchNorm2d):
    """Can also add a `shortcut` to its output and take the ReLU, in the same pass."""

    def forward(self, x: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        if isinstance(x, fx.Proxy):  # stay one node, as PyTorch's layers do, or the graph would fix the mode
            return x.tracer.create_proxy("call_module", x.tracer.path_of_module(self), (x,), {})
        y = batch_norm(self, x, shortcut, relu)
        return add_and_activate(super().forward(x), shortcut, relu) if y is None else y


class GlobalPool(nn.Module):
    """Permuting first keeps the gradient channels-last; in the other layout it slows every layer below."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).mean((1, 2))


def norm_and_relu(norm: nn.Module, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """relu(norm(x) + shortcut), in one pass where the kernels apply."""
    if type(norm) is BatchNorm2d and norm.training and suits_kernels(x) and not output_is_hooked(norm):
        return norm(x, shortcut=shortcut, relu=True)
    return add_and_activate(norm(x), shortcut, relu=True)


def fused_block(x: Tensor, added: int, *layers: nn.Module) -> Tensor | None:
    """A residual block's output as one operation, from its conv1, bn1, conv2 and bn2; None unless the kernels apply."""
    if not suits_kernels(x) or tuple(map(type, layers)) != (Conv2d, BatchNorm2d) * 2 or any(map(hooked, layers)):
        return None
    return predict_block(x, added, layers) if predicting() else residual(x, added, layers)
