"""Named random streams, so that one use of randomness never shifts another."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
