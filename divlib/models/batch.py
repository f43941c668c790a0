"""BatchEnsemble: one network, and two vectors for each member in every layer."""

import copy
from collections.abc import Mapping
from typing import Unpack, final

import torch
from torch import Tensor, nn

from divlib._random import stream
from divlib.models.ensemble import Ensemble, Folded
from divlib.models.members import Backbone, Options, check_members, draw_members, last_layer


class RankOne(nn.Module):
    """layer(x · r) · s + bias, for a batch that holds each member's images in turn."""

    def __init__(
        self, layer: nn.Conv2d | nn.Linear, members: int, last: bool, spread: float, random: torch.Generator
    ) -> None:
        super().__init__()
        sizes = (layer.in_features, layer.out_features) if isinstance(layer, nn.Linear) else None
        inputs, outputs = sizes or (layer.weight.shape[1] * getattr(layer, "groups", 1), len(layer.weight))
        self.r = nn.Parameter(1 + spread * torch.randn(members, inputs, generator=random))
        self.s = nn.Parameter(1 + spread * torch.randn(members, outputs, generator=random))
        self.own_bias = last
        self.bias = layer.bias
        if last:
            start = torch.zeros(outputs) if layer.bias is None else layer.bias.detach()
            self.bias = nn.Parameter(start.repeat(members, 1))
        layer.register_parameter("bias", None)
        self.layer = layer
        self.batched = False

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.layer, nn.Conv2d) and not self.batched:
            # Scaling the small weights is cheaper on a CPU than scaling the large activations.
            parts = x.chunk(len(self.r))
            return torch.cat([self.layer._conv_forward(part, *self.weights(i)) for i, part in enumerate(parts)])
        y = self.layer(x * self._rows(self.r, x))
        y = y * self._rows(self.s, y)
        return y if self.bias is None else y + self._rows(self.bias.expand_as(self.s), y)

    def weights(self, member: int) -> tuple[Tensor, Tensor | None]:
        """The weight and bias of the ordinary layer that this member amounts to."""
        weight, groups = self.layer.weight, getattr(self.layer, "groups", 1)
        factor = (self.s[member].view(groups, -1, 1) * self.r[member].view(groups, 1, -1)).flatten(0, 1)
        weight = weight * (factor[..., None, None] if weight.ndim == 4 else factor)
        return weight, self.bias[member] if self.own_bias and self.bias is not None else self.bias

    def _rows(self, vectors: Tensor, x: Tensor) -> Tensor:
        rows = vectors.to(x.dtype)[:, None].expand(-1, len(x) // len(vectors), -1).flatten(0, 1)
        middle = (1,) * (x.ndim - 2)
        return rows.view(len(x), -1, *middle) if isinstance(self.layer, nn.Conv2d) else rows.view(len(x), *middle, -1)


@final
class BatchEnsemble(Ensemble):
    """Members that share every weight, and scale each Conv2d's and Linear's inputs and outputs by their own vectors.

    The vectors start from N(1, `spread`): by default 0.5, or 0.05 on a pretrained backbone, whose features a wider
    spread would scramble. Batch norms are shared. See `Ensemble` for the other arguments.
    """

    def __init__(
        self, backbone: Backbone, members: int = 5, spread: float | None = None, **options: Unpack[Options]
    ) -> None:
        check_members(members)
        drawn, seed = draw_members(backbone, 1, options), options.get("seed", 0)
        super().__init__(drawn, members, options, spread=spread, seed=seed)
        self.network = nn.Sequential(*drawn.networks)
        spread = (0.05 if self.pretrained else 0.5) if spread is None else spread
        last, random = last_layer(self.network), stream(seed, "rank one")
        # Attention reads its layers' weights without calling them, so those layers stay shared.
        closed = nn.MultiheadAttention | nn.TransformerEncoderLayer
        skipped = {inner for m in self.network.modules() if isinstance(m, closed) for inner in m.modules()}
        for name, layer in list(self.network.named_modules()):
            if type(layer) in (nn.Conv2d, nn.Linear) and layer not in skipped:
                self.network.set_submodule(name, RankOne(layer, self.members, name == last, spread, random))
        if not self.layers():
            raise ValueError("BatchEnsemble found no plain Conv2d or Linear layer in the backbone")

    @staticmethod
    def members_in(state: Mapping[str, Tensor]) -> int:
        return next((len(state[key]) for key in state if key.endswith(".r") and f"{key[:-1]}layer.weight" in state), 0)

    def layers(self) -> dict[str, RankOne]:
        return {name: layer for name, layer in self.network.named_modules() if isinstance(layer, RankOne)}

    def member_logits(self, inputs: Tensor) -> Tensor:
        return self._run(torch.cat([inputs] * self.members))

    def forward_split(self, images: Tensor) -> Tensor:
        """Give each member its own equal part of the batch, as Wen et al. train."""
        return self._run(self.prepare(images))

    def _run(self, inputs: Tensor) -> Tensor:
        for layer in self.layers().values():
            layer.batched = self.batched
        return self.network(inputs).unflatten(0, (self.members, -1))

    def factors(self) -> list[nn.Parameter]:
        return [vector for layer in self.layers().values() for vector in (layer.r, layer.s)]

    def own_parameters(self) -> list[nn.Parameter]:
        return self.factors() + [
            x.bias for x in self.layers().values() if x.own_bias and isinstance(x.bias, nn.Parameter)
        ]

    def member_weights(self) -> Tensor:
        return torch.cat(list(self.own_parameters()), dim=1)

    @torch.no_grad()
    def folded(self) -> nn.Module:
        return Folded(self, None, map(self._member, range(self.members)))

    def _member(self, index: int) -> nn.Module:
        network = copy.deepcopy(self.network)
        for name, source in self.layers().items():
            layer = copy.deepcopy(source.layer)
            for key, value in zip(("weight", "bias"), source.weights(index), strict=True):
                layer.register_parameter(key, None if value is None else nn.Parameter(value.clone()))
            network.set_submodule(name, layer)
        return network
