"""The networks that ensembles are made of, by name."""

import re
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from divlib._names import check_name
from divlib.models.resnet import Block

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Normalize(nn.Module):
    """Takes pixels in 0..1 to zero mean and unit deviation."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).float().view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).float().view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        # Broadcasting over three channels is slow when they come last, so spread them over a whole image first.
        blank = torch.zeros_like(images[:1])
        return (images - (blank + self.mean)) / (blank + self.std)


class GlobalPool(nn.Module):
    """Permuting first keeps the gradient channels-last; in the other layout it slows every layer below."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).mean((1, 2))


def backbone(
    name: str, classes: int, *, shape: Sequence[int] = (3, 32, 32), width: int = 16, stride: int = 1
) -> nn.Module:
    """Make a network for images of `shape`, in 0..1.

    - "resnet8", "resnet20", ... (depth 6n + 2): a CIFAR ResNet with `width` filters in its first stage, and `stride`
      in its first convolution.
    - "vgg16": with batch norm and one linear layer; `width` is 64 in the original.
    - "convnet": one convolution of `width` filters.
    - "torchvision/resnet18" and the like: untrained. "timm/resnet18.a1_in1k" and the like: pretrained.
    """
    return from_blueprint({"name": name, "classes": classes, "shape": list(shape), "width": width, "stride": stride})


def from_blueprint(blueprint: dict[str, Any], download: bool = True) -> nn.Module:
    """The network keeps its blueprint, which lets a saved ensemble be rebuilt without any code of the user's."""
    name, classes, shape, width, stride = (blueprint[key] for key in ("name", "classes", "shape", "width", "stride"))
    check_backbone(name)
    if min(classes - 1, width, stride) < 1:
        raise ValueError(f"a backbone needs 2 or more classes and a positive width and stride, not {blueprint}")
    if "/" in name:
        library, model = name.split("/", 1)
        network = _from_library(library, model, classes, download)
    else:
        if name.startswith("resnet"):
            layers = _resnet(shape, width, classes, int(name.removeprefix("resnet")) // 6, stride)
        else:
            layers = {"vgg16": _vgg16, "convnet": _convnet}[name](shape, width, classes)
        statistics = (IMAGENET_MEAN, IMAGENET_STD) if shape[0] == 3 else ((0.45,), (0.225,))
        network = nn.Sequential(OrderedDict(normalize=Normalize(*statistics), **layers))
    vars(network)["blueprint"] = blueprint
    return network


def check_backbone(name: str) -> None:
    if depth := re.fullmatch(r"resnet(\d+)", name):
        if int(depth[1]) % 6 != 2 or int(depth[1]) < 8:
            raise ValueError(f"a CIFAR ResNet has depth 6n + 2 (8, 14, 20, ...), unlike {name}; try torchvision/{name}")
    elif not name.startswith(("torchvision/", "timm/")):
        check_name("backbone", name, ("resnet20", "vgg16", "convnet", "torchvision/NAME", "timm/NAME"))


def _resnet(shape: Sequence[int], width: int, classes: int, blocks: int, stride: int) -> dict[str, nn.Module]:
    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(Block(inputs, outputs), *(Block(outputs, outputs) for _ in range(blocks - 1)))

    return {
        "conv1": nn.Conv2d(shape[0], width, 3, stride, 1, bias=False),
        "bn1": nn.BatchNorm2d(width),
        "relu": nn.ReLU(inplace=True),
        "stage1": stage(width, width),
        "stage2": stage(width, 2 * width),
        "stage3": stage(2 * width, 4 * width),
        "pool": GlobalPool(),
        "linear": nn.Linear(4 * width, classes),
    }


def _vgg16(shape: Sequence[int], width: int, classes: int) -> dict[str, nn.Module]:
    stages: dict[str, nn.Module] = {}
    inputs = shape[0]
    for number, (convolutions, factor) in enumerate([(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)], start=1):
        stage = nn.Sequential()
        for _ in range(convolutions):
            stage.append(nn.Conv2d(inputs, inputs := width * factor, 3, padding=1, bias=False))
            stage.extend([nn.BatchNorm2d(inputs), nn.ReLU(inplace=True)])
        stages[f"stage{number}"] = stage.append(nn.MaxPool2d(2, ceil_mode=True))
    return stages | {"pool": GlobalPool(), "linear": nn.Linear(inputs, classes)}


def _convnet(shape: Sequence[int], width: int, classes: int) -> dict[str, nn.Module]:
    rows, columns = ((side - 1) // 2 // 2 for side in shape[1:])
    if min(rows, columns) < 1:
        raise ValueError(f"convnet needs images of at least 5 by 5 pixels, not {shape[1]} by {shape[2]}")
    return {
        "conv": nn.Conv2d(shape[0], width, 3, 2),
        "bn": nn.BatchNorm2d(width),
        "relu": nn.ReLU(inplace=True),
        "pool": nn.MaxPool2d(2),
        "flatten": nn.Flatten(),
        "linear": nn.Linear(width * rows * columns, classes),
    }


def _from_library(library: str, name: str, classes: int, download: bool) -> nn.Module:
    if library == "torchvision":
        from torchvision import models

        check_name("torchvision model", name, models.list_models(models))
        return models.get_model(name, num_classes=classes)
    try:
        import timm
    except ImportError:
        raise ValueError(f"timm/{name} needs the timm package: pip install timm") from None
    check_name("timm model", name, timm.list_pretrained() if "." in name else timm.list_models())
    try:
        return timm.create_model(name, pretrained=download, num_classes=classes)
    except (OSError, RuntimeError) as error:
        raise ValueError(f"cannot fetch the weights of timm/{name}: {str(error).splitlines()[0]}") from error
