"""What all ensembles have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from divlib.models.backbones import Blueprint
from divlib.models.members import Drawn, Options
from divlib.models.normalization import take_over
from divlib.models.running import run_looped
from divlib.models.surgery import fold


class Ensemble(nn.Module, ABC):
    """Maps images (batch, C, H, W) in 0..1 to logits (members, batch, classes).

    Args:
        backbone: a network that returns logits, or a function that makes one. It is copied, never changed.
        members: how many members.
        seed: draws the members' weights.
        pretrained: if true, members keep the backbone's weights and differ in a new last layer; if false, every
            layer is drawn anew. The default is true unless the weights show that they have never been trained.
        mean, std: applied to the images, in place of those of a `divlib.backbone`. The default is what a timm or
            torchvision model expects, otherwise nothing.

    Attributes:
        temperature: what `predict_proba` divides the log-probabilities by; None until you set one.
        classes: the class names, if known.
    """

    def __init__(self, drawn: Drawn, members: int, options: Options, **structure: Any) -> None:
        """`structure` holds the subclass's own arguments, which a saved model needs."""
        super().__init__()
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {unknown.pop()!r}")
        self.members = members
        self.temperature: float | None = None
        self.classes: tuple[str, ...] | None = None
        self.batched = False  # run the members in one go, not in turn: the same result, sometimes faster on a GPU

        networks, self.pretrained = drawn
        self.structure = structure
        self.blueprint: Blueprint | None = getattr(networks[0], "blueprint", None)
        self.normalize = take_over(networks, options.get("mean"), options.get("std"))
        # Channels-last is faster, but breaks the `x.view(len(x), -1)` of many a hand-written network.
        known = self.blueprint or type(networks[0]).__module__.startswith(("torchvision.", "timm."))
        self.memory_format = torch.channels_last if known else torch.contiguous_format
        nn.ModuleList(networks).to(memory_format=self.memory_format)  # type: ignore[call-overload]

    @abstractmethod
    def member_logits(self, inputs: Tensor) -> Tensor:
        """The logits for images that `prepare` has normalised."""

    @abstractmethod
    def own_parameters(self) -> list[nn.Parameter]:
        """The parameters that members do not share."""

    @abstractmethod
    def member_weights(self) -> Tensor:
        """Each member's unshared parameters as a row: (members, parameters)."""

    @abstractmethod
    def folded(self) -> nn.Module:
        """A faster copy for inference, with each batch norm folded into its convolution."""

    def prepare(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(f"images must be floats in 0..1 of shape (N, C, H, W), not {images.dtype} {images.shape}")
        return self.normalize(images).contiguous(memory_format=self.memory_format)

    def forward(self, images: Tensor) -> Tensor:
        return self.member_logits(self.prepare(images))

    def combine(self, logits: Tensor) -> Tensor:
        """The ensemble's probabilities, before any temperature, from its members' logits."""
        return logits.softmax(-1).mean(0)

    def calibrated(self, probs: Tensor) -> Tensor:
        return probs if self.temperature is None else (probs.log() / self.temperature).softmax(-1)

    @torch.no_grad()
    def predict_proba(self, images: Tensor) -> Tensor:
        """Class probabilities (N, classes) for images (N, C, H, W), as uint8 or as floats in 0..1."""
        images = torch.as_tensor(images)
        if images.is_floating_point() and images.numel() and not -1e-3 <= images.min() <= images.max() <= 1 + 1e-3:
            raise ValueError("float images must lie in 0..1 and hold no NaN; the model normalises them itself")
        with evaluating(self):
            logits = torch.cat([self(as_input(batch, self.device)) for batch in images.split(256)], dim=1)
        return self.calibrated(self.combine(logits.double())).float().to(images.device)

    @property
    def device(self) -> torch.device:
        return self.normalize.mean.device


class Folded(nn.Module):
    """An ensemble's members as plain networks for inference, on a trunk that runs once."""

    def __init__(self, source: Ensemble, trunk: nn.Module | None, branches: Iterable[nn.Module]) -> None:
        super().__init__()
        self.prepare = source.prepare
        self.trunk = None if trunk is None else fold(trunk)
        self.branches = nn.ModuleList(map(fold, branches))

    def forward(self, images: Tensor) -> Tensor:
        inputs = self.prepare(images)
        return run_looped(list(self.branches), *((inputs,) if self.trunk is None else self.trunk(inputs)))


def as_input(images: Tensor, device: torch.device) -> Tensor:
    images = images.to(device)
    return images / 255 if images.dtype == torch.uint8 else images.float() if images.is_floating_point() else images


@contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Put modules in eval mode, then give each layer its own mode back."""
    modes = [(layer, layer.training) for module in modules for layer in module.modules()]
    for layer, _ in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, mode in modes:
            layer.training = mode
