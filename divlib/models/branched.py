"""Ensembles whose members are separate networks, on a shared trunk or none."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Self, Unpack, final

import torch
from torch import Tensor, nn

from divlib.models.copying import copied
from divlib.models.ensemble import Ensemble
from divlib.models.folding import fold
from divlib.models.inference import Folded
from divlib.models.members import Backbone, Drawn, Options, as_member, draw_members
from divlib.models.normalization import Normalize, expected, take_over
from divlib.models.running import on_copies, run_batched, run_looped, run_on_streams
from divlib.models.surgery import split


class Branched(Ensemble):
    """`branches` holds each member's own layers; `trunk`, if there is one, runs once for all."""

    def __init__(self, drawn: Drawn, options: Options, **structure: Any) -> None:
        networks = drawn.networks
        super().__init__(drawn, len(networks), options, **structure)
        self.trunk: nn.Module | None = None
        self._uncut: list[nn.Module] = []  # the networks that were split, if they have a `train` of their own
        level = structure.get("split")
        if level:
            self._uncut = [network for network in networks if _overrides_train(network)]
            parts = [split(network, _layer_at(network, level)) for network in networks]
            self.trunk = parts[0][0]
            networks = [branch for _, branch in parts]
        self.branches = nn.ModuleList(networks)

    def member_logits(self, inputs: Tensor) -> Tensor:
        shared = (inputs,) if self.trunk is None else self.trunk(inputs)
        if self.batched and self.alike:
            return run_batched(list(self.branches), *shared)
        members = [branch if self.ours else partial(on_copies, branch) for branch in self.branches]
        return run_on_streams(members, *shared) if self.on_streams else run_looped(members, *shared)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for network in self._uncut:
            network.train(mode)
        return self

    def own_parameters(self) -> list[nn.Parameter]:
        return list(self.branches.parameters())

    def member_weights(self) -> Tensor:
        return torch.stack([torch.cat([p.flatten() for p in branch.parameters()]) for branch in self.branches])

    def folded(self) -> nn.Module:
        if not self.is_as_built():
            return self
        return Folded(self.prepare, None if self.trunk is None else fold(self.trunk), map(fold, self.branches))


@final
class DeepEnsemble(Branched):
    """Members that share nothing. See `Ensemble` for the arguments, and `from_members` for networks already trained."""

    def __init__(self, backbone: Backbone, members: int = 5, **options: Unpack[Options]) -> None:
        super().__init__(draw_members(backbone, members, options), options)

    @classmethod
    def from_members(
        cls, networks: Iterable[nn.Module], *, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
    ) -> "DeepEnsemble":
        """An ensemble of copies of these networks, on the CPU and in eval mode, with no weight changed.

        They may differ in architecture. Each is given images in 0..1, normalised by `mean` and `std` or else as timm
        records for it. A torchvision network records nothing, so it needs both: `mean=[0], std=[1]` for none.
        """
        single = isinstance(networks, nn.Module) and not isinstance(networks, nn.ModuleList)
        given = list(networks) if isinstance(networks, Iterable) and not single else []
        if not given or not all(isinstance(network, nn.Module) for network in given):
            raise ValueError("from_members takes a list of one or more networks, each an nn.Module")
        members = [as_member(copied(network)) for network in given]
        model = cls.__new__(cls)
        Branched.__init__(model, Drawn(members, pretrained=True), {"mean": mean, "std": std})
        if len({(str(member), str(expected(member))) for member in members}) > 1:
            model.alike = False
            model.branches = nn.ModuleList(nn.Sequential(Normalize(*expected(m)), m) for m in members)
            model.normalize = take_over([model.branches], mean, std)
        return model.eval()


@final
class TreeNet(Branched):
    """Members that share the layers before `split`. See `Ensemble` for the other arguments.

    `split` is the name of the first unshared layer, as in `named_modules()`, or a level: 0 shares nothing; 1, 2 and 3
    split before that stage of a ResNet or VGG; 4 splits before the last convolution.
    """

    def __init__(self, backbone: Backbone, members: int = 5, split: int | str = 3, **options: Unpack[Options]) -> None:
        super().__init__(draw_members(backbone, members, options), options, split=split)


def _overrides_train(network: nn.Module) -> bool:
    return any(type(layer).train is not nn.Module.train for layer in network.modules())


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
