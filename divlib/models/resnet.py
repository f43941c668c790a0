"""The block of a CIFAR ResNet."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from divlib.models.kernels import with_relu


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
        y = self.conv2(with_relu(self.bn1, self.conv1(x)))
        if self.added:
            pixels = x.permute(0, 2, 3, 1)[:, ::2, ::2]  # permuted for the same reason as in GlobalPool
            x = F.pad(pixels, (self.added // 2, self.added - self.added // 2)).permute(0, 3, 1, 2)
        return with_relu(self.bn2, y, x)
