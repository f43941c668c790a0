"""The layers of divlib's own networks. They are PyTorch's, and call the CPU kernels where those apply."""

from torch import Tensor, fx, nn
from torch.nn.modules import module as every_module

from divlib.models.kernels.convolution import conv2d
from divlib.models.kernels.normalisation import batch_norm
from divlib.models.kernels.tensors import finished, suited


class Conv2d(nn.Conv2d):
    """Can also add a `shortcut` to its output and take the ReLU, in the same pass."""

    def forward(self, x: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        return self._conv_forward(x, self.weight, self.bias, shortcut, relu)

    def _conv_forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, shortcut: Tensor | None = None, relu: bool = False
    ) -> Tensor:
        if self.padding_mode != "zeros":
            return finished(super()._conv_forward(x, weight, bias), shortcut, relu)
        geometry = self.stride, self.padding, self.dilation, self.groups
        return conv2d(x, weight, bias, *geometry, shortcut=shortcut, relu=relu)


class BatchNorm2d(nn.BatchNorm2d):
    """Can also add a `shortcut` to its output and take the ReLU, in the same pass."""

    def forward(self, x: Tensor, shortcut: Tensor | None = None, relu: bool = False) -> Tensor:
        if isinstance(x, fx.Proxy):  # stay one node, as PyTorch's layers do, or the graph would fix the mode
            return x.tracer.create_proxy("call_module", x.tracer.path_of_module(self), (x,), {})
        if not (self.training and suited(x)):
            return finished(super().forward(x), shortcut, relu)
        mean = variance = None
        momentum = self.momentum or 0.0
        if self.track_running_stats and self.num_batches_tracked is not None:
            mean = self.running_mean
            variance = self.running_var
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1 / float(self.num_batches_tracked)
        weights = self.weight, self.bias
        return batch_norm(x, mean, variance, *weights, True, momentum, self.eps, shortcut=shortcut, relu=relu)


class GlobalPool(nn.Module):
    """Permuting first keeps the gradient channels-last; in the other layout it slows every layer below."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).mean((1, 2))


def hooked(layer: nn.Module) -> bool:
    """Whether calling the layer runs anything besides its class's `forward`."""
    return bool(layer._forward_pre_hooks or every_module._global_forward_pre_hooks) or output_is_hooked(layer)


def output_is_hooked(layer: nn.Module) -> bool:
    """The same, but for hooks that see only the layer's input."""
    return bool(
        layer._forward_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
        or "forward" in layer.__dict__
    )
