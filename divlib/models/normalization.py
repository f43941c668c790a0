"""From pixels in 0..1 to what a network expects."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

type Statistics = tuple[Sequence[float], Sequence[float]]  # the mean and the deviation
IMAGENET: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
UNCHANGED: Statistics = (0.0,), (1.0,)


class Normalize(nn.Module):
    """Takes pixels in 0..1 to zero mean and unit deviation, unless an ensemble has `replaced` it with its own."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.statistics = ([float(x) for x in mean], [float(x) for x in std])
        self.replaced = False
        if not (len(mean) and len(std) and all(std) and all(map(math.isfinite, (*mean, *std)))):
            raise ValueError(f"mean and std must hold finite numbers, and std no zero, unlike {mean} and {std}")
        for name, values in zip(("mean", "std"), self.statistics, strict=True):
            self.register_buffer(name, torch.tensor(values).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.replaced:
            return images
        # Broadcasting over three channels is slow when they come last, so spread them over a whole image first.
        blank = torch.zeros_like(images[:1])
        return (images - (blank + self.mean)) / (blank + self.std)


def normalizers(network: nn.Module) -> list[Normalize]:
    return [layer for layer in network.modules() if isinstance(layer, Normalize)]


def unnormalised(inputs: Tensor, model: nn.Module) -> Tensor:
    """The pixels that the model's normalisation turns into `inputs`."""
    for layer in normalizers(model):
        if not layer.replaced and layer.statistics != ([0], [1]):
            return inputs * layer.std + layer.mean
    return inputs


def take_over(networks: Sequence[nn.Module], mean: Sequence[float] | None, std: Sequence[float] | None) -> Normalize:
    """The layer to put before the networks so that images are normalised once: by `mean` and `std` if either is given,
    and otherwise as the networks expect."""
    default = expected(networks[0])
    if mean is not None or std is not None:
        for layer in normalizers(nn.ModuleList(networks)):
            default = layer.statistics
            layer.replaced = True
    return Normalize(default[0] if mean is None else mean, default[1] if std is None else std)


def expected(network: nn.Module) -> Statistics:
    """What the network records. Failing that, a torchvision network for colour images gets ImageNet's statistics:
    they are a choice for one that is yet to be trained, and would be a guess for any other. See `is_ambiguous`."""
    if recorded := _recorded(network):
        return recorded
    return IMAGENET if type(network).__module__.startswith("torchvision.") and _channels(network) == 3 else UNCHANGED


def record_statistics(network: nn.Module, statistics: Statistics) -> None:
    """Note on the network what it takes, as timm does."""
    mean, std = statistics
    config = getattr(network, "pretrained_cfg", None) or {}
    network.pretrained_cfg = {**config, "mean": mean, "std": std}  # type: ignore[assignment]


def is_ambiguous(network: nn.Module) -> bool:
    """Whether nothing says what it takes, though it has parts of torchvision's or timm's models, which people train
    both on normalised images and on plain ones."""
    homes = {kind.__module__ for layer in network.modules() for kind in type(layer).__mro__}
    borrowed = any(home.startswith(("torchvision.models.", "timm.models.")) for home in homes)
    normalises = any(type(layer).__name__ == "Normalize" for layer in network.modules())
    return borrowed and not normalises and not _recorded(network)


def _recorded(network: nn.Module) -> Statistics | None:
    """timm's record, unless the network was made for another number of channels than the record is for."""
    config = getattr(network, "pretrained_cfg", None) or {}
    if "mean" in config and "std" in config and len(config["mean"]) in (1, _channels(network)):
        return config["mean"], config["std"]
    return None


def _channels(network: nn.Module) -> int:
    first = (layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d))
    return getattr(network, "in_chans", None) or next(first, 3)
