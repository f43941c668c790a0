"""Named random streams, so that one use of randomness never shifts another, and noise of chosen frequencies."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


def derive(*key: int | str) -> int:
    """A seed that depends on every part of `key`."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])


def stream(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(*key))


@contextmanager
def seeded(*key: int | str, device: torch.device | str = "cpu") -> Iterator[None]:
    """Seed the global generator for code that takes no other (initialisation, dropout), then put it back."""
    device = torch.device(device)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(derive(*key))
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(derive(*key))
        yield


def frequencies(height: int, width: int) -> Tensor:
    """The cycles a pixel of each entry of an image's `rfft2`."""
    return torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))


def band_noise(shape: Sequence[int], kept: Tensor, random: torch.Generator) -> Tensor:
    """Gaussian noise (N, C, H, W) with the frequencies where `kept` is true, and an RMS of 1 in each image."""
    white = torch.randn(*shape, generator=random, device=random.device)
    noise = torch.fft.irfft2(torch.fft.rfft2(white) * kept.to(white.device), shape[2:])
    return noise / noise.square().mean((1, 2, 3), keepdim=True).sqrt()
