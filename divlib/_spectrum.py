"""Noise that holds only some spatial frequencies."""

from collections.abc import Sequence

import torch
from torch import Tensor


def frequencies(height: int, width: int) -> Tensor:
    """The cycles a pixel of each entry of an image's `rfft2`."""
    return torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))


def band_noise(shape: Sequence[int], kept: Tensor, random: torch.Generator) -> Tensor:
    """Gaussian noise (N, C, H, W) with the frequencies where `kept` is true, and an RMS of 1 in each image."""
    white = torch.randn(*shape, generator=random, device=random.device)
    noise = torch.fft.irfft2(torch.fft.rfft2(white) * kept.to(white.device), shape[2:])
    return noise / noise.square().mean((1, 2, 3), keepdim=True).sqrt()
