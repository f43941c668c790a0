"""Passing noise images through a network that has batch norm."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from divlib.models.ensemble import Ensemble
from divlib.models.inference import evaluating
from divlib.models.members import batch_norms
from divlib.text import check_name

NoiseMode = Literal["joint", "separate", "untracked", "frozen"]
NOISE_MODES = get_args(NoiseMode)
_PLACE = re.compile(r"^(trunk|branches\.\d+|network\.0)\.")  # what an ensemble puts before its backbone's names


def forward_with_noise(
    model: nn.Module, images: Tensor, mode: str = "joint", *, noise: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The logits (members, batch, classes) for `images`, and for as many uniform noise images, or for `noise`.

    `mode` says how the noise meets batch norm. "joint": one pass with the images, sharing their statistics.
    "separate": its own pass, which also moves the running statistics. "untracked": its own pass, which does not.
    "frozen": its own pass in eval mode.
    """
    check_name("noise mode", mode, NOISE_MODES)
    noise = torch.rand_like(images) if noise is None else noise
    if mode == "joint":
        both = model(torch.cat([images, noise]))
        return both[..., : len(images), :], both[..., len(images) :, :]
    logits = model(images)
    if mode == "separate":
        return logits, model(noise)
    with untracked(model) if mode == "untracked" else evaluating(model):
        return logits, model(noise)


def forward_beside_noise(model: Ensemble, images: Tensor, noise: Tensor, until: str | None, gradient: bool) -> Tensor:
    """The logits for `images`, whose batch statistics include the noise up to the layer `until`.

    Without `gradient`, the noise's share of the statistics counts as a constant.
    """
    size = len(images) + len(noise)  # a BatchEnsemble's batch holds this many for each member in turn

    def leave(layer: nn.Module, inputs: Any, x: Tensor) -> Tensor:
        return x.unflatten(0, (-1, size))[:, : len(images)].flatten(0, 1).clone()

    def detach(layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        (x,) = inputs
        is_image = torch.arange(len(x), device=x.device) % size < len(images)
        return torch.where(is_image.view(-1, *[1] * (x.ndim - 1)), x, x.detach())

    layers = [(_PLACE.sub("", name), layer) for name, layer in model.named_modules() if _PLACE.match(name)]
    with ExitStack() as hooks:
        if until is not None:
            check_name("layer", until, dict(layers))
            for name, layer in layers:
                if name == until:
                    hooks.enter_context(layer.register_forward_hook(leave))
        if not gradient:
            for norm in batch_norms(model):
                hooks.enter_context(norm.register_forward_pre_hook(detach))
        return model(torch.cat([images, noise]))[:, : len(images)]


@contextmanager
def untracked(model: nn.Module) -> Iterator[None]:
    """Batch norms use the batch's statistics, and leave their running ones alone."""
    layers = [layer for layer in batch_norms(model) if layer.track_running_stats]
    for layer in layers:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in layers:
            layer.track_running_stats = True
