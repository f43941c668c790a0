"""From one network to members that start different."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from divlib.models.backbones import is_ours
from divlib.models.copying import copied
from divlib.models.internals import AnyBatchNorm, BatchOrInstanceNorm
from divlib.models.surgery import output_layer
from divlib.randomness import seeded

MOST_MEMBERS = 1024  # a number above it is a mistake
type Backbone = nn.Module | Callable[[], nn.Module]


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
    """Member i depends on the seed and i alone, so ensembles of any kind and size pair up by seed.

    Networks that a function draws anew each time are kept as they are. Otherwise pretrained members get a new last
    layer; divlib's own networks, and trained ones that are not to be kept, are reset; and the rest are shuffled.
    """
    if not callable(backbone):
        raise ValueError(f"the backbone must be an nn.Module or a function that makes one, not {backbone!r}")
    check_members(count)
    made = []
    for index in range(max(count, 2)):  # it takes two to see what a function draws anew each time
        with seeded(options.get("seed", 0), "initialisation", index):
            made.append(_Made.by(backbone))
    parameters = [parameter for one in made for parameter in one.network.parameters()]
    shared = isinstance(backbone, nn.Module) or len(set(parameters)) < len(parameters)
    members = [as_member(copied(one.network) if shared else one.network).train() for one in made[:count]]

    repeated = _same_values(members[0], made[1].network)
    trained = may_be_trained(members[0]) and (any(repeated) or not repeated)
    pretrained = options.get("pretrained")
    if pretrained is None:
        pretrained = trained
    drawn_anew = not all(repeated) and not made[0].is_as_divlib_builds_it()
    if drawn_anew and (pretrained or not trained):
        return Drawn(members, pretrained)
    head = output_layer(members[0]) if pretrained else None
    seeds_itself = torch.equal(made[0].generator_after, made[1].generator_after)
    for member, one in zip(members, made, strict=False):
        with _drawing_from(one.generator_before if seeds_itself else one.generator_after):
            if head is not None:
                _reset(member.get_submodule(head))
            elif trained or is_ours(member):
                _reset(member)
            else:
                _shuffle(member.parameters())
    return Drawn(members, pretrained)


class _Made(NamedTuple):
    """What a backbone gave, and the states of the global generator around that."""

    generator_before: Tensor
    network: nn.Module
    generator_after: Tensor

    @classmethod
    def by(cls, backbone: Backbone) -> "_Made":
        before = torch.get_rng_state()
        network = backbone if isinstance(backbone, nn.Module) else backbone()
        if not isinstance(network, nn.Module):
            raise ValueError(f"the backbone's function must return an nn.Module, not a {type(network).__name__}")
        return cls(before, network, torch.get_rng_state())

    def is_as_divlib_builds_it(self) -> bool:
        """Whether it is one of divlib's own networks, with no initialisation of the user's."""
        if not is_ours(self.network):
            return False
        with _drawing_from(self.generator_before):
            built = self.network.blueprint.build()  # type: ignore[union-attr, operator]
        return all(map(torch.equal, built.parameters(), self.network.parameters()))


@contextmanager
def _drawing_from(state: Tensor) -> Iterator[None]:
    with torch.random.fork_rng([]):
        torch.set_rng_state(state)
        yield


def _same_values(network: nn.Module, other: nn.Module) -> list[bool]:
    """For each parameter that looks drawn or learned, whether the other network has the same values."""
    pairs = zip(network.parameters(), other.parameters(), strict=False)
    return [torch.equal(ours, theirs.cpu()) for ours, theirs in pairs if _is_irregular(ours)]


def as_member(network: nn.Module) -> nn.Module:
    """The network, on the CPU and with one output."""
    if any(map(is_lazy, network.parameters())):
        raise ValueError(
            "the network has lazy layers, whose sizes are not known yet: call it once, in eval mode, first"
        )
    if getattr(network, "aux_logits", False):  # GoogLeNet and Inception would return a tuple in training
        network.aux_logits = False  # type: ignore[assignment]
    return network.cpu()


def check_members(count: int) -> None:
    if not isinstance(count, int) or not 1 <= count <= MOST_MEMBERS:
        raise ValueError(f"members must be a whole number of at least 1 and at most {MOST_MEMBERS:,}, not {count!r}")


def may_be_trained(network: nn.Module) -> bool:
    """False only if the weights show that they are fresh: learned ones are never thrown away."""
    layers = [
        layer for layer in network.modules() if _zero_until_trained(layer) or list(layer.parameters(recurse=False))
    ]
    norms = [layer for layer in layers if _zero_until_trained(layer)]
    if any(values.any() for layer in norms for values in _zero_until_trained(layer)):
        return True
    if norms and layers.index(norms[0]) <= len(layers) / 2:  # later ones may be a new head on a trained body
        return False
    return not all(layer in norms or _looks_untrained(layer) for layer in layers)


def _zero_until_trained(layer: nn.Module) -> list[Tensor]:
    """The tensors of a norm layer that are zero until it is trained."""
    if not isinstance(layer, BatchOrInstanceNorm | nn.GroupNorm | nn.LayerNorm):
        return []
    learned = [layer.bias] if layer.bias is not None and layer.bias.requires_grad else []
    return learned + [values for name, values in layer.named_buffers() if name == "running_mean"]


def _looks_untrained(layer: nn.Module) -> bool:
    """Its bias is still zero, or its n weights fill PyTorch's initial range, ±1/√fan-in, and none lies outside it.
    Fresh weights fall 20/n short of the edge with probability e⁻²⁰; training moves the outermost ones at once."""
    if not isinstance(layer, nn.Linear | nn.Conv2d):
        return False
    if layer.bias is not None and layer.bias.requires_grad and not layer.bias.any():
        return True
    reach = layer.weight.abs().max().item() * layer.weight[0].numel() ** 0.5
    return layer.weight.numel() > 20 and 1 - 20 / layer.weight.numel() - 1e-6 <= reach <= 1 + 1e-6


def batch_norms(network: nn.Module) -> list[AnyBatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, AnyBatchNorm)]


def _reset(network: nn.Module) -> None:
    """PyTorch's initialisation. What no layer resets, such as a position embedding, is shuffled."""
    before = {p: p.detach().clone() for p in network.parameters()}
    for layer in network.modules():
        reset = getattr(layer, "reset_parameters", None)
        if callable(reset):
            reset()
    _shuffle(parameter for parameter, old in before.items() if torch.equal(parameter, old))


def _shuffle(parameters: Iterable[nn.Parameter]) -> None:
    """Another draw from whatever distribution the filters and matrices came from. Frozen and regular ones stay."""
    for parameter in parameters:
        if parameter.requires_grad and _is_irregular(parameter):
            values = parameter.detach()
            values.copy_(values.take(torch.randperm(values.numel())).view(values.shape))


def _is_irregular(parameter: Tensor) -> bool:
    """Whether it is a filter or a matrix whose values mostly differ, unlike a constant or an identity."""
    if parameter.ndim < 2:
        return False
    sample = parameter.detach().flatten()[:1024]
    values = sample[sample != 0]
    return len(values.unique()) > max(len(values) / 4, 1)
