"""A copy of a network shares nothing with it, also through the functions that it holds."""

import pytest
import torch
from torch import nn

from divlib.models.copying import copied


class Holder(nn.Module):
    def __init__(self, hold, find):
        super().__init__()
        self.layer = layer = nn.Linear(2, 2)
        self.held = hold(lambda x: layer(x))
        self.find = find

    def forward(self, x):
        return self.find(self.held)(x)


def hooked():
    network = nn.Sequential(nn.Identity())
    network.layer = layer = nn.Linear(2, 2)
    network.register_forward_hook(lambda module, inputs, output: layer(*inputs))
    return network


NETWORKS = {
    "an attribute": lambda: Holder(lambda function: function, lambda held: held),
    "a tuple in a list": lambda: Holder(lambda function: [(function,)], lambda held: held[0][0]),
    "a dict": lambda: Holder(lambda function: {"use": function}, lambda held: held["use"]),
    "a hook": hooked,
}


@pytest.mark.parametrize("make", NETWORKS.values(), ids=NETWORKS)
def test_a_closure_in_the_copy_uses_the_copys_layer(make):
    network = make()
    twin = copied(network)
    nn.init.normal_(twin.layer.weight)
    x = torch.ones(1, 2)
    assert torch.equal(twin(x), twin.layer(x))
    assert torch.equal(network(x), network.layer(x))
    assert not torch.equal(twin(x), network(x))
