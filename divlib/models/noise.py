"""Passing noise images through a network that has batch norm."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from divlib._names import check_name
from divlib.models.ensemble import evaluating
from divlib.models.members import batch_norms

NOISE_MODES = ("joint", "separate", "untracked", "frozen")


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
