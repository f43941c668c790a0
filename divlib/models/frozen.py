"""A pretrained trunk that training leaves as it is, under a small head."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

HEAD = "head"  # the layer before which a TreeNet splits such a network
HIDDEN = 256  # stored models are rebuilt with this many units
DROPOUT = 0.3


class FrozenTrunk(nn.Module):
    """Gives a network's features, in eval mode. Those of the inputs that it was told to `remember` are looked up."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        self.rows: dict[bytes, int] = {}
        self.table = torch.empty(0)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.rows or inputs.requires_grad:
            return self.network.eval()(inputs)
        rows = torch.tensor([self.rows.get(key, -1) for key in keys_of(inputs)])
        features = self.table[rows].to(inputs.device)
        new = rows < 0
        if new.any():
            features[new] = self.network.eval()(inputs[new]).to(features.dtype)
        return features

    def remember(self, keys: list[bytes], features: Tensor) -> None:
        self.rows = {key: row for row, key in enumerate(keys)}
        self.table = features


def frozen_trunk_of(ensemble: nn.Module) -> FrozenTrunk | None:
    return next((layer for layer in ensemble.modules() if isinstance(layer, FrozenTrunk)), None)


@contextmanager
def collecting_shared(tree: nn.Module) -> Iterator[list[list[Tensor]]]:
    """A list to which each call of a TreeNet adds what its heads are given."""
    calls: list[list[Tensor]] = []
    with tree.get_submodule("trunk").register_forward_hook(lambda trunk, inputs, shared: calls.append(list(shared))):
        yield calls


def keys_of(inputs: Tensor) -> list[bytes]:
    """The SHA-256 of each input."""
    values = inputs.permute(0, 2, 3, 1).contiguous().cpu().numpy()
    return [hashlib.sha256(one.data).digest() for one in values]


def with_head(trunk: FrozenTrunk, classes: int) -> nn.Module:
    """A network of a timm model's trunk, its features standardised, and a new head of one hidden layer."""
    model: Any = trunk.network
    features = model.head_hidden_size
    head = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(features, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, classes))
    network = nn.Sequential(OrderedDict(frozen=trunk, standardise=nn.BatchNorm1d(features, affine=False), head=head))
    network.pretrained_cfg = model.pretrained_cfg
    return network
