"""What all ensembles have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from divlib.models.backbones import blueprint_of, is_ours
from divlib.models.folding import is_plain
from divlib.models.inference import Inference, as_logits
from divlib.models.internals import every_layer
from divlib.models.members import Drawn, Options, may_be_trained
from divlib.models.normalization import is_ambiguous, take_over


class Ensemble(nn.Module, ABC):
    """Maps images (batch, C, H, W) in 0..1 to logits (members, batch, classes).

    Args:
        backbone: a network that returns logits, or a function that makes one. One logit z means two classes, with the
            logits (0, z). A function is called for each member, and what it gives is kept. A network is copied, never
            changed: each member has its initial filters and matrices in another random order.
        members: how many members.
        seed: draws the members' weights.
        pretrained: if true, members keep the backbone's weights and differ in a new last layer; if false, its
            layers are drawn anew. The default is true unless the weights show that they have never been trained.
        mean, std: applied to the images, in place of those of a `divlib.backbone`. The default is what a timm model
            records, ImageNet's for an untrained torchvision model, and otherwise nothing. A trained network with parts
            of either library and no record needs both: `mean=[0], std=[1]` if it takes images in 0..1.

    Attributes:
        temperature: what `predict_proba` divides the log-probabilities by; None until you set one.
        calibration: named tensors that were fitted to the trained model, such as thresholds. Like the temperature,
            they are kept by `save` and `state_dict`, and cleared by `fit`.
        classes: the class names, if known.
        reading: which value was white in the 16-bit or float images that it was trained or calibrated on.
        shape: the images' (C, H, W), if known: from `fit`, or else from `divlib.backbone`.
    """

    _version = 2  # of the state dict, which had no temperature in version 1
    pixels_worth_folding = 2**18  # on fewer, making the `folded` twin takes longer than it saves

    def __init__(self, drawn: Drawn, members: int, options: Options, **structure: Any) -> None:
        """`structure` holds the subclass's own arguments, which a saved model needs."""
        super().__init__()
        unknown = set(options) - set(Options.__annotations__)
        if unknown:
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {unknown.pop()!r}")
        self.members = members
        self.temperature = None
        self.calibration: dict[str, Tensor] = {}
        self.classes: tuple[str, ...] | None = None
        self.reading: dict[str, int] | Literal["released"] = {}
        self.batched = False  # run the members in one go, not in turn: the same result, sometimes faster on a GPU
        self.on_streams = False  # give each member that runs in turn its own CUDA stream

        networks, self.pretrained = drawn
        self.structure = structure
        self.alike = True  # whether the members have one architecture; others cannot be batched
        self.blueprints = [blueprint_of(network) for network in networks]
        shapes = {blueprint.shape for blueprint in self.blueprints if blueprint and blueprint.shape}
        self.shape = shapes.pop() if len(shapes) == 1 else None
        mean = options.get("mean")
        std = options.get("std")
        if self.pretrained and (mean is None or std is None):
            _check_normalisation_is_known(networks)
        self.normalize = take_over(networks, mean, std)
        self.ours = all(map(_is_wholly_ours, networks))  # any other network is a black box
        self.memory_format = torch.channels_last if all(map(_takes_any_layout, networks)) else torch.contiguous_format
        nn.ModuleList(networks).to(memory_format=self.memory_format)  # type: ignore[call-overload]

    @abstractmethod
    def member_logits(self, inputs: Tensor) -> Tensor:
        """What the members return for images that `prepare` has normalised."""

    @abstractmethod
    def own_parameters(self) -> list[nn.Parameter]:
        """The parameters that members do not share."""

    @abstractmethod
    def member_weights(self) -> Tensor:
        """Each member's unshared parameters as a row: (members, parameters)."""

    def is_as_built(self) -> bool:
        """Whether the networks are divlib's own, and nothing has hooked them or put other layers into them."""
        return self.ours and all(map(is_plain, every_layer(self)))

    def folded(self) -> nn.Module:
        """What to predict with: a faster twin with the present weights if it `is_as_built`, or else itself."""
        return self

    def arrange_for(self, state: Mapping[str, Tensor]) -> None:
        """Get ready to load `state`, if that may be laid out in more than one way."""

    def prepare(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(f"images must be floats in 0..1 of shape (N, C, H, W), not {images.dtype} {images.shape}")
        return self.normalize(images).contiguous(memory_format=self.memory_format)

    def forward(self, images: Tensor) -> Tensor:
        return as_logits(self.member_logits(self.prepare(images)), images.size(0))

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
        floats = images.is_floating_point()
        if floats and images.numel() and not -1e-3 <= images.min() <= images.max() <= 1 + 1e-3:
            raise ValueError("float images must lie in 0..1 and hold no NaN; the model normalises them itself")
        if not (floats or images.dtype == torch.uint8) or 0 in images.shape[1:]:
            raise ValueError(f"images must hold uint8 pixels or floats in 0..1, not {images.dtype} {images.shape}")
        pixels = math.prod(images.shape[:1] + images.shape[2:])
        inference = Inference(self, fold=pixels >= self.pixels_worth_folding)
        return inference.probabilities(images, white=1 if floats else 255).to(images.device)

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
            self.temperature = None if temperature is None else temperature.item()
            self.calibration = calibration
        super()._load_from_state_dict(state, prefix, metadata, *rest)


def _check_normalisation_is_known(networks: Iterable[nn.Module]) -> None:
    for network in networks:
        if is_ambiguous(network) and may_be_trained(network):
            raise ValueError(
                f"this trained {type(network).__name__} does not say how its images were normalised: give mean and std "
                "(mean=[0], std=[1] for images in 0..1; torchvision's weights take mean=[0.485, 0.456, 0.406], "
                "std=[0.229, 0.224, 0.225]), or set network.pretrained_cfg = dict(mean=..., std=...)"
            )


def _is_wholly_ours(network: nn.Module) -> bool:
    layers = every_layer(network)
    return is_ours(network) and all(map(is_plain, layers)) and len(set(layers)) == len(layers)


def _takes_any_layout(network: nn.Module) -> bool:
    """Channels-last is faster, but breaks the `x.view(len(x), -1)` of many a hand-written layer."""
    libraries = ("torchvision.", "timm.")
    homes = {type(layer).__module__ for layer in network.modules()}
    known = blueprint_of(network) is not None or type(network).__module__.startswith(libraries)
    return known and all(home.startswith(("torch.", "divlib.", *libraries)) for home in homes)


def pop_all(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Take out the tensors whose names start with `prefix`, and name them without it."""
    return {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}
