"""BatchEnsemble: one network, and two vectors for each member in every layer."""

from collections.abc import Mapping
from typing import Any, Unpack, final

import torch
from torch import Tensor, nn

from divlib.models.ensemble import Ensemble
from divlib.models.folding import fold, with_weights
from divlib.models.inference import Folded, as_logits
from divlib.models.internals import hooked, move_forward_hooks
from divlib.models.kernels.convolution import conv2d_in_parts
from divlib.models.kernels.tensors import predicting
from divlib.models.layers import Conv2d
from divlib.models.members import Backbone, Options, check_members, draw_members
from divlib.models.surgery import weighted_layers
from divlib.randomness import stream

FEW_VALUES = 2**18  # in a member's input to one of divlib's convolutions


class RankOne(nn.Module):
    """layer(x · r) · s + bias, for a batch that holds each member's images in turn."""

    def __init__(
        self, layer: nn.Conv2d | nn.Linear, members: int, last: bool, spread: float, random: torch.Generator
    ) -> None:
        super().__init__()
        outputs = layer.weight.shape[0]
        inputs = layer.weight.shape[1] * getattr(layer, "groups", 1)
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
        move_forward_hooks(layer, self)  # the output that they are meant for is now this one's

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
        layer = self.layer
        in_one_call = self.batched or hooked(layer) or torch.compiler.is_exporting()
        if isinstance(layer, nn.Conv2d) and layer.padding_mode == "zeros" and not (in_one_call or self._is_small(x)):
            return self._with_scaled_weights(layer, x)
        x = x * self._rows(self.r, x)
        if type(layer) is nn.Conv2d and not in_one_call and x.is_cpu and x.size(0) == len(self.r):
            y = torch.cat(list(map(layer, x.chunk(len(self.r)))))  # only for one image does PyTorch not copy the weight
        else:
            y = layer(x)
        y = y * self._rows(self.s, y)
        return y if self.bias is None else y + self._rows(self.bias.expand_as(self.s), y)

    def _is_small(self, x: Tensor) -> bool:
        """Whether scaling x is quicker than scaling the weight for each member, and preparing it for the kernels."""
        each = x.numel() // len(self.r)
        if isinstance(self.layer, Conv2d):
            return predicting() and each < FEW_VALUES
        return each < self.layer.weight.numel()

    def _with_scaled_weights(self, layer: nn.Conv2d, x: Tensor) -> Tensor:
        geometry: Any = layer.stride, layer.padding, layer.dilation, layer.groups
        weights, biases = zip(*map(self.weights, range(len(self.r))), strict=True)
        if isinstance(layer, Conv2d) and self.bias is None:
            y = conv2d_in_parts(x, weights, *geometry)
            if y is not None:
                return y
        members = zip(x.chunk(len(self.r)), weights, biases, strict=True)
        return torch.cat([torch.conv2d(*member, *geometry) for member in members])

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
    spread would scramble. Batch norms are shared, and a layer that has two names has one set of vectors.
    See `Ensemble` for the other arguments.
    """

    pixels_worth_folding = 2**14

    def __init__(
        self, backbone: Backbone, members: int = 5, spread: float | None = None, **options: Unpack[Options]
    ) -> None:
        check_members(members)
        drawn = draw_members(backbone, 1, options)
        seed = options.get("seed", 0)
        super().__init__(drawn, members, options, spread=spread, seed=seed)
        self.network = nn.Sequential(*drawn.networks)
        if spread is None:
            spread = 0.05 if self.pretrained else 0.5
        last = weighted_layers(self.network)[-1]
        random = stream(seed, "rank one")
        # PyTorch's attention never calls its layers, so they need no vectors.
        closed = nn.MultiheadAttention | nn.TransformerEncoderLayer
        skipped = {inner for m in self.network.modules() if isinstance(m, closed) for inner in m.modules()}
        wrappers: dict[nn.Module, RankOne] = {}
        self._second_names: dict[str, RankOne] = {}  # of layers that the network has registered more than once
        for name, layer in list(self.network.named_modules(remove_duplicate=False)):
            if layer in wrappers:
                self._second_names[name] = wrappers[layer]
            elif type(layer) in (Conv2d, nn.Conv2d, nn.Linear) and layer not in skipped:
                wrappers[layer] = RankOne(layer, self.members, name == last, spread, random)
            else:
                continue
            self.network.set_submodule(name, wrappers[layer])
        if not self.layers():
            raise ValueError("BatchEnsemble found no plain Conv2d or Linear layer in the backbone")

    def arrange_for(self, state: Mapping[str, Tensor]) -> None:
        """divlib 0.1.0 left the bare layer, with no vectors or bias, at a second name. Its weights need that."""
        for name, wrapper in self._second_names.items():
            self.network.set_submodule(name, wrapper.layer if f"network.{name}.weight" in state else wrapper)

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
        biases = [x.bias for x in self.layers().values() if x.own_bias and isinstance(x.bias, nn.Parameter)]
        return self.factors() + biases

    def member_weights(self) -> Tensor:
        return torch.cat(list(self.own_parameters()), dim=1)

    @torch.no_grad()
    def folded(self) -> nn.Module:
        if not self.is_as_built():
            return self
        return Folded(self.prepare, None, map(self._member, range(self.members)))

    def _member(self, index: int) -> nn.Module:
        return fold(self.network, {x: with_weights(x.layer, *x.weights(index)) for x in self.layers().values()})
