"""From one network to members that start different."""

import copy
from collections.abc import Callable
from typing import TypeAlias

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from divlib._random import seeded

Backbone: TypeAlias = nn.Module | Callable[[], nn.Module]


def draw_members(backbone: Backbone, count: int, seed: int, pretrained: bool | None) -> list[nn.Module]:
    """Member i depends on `seed` and i alone, so ensembles of any kind and size pair up by seed."""
    if not callable(backbone):
        raise ValueError(f"the backbone must be an nn.Module or a function that makes one, not {backbone!r}")
    members = []
    for index in range(count):
        with seeded(seed, "initialisation", index):
            member = copy.deepcopy(backbone if isinstance(backbone, nn.Module) else backbone()).cpu()
            if not (may_be_trained(member) if pretrained is None else pretrained):
                _redraw(member)
            else:
                _redraw(member.get_submodule(last_layer(member)))
        members.append(member.train())
    return members


def may_be_trained(network: nn.Module) -> bool:
    """False only if its batch norms show that it has never seen an image: learned weights are never thrown away."""
    means = [layer.running_mean for layer in batch_norms(network) if layer.running_mean is not None]
    return not means or any(mean.any() for mean in means)


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


def last_layer(network: nn.Module) -> str:
    names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not names:
        raise ValueError("the backbone has no Linear or Conv2d layer")
    return names[-1]


def _redraw(network: nn.Module) -> None:
    for layer in network.modules():
        if callable(reset := getattr(layer, "reset_parameters", None)):
            reset()
