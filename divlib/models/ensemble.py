"""What all ensembles have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from divlib.models.backbones import blueprint_of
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
        calibration: named tensors that were fitted to the trained model, such as thresholds. Like the temperature,
            they are kept by `save` and `state_dict`, and cleared by `fit`.
        classes: the class names, if known.
        shape: the images' (C, H, W), if known: from `fit`, or else from `divlib.backbone`.
    """

    _version = 2  # of the state dict, which had no temperature in version 1

    def __init__(self, drawn: Drawn, members: int, options: Options, **structure: Any) -> None:
        """`structure` holds the subclass's own arguments, which a saved model needs."""
        super().__init__()
        if unknown := set(options) - set(Options.__annotations__):
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {unknown.pop()!r}")
        self.members = members
        self.temperature = None
        self.calibration: dict[str, Tensor] = {}
        self.classes: tuple[str, ...] | None = None
        self.batched = False  # run the members in one go, not in turn: the same result, sometimes faster on a GPU

        networks, self.pretrained = drawn
        self.structure = structure
        self.alike = True  # whether the members have one architecture; others cannot be batched
        self.blueprints = [blueprint_of(network) for network in networks]
        shapes = {blueprint.shape for blueprint in self.blueprints if blueprint and blueprint.shape}
        self.shape = shapes.pop() if len(shapes) == 1 else None
        self.normalize = take_over(networks, options.get("mean"), options.get("std"))
        # Channels-last is faster, but breaks the `x.view(len(x), -1)` of many a hand-written network.
        known = all(blueprint_of(n) or type(n).__module__.startswith(("torchvision.", "timm.")) for n in networks)
        self.memory_format = torch.channels_last if known else torch.contiguous_format
        nn.ModuleList(networks).to(memory_format=self.memory_format)  # type: ignore[call-overload]

    @staticmethod
    @abstractmethod
    def members_in(state: Mapping[str, Tensor]) -> int:
        """How many members a state dict of this kind of ensemble holds."""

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
        """Class probabilities (N, classes) for images (N, C, H, W) or (N, H, W, C), as uint8 or as floats in 0..1."""
        images = images if isinstance(images, Tensor) else torch.as_tensor(np.ascontiguousarray(images))
        channels = (1, 3, *(self.shape or ())[:1])
        if images.ndim == 4 and images.shape[1] not in channels and images.shape[3] in channels:
            images = images.permute(0, 3, 1, 2)
        if images.is_floating_point() and images.numel() and not -1e-3 <= images.min() <= images.max() <= 1 + 1e-3:
            raise ValueError("float images must lie in 0..1 and hold no NaN; the model normalises them itself")
        with evaluating(self), taking(images):
            logits = torch.cat([self(as_input(batch, self.device)) for batch in images.split(256)], dim=1)
        return self.calibrated(self.combine(logits.double())).float().to(images.device)

    @property
    def device(self) -> torch.device:
        return self.normalize.mean.device

    @property
    def temperature(self) -> float | None:
        return self._temperature

    @temperature.setter
    def temperature(self, value: float | None) -> None:
        if value is not None and not (hasattr(value, "__float__") and 0 < float(value) < math.inf):
            raise ValueError(f"the temperature must be a positive number or None, not {value!r}")
        self._temperature = None if value is None else float(value)

    def weights(self) -> dict[str, Tensor]:
        """The state dict without the temperature and the calibration."""
        state = self.state_dict()
        return {key: state[key] for key in state if key != "temperature" and not key.startswith("calibration.")}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.temperature is not None:
            destination[f"{prefix}temperature"] = torch.tensor(self.temperature, dtype=torch.float64)
        destination |= {f"{prefix}calibration.{name}": values for name, values in self.calibration.items()}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, metadata: Any, *rest: Any) -> None:
        temperature = state.pop(f"{prefix}temperature", None)
        calibration = {name: x.clone() for name, x in pop_all(state, f"{prefix}calibration.").items()}
        if temperature is not None or calibration or metadata.get("version", 1) > 1:
            self.temperature, self.calibration = None if temperature is None else temperature.item(), calibration
        super()._load_from_state_dict(state, prefix, metadata, *rest)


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


def pop_all(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Take out the tensors whose names start with `prefix`, and name them without it."""
    return {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}


@contextmanager
def taking(images: Tensor) -> Iterator[None]:
    """Say in one line why a network fails on these images."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError, TypeError, AttributeError) as error:
        shape, reason = tuple(images.shape[1:]), str(error).partition("\n")[0]
        message = f"the network cannot take images of shape {shape} and return one tensor of logits: {reason}"
        raise ValueError(message) from error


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
