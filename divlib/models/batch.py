"""BatchEnsemble: one network, and two vectors for each member in every layer."""

from collections.abc import Mapping
from typing import Any, Unpack, final

import torch
from torch import Tensor, nn

from divlib.models.ensemble import Ensemble
from divlib.models.folding import fold, is_plain, with_weights
from divlib.models.inference import Folded, as_logits
from divlib.models.layers import Conv2d, hooked
from divlib.models.members import Backbone, Options, check_members, draw_members, last_layer
from divlib.randomness import stream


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
        for key, hook in layer._forward_hooks.items():  # the output that they are meant for is now this one's
            self.register_forward_hook(hook, with_kwargs=key in layer._forward_hooks_with_kwargs)
        layer._forward_hooks.clear()

    def __getattr__(self, name: str) -> Any:
        """A network that reads a layer's weight without calling it, as Swin's attention does, gets the shared one."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "bias":
                raise
            return getattr(super().__getattr__("layer"), name)

    def forward(self, x: Tensor) -> Tensor:
        if x.size(0) % len(self.r):  # this is no batch, but something like a table of positions
            y = self.layer(x)
            return y if self.bias is None else y + self._rows(self.bias.view(-1, self.s.size(1))[:1], y)
        in_one_call = self.batched or hooked(self.layer) or torch.compiler.is_exporting()
        if isinstance(self.layer, nn.Conv2d) and not in_one_call:
            # Scaling the small weights is cheaper on a CPU than scaling the large activations.
            parts = x.chunk(len(self.r))
            return torch.cat([self.layer._conv_forward(part, *self.weights(i)) for i, part in enumerate(parts)])
        y = self.layer(x * self._rows(self.r, x))
        y = y * self._rows(self.s, y)
        return y if self.bias is None else y + self._rows(self.bias.expand_as(self.s), y)

    def weights(self, member: int) -> tuple[Tensor, Tensor | None]:
        """The weight and bias of the ordinary layer that this member amounts to."""
        weight = self.layer.weight
        groups = getattr(self.layer, "groups", 1)
        factor = (self.s[member].view(groups, -1, 1) * self.r[member].view(groups, 1, -1)).flatten(0, 1)
        weight = weight * (factor[..., None, None] if weight.ndim == 4 else factor)
        return weight, self.bias[member] if self.own_bias and self.bias is not None else self.bias

    def _rows(self, vectors: Tensor, x: Tensor) -> Tensor:
        count = x.size(0)
        middle = (1,) * (x.ndim - 2)
        rows = vectors.to(x.dtype)[:, None].expand(-1, count // len(vectors), -1).flatten(0, 1)
        return rows.view(count, -1, *middle) if isinstance(self.layer, nn.Conv2d) else rows.view(count, *middle, -1)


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
        drawn = draw_members(backbone, 1, options)
        seed = options.get("seed", 0)
        super().__init__(drawn, members, options, spread=spread, seed=seed)
        self.network = nn.Sequential(*drawn.networks)
        spread = (0.05 if self.pretrained else 0.5) if spread is None else spread
        last = last_layer(self.network)
        random = stream(seed, "rank one")
        # PyTorch's attention never calls its layers, so they need no vectors.
        closed = nn.MultiheadAttention | nn.TransformerEncoderLayer
        skipped = {inner for m in self.network.modules() if isinstance(m, closed) for inner in m.modules()}
        for name, layer in list(self.network.named_modules()):
            if type(layer) in (Conv2d, nn.Conv2d, nn.Linear) and layer not in skipped:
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
        return as_logits(self._run(self.prepare(images)), len(images) // self.members)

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
        plain = (is_plain(x) or (isinstance(x, RankOne) and not hooked(x)) for x in self.network.modules())
        if not self.ours or hooked(self) or not all(plain):
            return self
        return Folded(self.prepare, None, map(self._member, range(self.members)))

    def _member(self, index: int) -> nn.Module:
        return fold(self.network, {x: with_weights(x.layer, *x.weights(index)) for x in self.layers().values()})
