"""Networks for the digits as people write them. Each takes the number of classes, and has a layer named `body`."""

import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

import divlib


class Plain(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.stem = nn.Conv2d(1, 8, 3, padding=1)
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.head = nn.Linear(512, classes)

    def features(self, x):
        return self.body(self.stem(x))

    def forward(self, x):
        x = self.features(x)
        return self.head(x.view(x.size(0), -1))


class CallsALayerTwice(Plain):
    def features(self, x):
        return self.body(self.body(self.stem(x)))


class EditsItsInput(Plain):
    def features(self, x):
        x -= 0.3
        x /= 0.37
        return super().features(x)


class EditsItsFeatures(Plain):
    def forward(self, x):
        x = self.stem(x)
        y = self.body(x.clone())
        return self.head(y.flatten(1) + x.mul_(0.5).flatten(1))


class Checkpointed(Plain):
    def features(self, x):
        return checkpoint(self.body, self.stem(x), use_reentrant=False)


class FreezesItsNorm(Plain):
    def train(self, mode=True):
        super().train(mode)
        self.body[1].eval()
        return self


class Caching(nn.Linear):
    """As TinyViT does, it keeps a computed tensor in eval mode, until `train()` is called."""

    cache = None

    def train(self, mode=True):
        self.cache = None if mode else self.cache
        return super().train(mode)

    def forward(self, x):
        if self.training:
            return nn.functional.linear(x, self.weight * 2, self.bias)
        self.cache = self.weight * 2 if self.cache is None else self.cache
        return nn.functional.linear(x, self.cache, self.bias)


class RemembersAGrid(Plain):
    grid = None

    def features(self, x):
        if self.grid is None:
            self.grid = torch.linspace(0, 0.1, 8, device=x.device)
        return super().features(x + self.grid)


class RefersToItself(Plain):
    def __init__(self, classes):
        super().__init__(classes)
        self.stem.register_forward_hook(lambda layer, inputs, output: setattr(self, "early", output))
        self.joined = lambda x: x + self.early

    def features(self, x):
        return self.joined(super().features(x))


class Squeezes(Plain):
    def forward(self, x):
        return super().forward(x)[..., None].squeeze()


class ReadsAWeight(Plain):
    def features(self, x):
        return self.body(nn.functional.conv2d(x, self.stem.weight, self.stem.bias, padding=1))


class LearnsATable(Plain):
    def __init__(self, classes):
        super().__init__(classes)
        self.positions = nn.Linear(1, 8)

    def features(self, x):
        return super().features(x + 0.1 * self.positions(torch.ones(1, 1, device=x.device)))


class NamesALayerTwice(Plain):
    def __init__(self, classes):
        super().__init__(classes)
        self.layers = nn.Sequential(self.stem, self.body)

    def features(self, x):
        return self.layers(x)


class Heads(Plain):
    """A whole ensemble: one body, and a head for each member."""

    def __init__(self, classes, members):
        super().__init__(classes * members)
        self.members = members

    def forward(self, x):
        return super().forward(x).unflatten(1, (self.members, -1)).transpose(0, 1)


def caching(classes):
    network = Plain(classes)
    network.head = Caching(512, classes)
    return network


def hook_on_the_network(classes):
    network = Plain(classes)
    network.register_forward_pre_hook(lambda _, inputs: ((inputs[0] - 0.3) / 0.1,))
    return network


def hook_on_a_layer(classes):
    network = Plain(classes)
    network.body[0].register_forward_hook(lambda _, inputs, output: output.abs())
    return network


def wrapped(wrap):
    def make(classes):
        network = Plain(classes)
        wrap(network.body[0])
        wrap(network.head)
        return network

    return make


spectral_norm = wrapped(parametrizations.spectral_norm)
old_spectral_norm = wrapped(nn.utils.spectral_norm)
weight_norm = wrapped(parametrizations.weight_norm)
old_weight_norm = wrapped(nn.utils.weight_norm)
pruned = wrapped(lambda layer: prune.l1_unstructured(layer, "weight", 0.3))
orthogonal = wrapped(lambda layer: nn.init.orthogonal_(layer.weight))


def one_logit(classes):
    return Plain(1)


def one_logit_squeezed(classes):
    return Squeezes(1)


def around_divlibs(classes):
    network = Checkpointed(classes)
    network.body = divlib.backbone("resnet8", classes, width=8).stage1
    network.forward = lambda x: network.head(network.features(x).flatten(1))
    return network


NETWORKS = [
    "CallsALayerTwice",
    "NamesALayerTwice",
    "EditsItsInput",
    "EditsItsFeatures",
    "Checkpointed",
    "FreezesItsNorm",
    "RemembersAGrid",
    "RefersToItself",
    "Squeezes",
    "ReadsAWeight",
    "LearnsATable",
    "caching",
    "hook_on_the_network",
    "hook_on_a_layer",
    "spectral_norm",
    "old_spectral_norm",
    "weight_norm",
    "old_weight_norm",
    "pruned",
    "orthogonal",
    "one_logit",
    "one_logit_squeezed",
    "around_divlibs",
]
