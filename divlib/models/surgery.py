"""Cutting a network in two, and finding its last layer, with torch.fx."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import fx, nn

from divlib.models.backbones import blueprint_of
from divlib.models.copying import copied
from divlib.models.internals import has_own_forward_hook
from divlib.text import check_name, first_line


def split(network: nn.Module, layer: str) -> tuple[nn.Module, nn.Module]:
    """A trunk and a branch such that `branch(*trunk(x)) == network(x)`, with `layer` first in the branch.

    The trunk returns every value that the branch needs, so a cut may pass through a residual block.
    """
    check_name("layer", layer, [name for name, _ in network.named_modules() if name])
    if has_own_forward_hook(network):
        raise ValueError(
            f"cannot split before {layer!r}: a hook on the whole network would be lost; do its work in forward()"
        )
    nodes = _trace(network, layer)
    inside = [n.op == "call_module" and f"{n.target}.".startswith(f"{layer}.") for n in nodes]
    if not any(inside):
        raise ValueError(f"cannot split before {layer!r}: the network never calls that layer")
    before = nodes[: inside.index(True)]
    after = nodes[inside.index(True) :]
    crossing = [node for node in before if not set(node.users).isdisjoint(after)]

    trunk = fx.Graph()
    branch = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in before:
        copies[node] = trunk.node_copy(node, copies.__getitem__)
    trunk.output(tuple(copies[node] for node in crossing))
    for node in crossing:
        copies[node] = branch.placeholder(node.name)
    # A branch that starts in place would otherwise overwrite what the next one reads.
    if any(getattr(part, "inplace", False) for part in list(network.get_submodule(layer).modules())[:2]):
        copies |= {node: branch.call_function(torch.clone, (copies[node],)) for node in after[0].all_input_nodes}
    for node in after:
        copies[node] = branch.node_copy(node, copies.__getitem__)
    return fx.GraphModule(network, trunk), fx.GraphModule(network, branch)


def output_layer(network: nn.Module) -> str:
    """The Linear or Conv2d that the network uses last, or where tracing cannot tell, that it defines last."""
    weighted = weighted_layers(network)
    if blueprint_of(network) is None:
        tracer = _Tracer(lambda name: any(inner.startswith(f"{name}.") for inner in weighted))
        with suppress(Exception):  # tracing runs the user's code, which may fail in any way
            nodes = tracer.trace(copied(network).eval()).nodes
            used = [node.target.removesuffix(".weight") for node in nodes if node.op in ("call_module", "get_attr")]
            return [name for name in used if name in weighted][-1]
    return weighted[-1]


def weighted_layers(network: nn.Module) -> list[str]:
    """The names of its Linear and Conv2d layers, in the order that it defines them."""
    names = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not names:
        raise ValueError("the backbone has no Linear or Conv2d layer")
    return names


class _Tracer(fx.Tracer):
    """Looks only inside the modules that it `opens`, so the rest may be any Python."""

    def __init__(self, opens: Callable[[str], bool]) -> None:
        super().__init__()
        self.opens = opens

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return not self.opens(name)


def _trace(network: nn.Module, layer: str) -> list[fx.Node]:
    def holds_the_cut(name: str) -> bool:
        return layer.startswith(f"{name}.")

    try:
        in_eval, in_training = (_Tracer(holds_the_cut).trace(network.train(mode)) for mode in (False, True))
    except Exception as error:
        reason = first_line(error)
        raise ValueError(f"cannot split before {layer!r}: torch.fx cannot trace the network ({reason})") from error
    if str(in_eval) != str(in_training):
        raise ValueError(
            f"cannot split before {layer!r}: forward() reads self.training, draws random numbers or keeps a state; "
            "move that into a layer, as nn.Dropout does"
        )
    return list(in_training.nodes)
