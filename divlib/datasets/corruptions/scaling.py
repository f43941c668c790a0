"""CIFAR-C's settings for images that are `k` times as large, so that a blur hides as much of the picture.

Noise and JPEG act on pixels whatever they show, frost is a texture, and the others are in shares of the image already.
"""

from collections.abc import Callable
from typing import Any

SIDE = 32  # of the images that the settings are for


def _snow(k: float, mean: float, std: float, size: float, least: float, radius: int, sigma: float, clear: float) -> Any:
    """Interpolation takes a third off the flakes' deviation, which the settings allow for only above a size of 1."""
    return mean, 1.5 * std if size == 1 else std, k * size, least, round(k * radius), k * sigma, clear


def _spatter(k: float, liquid: str, mean: float, std: float, sigma: float, least: float, strength: float) -> Any:
    """Noise that is smoothed over k times the width must be k times as strong, to wet the same share."""
    return liquid, mean, k * std, k * sigma, least, k * strength if liquid == "mud" else strength


_SCALED: dict[str, Callable[..., tuple[Any, ...]]] = {
    "gaussian_blur": lambda k, sigma: (k * sigma,),
    "defocus_blur": lambda k, radius, softness: (k * radius, k * softness),
    "glass_blur": lambda k, sigma, passes: (k * sigma, round(k * passes)),
    "motion_blur": lambda k, radius, sigma: (round(k * radius), k * sigma),
    "pixelate": lambda k, share: (1 / (1 + k * (1 / share - 1)),),  # what a block exceeds a pixel by grows k times
    "snow": _snow,
    "spatter": _spatter,
}


def enlarged(name: str, settings: tuple[Any, ...], side: int) -> tuple[Any, ...]:
    """The settings for images whose shorter side is `side`. They never shrink."""
    return _SCALED[name](side / SIDE, *settings) if side > SIDE and name in _SCALED else settings
