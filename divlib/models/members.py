"""From one network to members that start different."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias, TypedDict

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.nn.parameter import is_lazy

from divlib._random import seeded

Backbone: TypeAlias = nn.Module | Callable[[], nn.Module]


class Options(TypedDict, total=False):
    """The keyword arguments of every ensemble; see `Ensemble`."""

    seed: int
    pretrained: bool | None
    mean: Sequence[float] | None
    std: Sequence[float] | None


class Drawn(NamedTuple):
    networks: list[nn.Module]
    pretrained: bool


def draw_members(backbone: Backbone, count: int, options: Options) -> Drawn:
    """Member i depends on the seed and i alone, so ensembles of any kind and size pair up by seed."""
    if not callable(backbone):
        raise ValueError(f"the backbone must be an nn.Module or a function that makes one, not {backbone!r}")
    check_members(count)

    @cache
    def original() -> nn.Module:
        with seeded("original"):
            return backbone if isinstance(backbone, nn.Module) else backbone()

    members, told = [], options.get("pretrained")
    for index in range(count):
        with seeded(options.get("seed", 0), "initialisation", index):
            member = copied(backbone if isinstance(backbone, nn.Module) else backbone())
            kept = may_be_trained(member) if told is None else told
            _redraw(member, last_layer(member) if kept else "", original)
        members.append(member.train())
    return Drawn(members, kept)


def copied(network: nn.Module) -> nn.Module:
    member = copy.deepcopy(network).cpu()
    if getattr(member, "aux_logits", False):  # GoogLeNet and Inception would return a tuple in training
        member.aux_logits = False  # type: ignore[assignment]
    return member


def check_members(count: int) -> None:
    if not isinstance(count, int) or count < 1:
        raise ValueError(f"members must be a whole number of at least 1, not {count!r}")


def may_be_trained(network: nn.Module) -> bool:
    """False only if the weights show that they are fresh: learned ones are never thrown away."""
    layers = [layer for layer in network.modules() if _witnesses(layer) or list(layer.parameters(recurse=False))]
    norms = [layer for layer in layers if _witnesses(layer)]
    if any(values.any() for layer in norms for values in _witnesses(layer)):
        return True
    if norms and layers.index(norms[0]) <= len(layers) / 2:  # later ones may be a new head on a trained body
        return False
    return not all(layer in norms or _as_initialised(layer) for layer in layers)


def _witnesses(layer: nn.Module) -> list[Tensor]:
    """The tensors of a norm layer that are zero until it is trained."""
    if not isinstance(layer, _NormBase | nn.GroupNorm | nn.LayerNorm):
        return []
    learned = [layer.bias] if layer.bias is not None and layer.bias.requires_grad else []
    return learned + [values for name, values in layer.named_buffers() if name == "running_mean"]


def _as_initialised(layer: nn.Module) -> bool:
    """Its bias is still zero, or its n weights fill PyTorch's initial range, ±1/√fan-in, and none lies outside it.
    Fresh weights fall 20/n short of the edge with probability e⁻²⁰; training moves the outermost ones at once."""
    if not isinstance(layer, nn.Linear | nn.Conv2d) or is_lazy(layer.weight):
        return False
    if layer.bias is not None and layer.bias.requires_grad and not layer.bias.any():
        return True
    reach = layer.weight.abs().max().item() * layer.weight[0].numel() ** 0.5
    return layer.weight.numel() > 20 and 1 - 20 / layer.weight.numel() - 1e-6 <= reach <= 1 + 1e-6


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


def last_layer(network: nn.Module) -> str:
    names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not names:
        raise ValueError("the backbone has no Linear or Conv2d layer")
    return names[-1]


def _redraw(network: nn.Module, part: str, original: Callable[[], nn.Module]) -> None:
    """Reset the layers of `part`. A parameter that none of them resets, such as attention's projections or a position
    embedding, has no known distribution: if it is still the `original` network's, its values are shuffled."""
    parameters = dict(network.get_submodule(part).named_parameters(part))
    before = {name: p.detach().clone() for name, p in parameters.items() if p.requires_grad and not is_lazy(p)}
    for layer in network.get_submodule(part).modules():
        if callable(reset := getattr(layer, "reset_parameters", None)):
            reset()
    for name, old in before.items():
        missed = torch.equal(parameters[name], old) and old.unique().numel() > 1
        if missed and torch.equal(old, original().get_parameter(name).cpu()):
            parameters[name].detach().copy_(old.take(torch.randperm(old.numel())).view(old.shape))
