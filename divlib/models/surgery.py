"""Cutting a network in two, and folding its batch norms, with torch.fx."""

import copy
from typing import Any

import torch
from torch import fx, nn
from torch.fx.experimental.optimization import fuse

from divlib._names import check_name
from divlib.models.kernels import with_relu


def split(network: nn.Module, layer: str) -> tuple[nn.Module, nn.Module]:
    """A trunk and a branch such that `branch(*trunk(x)) == network(x)`, with `layer` first in the branch.

    The trunk returns every value that the branch needs, so a cut may pass through a residual block.
    """
    check_name("layer", layer, [name for name, _ in network.named_modules() if name])
    nodes = _trace(network, layer)
    inside = [n.op == "call_module" and f"{n.target}.".startswith(f"{layer}.") for n in nodes]
    if not any(inside):
        raise ValueError(f"cannot split before {layer!r}: the network never calls that layer")
    before, after = nodes[: inside.index(True)], nodes[inside.index(True) :]
    crossing = [node for node in before if not set(node.users).isdisjoint(after)]

    trunk, branch = fx.Graph(), fx.Graph()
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


def fold(network: nn.Module) -> nn.Module:
    """An eval-mode copy with batch norms folded in; left unfolded if the network cannot be traced."""
    network = copy.deepcopy(network).eval()
    try:
        return _join_relus(fuse(network))
    except Exception:  # tracing runs the user's code, which may fail in any way
        return network


def _join_relus(network: Any) -> nn.Module:
    """Rewrite `layer(x).relu_()` and `layer(x).add_(shortcut).relu_()` as `with_relu`."""

    def method(node: fx.Node, name: str) -> bool:
        return (node.op, node.target) == ("call_method", name) and not node.kwargs

    graph = network.graph
    for relu in [node for node in graph.nodes if method(node, "relu_")]:
        added = [relu.args[0]] if method(relu.args[0], "add_") else []
        layer, *shortcut = added[0].args if added else relu.args
        alone = all(len(node.users) == 1 for node in (layer, *added)) and all(isinstance(x, fx.Node) for x in shortcut)
        # The convolution moves down to the ReLU, so nothing between the two may change its input in place.
        unmoved = not any(layer < user < relu for x in layer.all_input_nodes for user in x.users if user not in added)
        if (
            alone
            and unmoved
            and layer.op == "call_module"
            and isinstance(network.get_submodule(layer.target), nn.Conv2d)
        ):
            with graph.inserting_before(relu):
                relu.replace_all_uses_with(
                    graph.call_function(with_relu, (graph.get_attr(layer.target), *layer.args, *shortcut))
                )
            for node in (relu, *added, layer):
                graph.erase_node(node)
    network.recompile()
    return network


class _Tracer(fx.Tracer):
    """Looks only inside the modules that hold the cut, so the rest may be any Python."""

    def __init__(self, layer: str) -> None:
        super().__init__()
        self.layer = layer

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return not self.layer.startswith(f"{name}.")


def _trace(network: nn.Module, layer: str) -> list[fx.Node]:
    try:
        in_eval, in_training = (_Tracer(layer).trace(network.train(mode)) for mode in (False, True))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot split before {layer!r}: torch.fx cannot trace the network ({reason})") from error
    if str(in_eval) != str(in_training):
        raise ValueError(f"cannot split before {layer!r}: forward() reads self.training; use layers such as nn.Dropout")
    return list(in_training.nodes)
