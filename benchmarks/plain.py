"""The plain PyTorch that a user would write. It imports nothing of divlib's, and is also a script:

python benchmarks/plain.py predict BACKBONE WEIGHTS IMAGES OUT.csv
python benchmarks/plain.py train BACKBONE IMAGES OUT
"""

import csv
import sys
from collections.abc import Callable, Iterable
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

CLASSES = 10
MEMBERS = 2
BATCH = 128


def conv_and_norm(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.first = conv_and_norm(inputs, outputs, outputs // inputs)
        self.second = conv_and_norm(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(F.relu(self.first(x), inplace=True))
        y += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.added // 2, self.added // 2)) if self.added else x
        return F.relu(y, inplace=True)


class ResNet(nn.Sequential):
    def __init__(self, depth: int = 20) -> None:
        self.blocks = (depth - 2) // 6
        widths = [16] + [16] * self.blocks + [32] * self.blocks + [64] * self.blocks
        stem = conv_and_norm(3, 16), nn.ReLU(inplace=True)
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES)
        super().__init__(*stem, *map(Block, widths, widths[1:]), *head)


def vgg16() -> nn.Sequential:
    layers: list[nn.Module] = []
    inputs = 3
    for widths in ([16] * 2, [32] * 2, [64] * 3, [128] * 3, [128] * 3):
        for width in widths:
            layers += conv_and_norm(inputs, width), nn.ReLU(inplace=True)
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs, CLASSES))


def network(name: str) -> nn.Module:
    """The same layers as `divlib.backbone(name)` has, untrained."""
    library, _, model = name.partition("/")
    if library == "torchvision":
        import torchvision

        return torchvision.models.get_model(model, num_classes=CLASSES)
    if library == "timm":
        import timm

        return timm.create_model(model, num_classes=CLASSES)
    if name == "convnet":
        body = nn.Conv2d(3, 16, 3, 2), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)
        return nn.Sequential(*body, nn.Flatten(), nn.Linear(16 * 7 * 7, CLASSES))
    return vgg16() if name == "vgg16" else ResNet(int(name.removeprefix("resnet")))


class Deep(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.trunk: nn.Module = nn.Identity()
        self.members = nn.ModuleList(network(name) for _ in range(MEMBERS))

    def forward(self, images: Tensor) -> Tensor:
        shared = self.trunk((images - 0.45) / 0.225)
        return torch.stack([member(shared) for member in self.members])


class Tree(Deep):
    """ResNets that share all but their last stage."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        cut = 2 + 2 * self.members[0].blocks
        self.trunk = nn.Sequential(*list(self.members[0])[:cut])
        self.members = nn.ModuleList(nn.Sequential(*list(member)[cut:]) for member in self.members)


class RankOne(nn.Module):
    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        pixels = [1] * (layer.weight.ndim - 2)
        self.layer = layer
        self.r = nn.Parameter(1 + 0.5 * torch.randn(MEMBERS, 1, layer.weight.shape[1], *pixels))
        self.s = nn.Parameter(1 + 0.5 * torch.randn(MEMBERS, 1, layer.weight.shape[0], *pixels))

    def forward(self, x: Tensor) -> Tensor:
        y = self.layer((x.unflatten(0, (MEMBERS, -1)) * self.r).flatten(0, 1))
        return (y.unflatten(0, (MEMBERS, -1)) * self.s).flatten(0, 1)


class Batch(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = network(name)
        for path, layer in list(self.network.named_modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear):
                self.network.set_submodule(path, RankOne(layer))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(((images - 0.45) / 0.225).repeat(MEMBERS, 1, 1, 1)).unflatten(0, (MEMBERS, -1))


ENSEMBLES = {"deep": Deep, "tree": Tree, "batch": Batch, "fdl": Deep}


@torch.inference_mode()
def predict(model: nn.Module, images: Tensor) -> Tensor:
    return torch.cat([model(batch / 255).softmax(-1).mean(0) for batch in images.split(BATCH)])


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits)))


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def stepper(model: nn.Module, on: str = "", diversity: Callable[..., Tensor] | None = None) -> Callable[..., None]:
    """A step of Adam. `diversity` gets the labels, and logits on "images" or on "noise", or the "weights"."""
    adam = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=2e-4)

    def step(images: Tensor, labels: Tensor) -> None:
        images = images / 255
        outputs = model(torch.cat([images, torch.rand_like(images)]) if on == "noise" else images)
        loss = cross_entropy(outputs[:, : len(images)], labels)
        if diversity and on == "weights":
            weights = [nn.utils.parameters_to_vector(member.parameters()) for member in model.members]
            loss = loss - diversity(torch.stack(weights), labels)
        elif diversity:
            loss = loss - diversity(outputs[:, -len(images) :], labels)
        descend(adam, loss)

    return step


def fdl_stepper(model: Deep) -> Callable[..., None]:
    """The four phases of a step of FDL."""
    head = nn.Linear(MEMBERS * CLASSES, CLASSES)
    task, similarity, difference = (torch.optim.SGD(model.parameters(), 1e-3, 0.9) for _ in range(3))
    combining = torch.optim.SGD(head.parameters(), 1e-3, 0.9)

    def features(member: nn.Module, images: Tensor) -> list[Tensor]:
        found: list[Tensor] = []
        layers = [layer for layer in member.modules() if isinstance(layer, nn.Conv2d)]
        hooks = [layer.register_forward_hook(lambda layer, x, y: found.append(y)) for layer in layers]
        member(images)
        for hook in hooks:
            hook.remove()
        return found

    def step(images: Tensor, labels: Tensor) -> None:
        images = images / 255
        descend(task, cross_entropy(model.train()(images), labels))
        first, second = (F.cross_entropy(logits, labels) for logits in model(images))
        descend(similarity, (first - second).square())
        layers = zip(*(features(member, images) for member in model.members), strict=True)
        descend(difference, -torch.stack([F.mse_loss(*pair) for x in layers for pair in combinations(x, 2)]).mean())
        with torch.no_grad():
            logits = model.eval()(images)
        descend(combining, F.cross_entropy(head(logits.transpose(0, 1).flatten(1)), labels))

    return step


def read(paths: Iterable[Path]) -> Tensor:
    arrays = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2)


def predict_files(name: str, weights: str, folder: str, out: str) -> None:
    model = Deep(name).eval()
    model.load_state_dict(torch.load(weights))
    paths = sorted(Path(folder).rglob("*.png"))
    with Path(out).open("w", newline="") as stream:
        for start in range(0, len(paths), BATCH):
            batch = paths[start : start + BATCH]
            confidence, label = predict(model, read(batch)).max(-1)
            csv.writer(stream).writerows(zip(batch, label.tolist(), confidence.tolist(), strict=True))


def train_on_files(name: str, folder: str, out: str) -> None:
    """One epoch, with a fifth of the images held out and then scored."""
    paths = sorted(Path(folder).rglob("*.png"))
    images = read(paths)
    labels = torch.tensor([int(path.parent.name) for path in paths])
    held_out, kept = torch.randperm(len(paths)).tensor_split([len(paths) // 5])
    model = Deep(name)
    step = stepper(model)
    for index in kept.split(BATCH):
        step(images[index], labels[index])
    print((predict(model.eval(), images[held_out]).argmax(-1) == labels[held_out]).float().mean())
    torch.save(model.state_dict(), out)


if __name__ == "__main__":
    {"predict": predict_files, "train": train_on_files}[sys.argv[1]](*sys.argv[2:])
