"""Ensembles whose members are separate networks, on a shared trunk or none."""

from typing import Any, Unpack, final

import torch
from torch import Tensor, nn

from divlib.models.ensemble import Ensemble, Folded
from divlib.models.members import Backbone, Drawn, Options, draw_members
from divlib.models.running import run_batched, run_looped
from divlib.models.surgery import split


class Branched(Ensemble):
    """`branches` holds each member's own layers; `trunk`, if there is one, runs once for all."""

    def __init__(self, drawn: Drawn, options: Options, **structure: Any) -> None:
        networks = drawn.networks
        super().__init__(drawn, len(networks), options, **structure)
        self.trunk: nn.Module | None = None
        if level := structure.get("split"):
            parts = [split(network, _layer_at(network, level)) for network in networks]
            self.trunk, networks = parts[0][0], [branch for _, branch in parts]
        self.branches = nn.ModuleList(networks)

    def member_logits(self, inputs: Tensor) -> Tensor:
        shared = (inputs,) if self.trunk is None else self.trunk(inputs)
        return (run_batched if self.batched else run_looped)(list(self.branches), *shared)

    def own_parameters(self) -> list[nn.Parameter]:
        return list(self.branches.parameters())

    def member_weights(self) -> Tensor:
        return torch.stack([torch.cat([p.flatten() for p in branch.parameters()]) for branch in self.branches])

    def folded(self) -> nn.Module:
        return Folded(self, self.trunk, self.branches)


@final
class DeepEnsemble(Branched):
    """Members that share nothing. See `Ensemble` for the arguments."""

    def __init__(self, backbone: Backbone, members: int = 5, **options: Unpack[Options]) -> None:
        super().__init__(draw_members(backbone, members, options), options)


@final
class TreeNet(Branched):
    """Members that share the layers before `split`. See `Ensemble` for the other arguments.

    `split` is the name of the first unshared layer, as in `named_modules()`, or a level: 0 shares nothing; 1, 2 and 3
    split before that stage of a ResNet or VGG; 4 splits before the last convolution.
    """

    def __init__(self, backbone: Backbone, members: int = 5, split: int | str = 3, **options: Unpack[Options]) -> None:
        super().__init__(draw_members(backbone, members, options), options, split=split)


def _layer_at(network: nn.Module, level: int | str) -> str:
    if isinstance(level, str):
        return level
    if level not in (1, 2, 3, 4):
        raise ValueError(f"the split must be a level from 0 to 4 or a layer's name, not {level!r}")
    children = [name for name, _ in network.named_children()]
    if level == 4:
        names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)]
    else:
        names = [name for name in children if name in (f"stage{level}", f"layer{level}")]
    if not names:
        raise ValueError(f"this network has no split level {level}; give a layer's name, one of: {', '.join(children)}")
    return names[-1]
