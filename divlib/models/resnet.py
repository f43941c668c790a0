"""The block of a CIFAR ResNet."""

from collections.abc import Callable

from torch import Tensor, nn

from divlib.models.kernels.block import residual, shortcut
from divlib.models.kernels.tensors import finished, suited
from divlib.models.layers import BatchNorm2d, Conv2d, hooked, output_is_hooked


class Block(nn.Module):
    """He et al.'s basic block. Its shortcut has no weights: every second pixel, and zeros for the new channels."""

    def __init__(self, inputs: int, outputs: int, norm: Callable[[int], nn.Module] = BatchNorm2d) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.conv1 = Conv2d(inputs, outputs, 3, 2 if self.added else 1, 1, bias=False)
        self.bn1 = norm(outputs)
        self.conv2 = Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = norm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if (whole := self._in_one_operation(x)) is not None:
            return whole
        y = self.conv2(_with_relu(self.bn1, self.conv1(x)))
        return _with_relu(self.bn2, y, shortcut(x, self.added))

    def _in_one_operation(self, x: Tensor) -> Tensor | None:
        layers = self.conv1, self.bn1, self.conv2, self.bn2
        if suited(x) and tuple(map(type, layers)) == (Conv2d, BatchNorm2d) * 2 and not any(map(hooked, layers)):
            return residual(x, self.added, layers)
        return None


def _with_relu(norm: nn.Module, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
    """relu(norm(x) + shortcut)."""
    if suited(x) and type(norm) is BatchNorm2d and not output_is_hooked(norm):
        return norm(x, shortcut=shortcut, relu=True)
    return finished(norm(x), shortcut, relu=True)
