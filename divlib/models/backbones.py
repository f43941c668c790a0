"""The networks that ensembles are made of, by name."""

import math
import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import shorten
from types import ModuleType
from typing import Any, Literal

from torch import nn

from divlib.models.frozen import FrozenTrunk, with_head
from divlib.models.layers import BatchNorm2d, Conv2d, GlobalPool
from divlib.models.normalization import IMAGENET, Normalize
from divlib.models.resnet import MakeNorm, resnet
from divlib.text import check_name

CIFAR = (3, 32, 32)
GREY = (0.45,), (0.225,)
MNIST = (0.1307,), (0.3081,)
LARGEST = 2**14  # of an image's side, a width or a stride: a number above it is a mistake
NORMS: dict[str, MakeNorm] = {
    "batch": BatchNorm2d,
    "group": lambda channels: nn.GroupNorm(math.gcd(channels, 4), channels),
}


@dataclass(frozen=True)
class Blueprint:
    """The arguments of `backbone`. With them, a saved ensemble is rebuilt without any code of the user's.

    A `frozen` one is a timm model's trunk, which is never trained, under a small head.
    """

    name: str
    classes: int
    shape: tuple[int, ...] | None
    width: int
    stride: int
    norm: str = "batch"
    frozen: bool = False

    def __post_init__(self) -> None:
        check_backbone(self.name)
        check_name("norm", self.norm, NORMS)
        if min(self.classes - 1, self.width, self.stride) < 1:
            raise ValueError(f"a backbone needs 2 or more classes and a positive width and stride, not {self}")
        if self.shape is not None and (len(self.shape) != 3 or min(self.shape) < 1 or max(self.shape) > LARGEST):
            raise ValueError(f"shape must be an image's (channels, height, width), not {self.shape}")
        if max(self.width, self.stride) > LARGEST:
            raise ValueError(f"a backbone's width and stride go up to {LARGEST}, unlike those of {self}")
        if "/" in self.name and self.norm != "batch":
            raise ValueError(f"{self.name} comes with its own layers, so it cannot take norm={self.norm!r}")
        if self.frozen and not (self.name.startswith("timm/") and self.shape):
            raise ValueError(f"only a timm/ backbone for images of a known shape can be frozen, unlike {self}")

    def build(self, download: bool = True) -> nn.Module:
        if self.frozen:
            return self.on_trunk(self.trunk(download))
        if self.name.startswith("timm/"):
            network = _from_timm(self.name, download, num_classes=self.classes)
        elif self.name.startswith("torchvision/"):
            network = _from_torchvision(self.name.removeprefix("torchvision/"), self.classes)
        else:
            shape = self.shape or CIFAR
            layers = _FAMILIES[self.name.rstrip("0123456789")]
            grey = MNIST if self.name == "mnistnet" else GREY
            statistics = IMAGENET if shape[0] == 3 else grey
            network = nn.Sequential(OrderedDict(normalize=Normalize(*statistics), **layers(self, shape)))
        network.blueprint = self  # type: ignore[assignment]
        return network

    def trunk(self, download: bool = True) -> FrozenTrunk:
        """That of a frozen network. A transformer's position embedding is resampled to the images' size."""
        size = {"img_size": self.shape[1:]} if self.shape and fixed_size(self.name) else {}
        return FrozenTrunk(_from_timm(self.name, download, num_classes=0, **size))

    def on_trunk(self, trunk: FrozenTrunk) -> nn.Module:
        """A frozen network with a new head."""
        network = with_head(trunk, self.classes)
        network.blueprint = self  # type: ignore[assignment]
        return network


def backbone(
    name: str,
    classes: int,
    *,
    shape: Sequence[int] | None = None,
    width: int = 16,
    stride: int = 1,
    norm: Literal["batch", "group"] = "batch",
) -> nn.Module:
    """Make a network for images of `shape`, in 0..1.

    - "resnet8", "resnet20", ... (depth 6n + 2): a CIFAR ResNet with `width` filters in its first stage, and `stride`
      in its first convolution.
    - "vgg16": with batch norm and one linear layer; `width` is 64 in the original.
    - "convnet": one convolution of `width` filters. "mnistnet" is Das and Dutta Roy's: the same with padding, and
      with MNIST's normalisation.
    - "torchvision/resnet18" and the like: untrained. "timm/resnet18.a1_in1k" and the like: pretrained.

    divlib's own are for (3, 32, 32) by default. With `norm="group"`, they have group norm, in up to four groups,
    in place of batch norm.
    """
    if shape is not None:
        shape = tuple(shape)
    elif side := fixed_size(name):
        shape = (3, side, side)
    elif "/" not in name:
        shape = CIFAR
    return Blueprint(name, classes, shape, width, stride, norm).build()


def fixed_size(name: str) -> int | None:
    """The side of the images, if the backbone takes one size only. Nothing is downloaded."""
    if name.startswith("timm/"):
        model = name.removeprefix("timm/")
        config = _timm(model).get_pretrained_cfg(model)
        return config.input_size[-1] if config and config.fixed_input_size else None
    return 224 if name.startswith(("torchvision/vit_", "torchvision/maxvit_")) else None


def blueprint_of(network: nn.Module) -> Blueprint | None:
    """What the network was made from, if that is known. It may have been changed since."""
    blueprint = getattr(network, "blueprint", None)
    if isinstance(blueprint, Blueprint):
        return blueprint
    config = getattr(network, "pretrained_cfg", None) or {}
    classes = getattr(network, "num_classes", 0)
    if type(network).__module__.startswith("timm.") and "architecture" in config and classes > 1:
        name = ".".join(config[part] for part in ("architecture", "tag") if config.get(part))
        return Blueprint(f"timm/{name}", classes, None, 16, 1)
    return None


def is_ours(network: nn.Module) -> bool:
    """Whether it was made as one of divlib's own networks. It may have been changed since."""
    blueprint = blueprint_of(network)
    return blueprint is not None and "/" not in blueprint.name


def check_backbone(name: str) -> None:
    if depth := re.fullmatch(r"resnet(\d+)", name):
        if int(depth[1]) % 6 != 2 or int(depth[1]) < 8:
            raise ValueError(f"a CIFAR ResNet has depth 6n + 2 (8, 14, 20, ...), unlike {name}; try torchvision/{name}")
    elif not name.startswith(("torchvision/", "timm/")):
        check_name("backbone", name, ("resnet20", "vgg16", "convnet", "mnistnet", "torchvision/NAME", "timm/NAME"))


def _resnet(plan: Blueprint, shape: Sequence[int]) -> dict[str, nn.Module]:
    depth = int(plan.name.removeprefix("resnet"))
    return resnet(depth, shape[0], plan.classes, plan.width, plan.stride, NORMS[plan.norm])


def _vgg16(plan: Blueprint, shape: Sequence[int]) -> dict[str, nn.Module]:
    stages: dict[str, nn.Module] = {}
    inputs = shape[0]
    for number, (convolutions, factor) in enumerate([(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)], start=1):
        stage = nn.Sequential()
        outputs = plan.width * factor
        for _ in range(convolutions):
            stage.append(Conv2d(inputs, outputs, kernel_size=3, padding=1, bias=False))
            stage.append(NORMS[plan.norm](outputs))
            stage.append(nn.ReLU(inplace=True))
            inputs = outputs
        stages[f"stage{number}"] = stage.append(nn.MaxPool2d(2, ceil_mode=True))
    return stages | {"pool": GlobalPool(), "linear": nn.Linear(inputs, plan.classes)}


def _convnet(plan: Blueprint, shape: Sequence[int], padding: int = 0) -> dict[str, nn.Module]:
    width = plan.width
    rows, columns = ((side + 2 * padding - 1) // 2 // 2 for side in shape[1:])
    if min(rows, columns) < 1:
        least = 5 - 2 * padding
        raise ValueError(
            f"{plan.name} needs images of at least {least} by {least} pixels, not {shape[1]} by {shape[2]}"
        )
    return {
        "conv": Conv2d(shape[0], width, 3, 2, padding),
        "bn": NORMS[plan.norm](width),
        "relu": nn.ReLU(inplace=True),
        "pool": nn.MaxPool2d(2),
        "flatten": nn.Flatten(),
        "linear": nn.Linear(width * rows * columns, plan.classes),
    }


_FAMILIES: dict[str, Callable[[Blueprint, Sequence[int]], dict[str, nn.Module]]] = {
    "resnet": _resnet,
    "vgg": _vgg16,
    "convnet": _convnet,
    "mnistnet": partial(_convnet, padding=1),
}


def _from_torchvision(name: str, classes: int) -> nn.Module:
    from torchvision import models

    check_name("torchvision model", name, models.list_models(models))
    return models.get_model(name, num_classes=classes)


def _from_timm(name: str, download: bool, **options: Any) -> nn.Module:
    model = name.removeprefix("timm/")
    try:
        return _timm(model).create_model(model, pretrained=download, **options)
    except (OSError, RuntimeError) as error:
        if not download:
            raise
        raise ValueError(
            f"cannot fetch or load the weights of {name} from huggingface.co ({shorten(str(error), 120)}): mend that, "
            "or train from scratch, with --set backbone=resnet8"
        ) from error


def _timm(name: str) -> ModuleType:
    """The package, once it is known to have that model. It is slow to import, and a GPU host may lack it."""
    import timm

    check_name("timm model", name, timm.list_pretrained() if "." in name else timm.list_models())
    return timm
