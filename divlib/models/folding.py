"""divlib's own networks, with each batch norm folded into its convolution. No other network is ever folded."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, fx, nn

from divlib.models.internals import hooked
from divlib.models.kernels.block import shortcut
from divlib.models.kernels.prediction import folded_weights, kernels_of
from divlib.models.layers import BatchNorm2d, Conv2d
from divlib.models.resnet import Block

_CONTAINERS = {nn.Module, nn.ModuleList, nn.ParameterDict, nn.Sequential}
_PYTORCHS = _CONTAINERS | {nn.GroupNorm, nn.ReLU, nn.MaxPool2d, nn.Flatten, nn.Linear}


def is_plain(layer: nn.Module) -> bool:
    """Whether it is of a class that divlib defines or builds with, and has no hook."""
    kind = type(layer)
    known = kind in _PYTORCHS or kind.__module__.startswith("divlib.") or isinstance(layer, fx.GraphModule)
    return known and not hooked(layer)


@torch.no_grad()
def fold(network: nn.Module, replaced: Mapping[nn.Module, nn.Module] = {}) -> nn.Module:
    """A twin in eval mode, for a network whose layers are all plain once some have been `replaced`."""
    if network in replaced:
        return replaced[network]
    folds_itself = _folds_itself(network)
    twin = _twin(network)
    for name, layer in network.named_children():
        twin.add_module(name, layer if folds_itself and isinstance(layer, Conv2d) else fold(layer, replaced))
    if folds_itself:
        return twin
    pairs = [pair for pair in _neighbours(network) if _fold_pair(twin, *pair)]
    return _FoldedBlock(twin) if isinstance(twin, Block) and len(pairs) == 2 else twin


def with_weights(layer: nn.Module, weight: Tensor, bias: Tensor | None) -> nn.Module:
    """A twin of a convolution or a linear layer that has these weights."""
    twin = _twin(layer)
    twin.register_parameter("weight", nn.Parameter(weight))
    twin.register_parameter("bias", None if bias is None else nn.Parameter(bias))
    return twin


def _twin(layer: nn.Module) -> nn.Module:
    """A copy in eval mode that shares its tensors and its children. `copy.copy` would compile a graph again."""
    twin = object.__new__(type(layer))
    twin.__dict__ = {name: x.copy() if isinstance(x, dict) else x for name, x in vars(layer).items()}
    twin.__dict__["training"] = False
    return twin


def _folds_itself(network: nn.Module) -> bool:
    """A block on the CPU kernels does, and keeps the filters with its own convolutions for all later calls."""
    if not isinstance(network, Block):
        return False
    return all(type(conv) is Conv2d and kernels_of(conv, conv.in_channels) for conv in (network.conv1, network.conv2))


def _neighbours(network: nn.Module) -> list[tuple[str, str]]:
    """The names of the layers of which the second is the only reader of the first."""
    if isinstance(network, Block):
        return [("conv1", "bn1"), ("conv2", "bn2")]
    if isinstance(network, fx.GraphModule):
        calls = [node for node in network.graph.nodes if node.op == "call_module"]
        return [(first.target, second.target) for first, second in pairwise(calls) if list(first.users) == [second]]
    if isinstance(network, nn.Sequential):
        return list(pairwise(name for name, _ in network.named_children()))
    return []


def _fold_pair(network: nn.Module, first: str, second: str) -> bool:
    """Fold them if they are a convolution and a batch norm with running statistics, and say whether they were."""
    conv = network.get_submodule(first)
    norm = network.get_submodule(second)
    if not (isinstance(conv, Conv2d) and isinstance(norm, BatchNorm2d)):
        return False
    weights = folded_weights(conv, norm)
    if weights is None:
        return False
    conv.weight, conv.bias = weights
    network.set_submodule(second, nn.Identity())
    return True


class _FoldedBlock(nn.Module):
    def __init__(self, block: Block) -> None:
        super().__init__()
        self.added = block.added
        self.conv1 = block.conv1
        self.conv2 = block.conv2

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x, relu=True), shortcut=shortcut(x, self.added), relu=True)
