"""The CIFAR ResNet of He et al."""

from collections.abc import Callable

from torch import Tensor, nn

from divlib.models.kernels.block import shortcut
from divlib.models.layers import BatchNorm2d, Conv2d, GlobalPool, fused_block, norm_and_relu

type MakeNorm = Callable[[int], nn.Module]  # from the number of channels


def resnet(depth: int, channels: int, classes: int, width: int, stride: int, norm: MakeNorm) -> dict[str, nn.Module]:
    """The layers in order. A depth of 6n + 2 has n blocks in each stage."""
    blocks = (depth - 2) // 6
    return {
        "conv1": Conv2d(channels, width, kernel_size=3, stride=stride, padding=1, bias=False),
        "bn1": norm(width),
        "relu": nn.ReLU(inplace=True),
        "stage1": stage(width, width, blocks, norm),
        "stage2": stage(width, 2 * width, blocks, norm),
        "stage3": stage(2 * width, 4 * width, blocks, norm),
        "pool": GlobalPool(),
        "linear": nn.Linear(4 * width, classes),
    }


def stage(inputs: int, outputs: int, blocks: int, norm: MakeNorm) -> nn.Sequential:
    first = Block(inputs, outputs, norm)
    rest = [Block(outputs, outputs, norm) for _ in range(blocks - 1)]
    return nn.Sequential(first, *rest)


class Block(nn.Module):
    """The basic block. One that adds channels halves the image, and its shortcut has no weights: it takes every second
    pixel, and zeros for the new channels."""

    def __init__(self, inputs: int, outputs: int, norm: MakeNorm = BatchNorm2d) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.conv1 = Conv2d(inputs, outputs, kernel_size=3, stride=2 if self.added else 1, padding=1, bias=False)
        self.bn1 = norm(outputs)
        self.conv2 = Conv2d(outputs, outputs, kernel_size=3, padding=1, bias=False)
        self.bn2 = norm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        fused = fused_block(x, self.added, self.conv1, self.bn1, self.conv2, self.bn2)
        if fused is not None:  # the CPU kernels have computed what follows
            return fused
        y = norm_and_relu(self.bn1, self.conv1(x))
        return norm_and_relu(self.bn2, self.conv2(y), shortcut(x, self.added))
