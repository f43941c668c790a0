"""The members' features: what their last layers are given."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from divlib.models.batch import BatchEnsemble, RankOne
from divlib.models.custom import CustomEnsemble


@contextmanager
def collecting_features(ensemble: nn.Module) -> Iterator[list[list[Tensor]]]:
    """A list to which each call of the ensemble, or of its folded twin, adds every member's (batch, features).

    A member's last layer is the Linear or Conv2d that it calls last, and positions in its input are averaged.
    A `CustomEnsemble` has features only if its layer `member_features` returns them.
    """
    latest: dict[nn.Module, Tensor] = {}
    calls: list[list[Tensor]] = []

    def keep_input(network: nn.Module, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        latest[network] = inputs[0].movedim(1, -1) if hasattr(layer, "in_channels") else inputs[0]

    def keep_output(layer: nn.Module, inputs: Any, output: Tensor) -> None:
        latest[layer] = output

    def close(ensemble: nn.Module, inputs: Any, logits: Tensor) -> None:
        members, count = logits.shape[:2]
        given = list(latest.values())
        if isinstance(ensemble, BatchEnsemble):  # which holds each member's images in turn
            given = list(given[0].chunk(members))
        if isinstance(ensemble, CustomEnsemble):
            given = [part for x in given if x.shape[:-1] == (members, count) for part in x]
        calls.append([x.reshape(count, -1, x.shape[-1]).mean(1) for x in given])

    with ExitStack() as hooks:
        for network in _networks(ensemble):
            layers = _weighted_layers(network)
            # A hook keeps the CPU kernels off a layer, and divlib's own networks call theirs in order.
            for layer in layers[-1:] if getattr(ensemble, "ours", False) else layers:
                hooks.enter_context(layer.register_forward_pre_hook(partial(keep_input, network)))
        if isinstance(ensemble, CustomEnsemble):
            for name, layer in ensemble.module.named_children():
                if name == "member_features":
                    hooks.enter_context(layer.register_forward_hook(keep_output))
        hooks.enter_context(ensemble.register_forward_hook(close))
        yield calls


def _networks(ensemble: nn.Module) -> list[nn.Module]:
    if isinstance(ensemble, CustomEnsemble):
        return []
    return [ensemble] if isinstance(ensemble, BatchEnsemble) else list(ensemble.get_submodule("branches").children())


def _weighted_layers(network: nn.Module) -> list[nn.Module]:
    wrapped = {layer.layer for layer in network.modules() if isinstance(layer, RankOne)}
    return [x for x in network.modules() if isinstance(x, nn.Linear | nn.Conv2d | RankOne) and x not in wrapped]
