"""The block of a CIFAR ResNet."""

from collections.abc import Callable

from torch import Tensor, nn

from divlib.models.kernels import shortcut, whole_block, with_relu


class Block(nn.Module):
    """He et al.'s basic block. Its shortcut has no weights: every second pixel, and zeros for the new channels."""

    def __init__(self, inputs: int, outputs: int, norm: Callable[[int], nn.Module] = nn.BatchNorm2d) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 2 if self.added else 1, 1, bias=False)
        self.bn1 = norm(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = norm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        if (whole := whole_block(x, self.added, self.conv1, self.bn1, self.conv2, self.bn2)) is not None:
            return whole
        y = self.conv2(with_relu(self.bn1, self.conv1(x)))
        return with_relu(self.bn2, y, shortcut(x, self.added))
