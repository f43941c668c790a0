"""A row of one of the papers' tables, before any profile has scaled it."""

from dataclasses import dataclass, replace
from typing import Any

COMPARED = ("deep", "tree", "batch")  # the first paper's ensembles
NETWORKS = {
    "convnet": "ConvNet",
    "vgg16": "VGG-16",
    "resnet20": "ResNet-20",
    "resnet32": "ResNet-32",
    "resnet44": "ResNet-44",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
}


@dataclass(frozen=True)
class Row:
    """`network` is the paper's, whatever a profile puts in its place. The fields after it are None, except where a
    table varies them: the TreeNet's `split`, the `filters` of all members together, the `norm`, the `length` of
    the training as a multiple of the profile's, and Adam's `lr`. `swept` holds the row's value of each field that the
    user has given a list for."""

    method: str = "none"
    architecture: str = "tree"
    dataset: str = "cifar10"
    members: int = 5
    network: str = "resnet20"
    split: int | None = None
    filters: int | None = None
    norm: str | None = None
    length: int | None = None
    lr: float | None = None
    swept: tuple[tuple[str, Any], ...] = ()

    @property
    def is_fdl(self) -> bool:
        return self.architecture == "fdl"

    def baseline(self, method: str = "none") -> "Row":
        """The row that this one is compared with, seed by seed."""
        return replace(self, method=method, members=1 if method == "single" else self.members)

    def varied(self, *names: str) -> dict[str, Any]:
        """Those of these fields that the row's table varies, with their values."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def cells(self) -> dict[str, Any]:
        """The row as the CSV files have it. There FDL's architecture is its network, and the rest is a `variant`."""
        network = self.network if not self.is_fdl and self.network != Row.network else ""
        others = [f"{name}{value}" for name, value in self.varied("split", "filters", "length", "lr").items()]
        others += [f"{name}={value}" for name, value in self.swept]
        return {
            "method": self.method,
            "architecture": self.network if self.is_fdl else self.architecture,
            "dataset": self.dataset,
            "members": self.members,
            "variant": " ".join(filter(None, (network, self.norm and f"{self.norm}_norm", *others))),
        }
