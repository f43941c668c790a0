"""What every reader returns."""

from typing import NamedTuple

import numpy as np

MAX_MEGAPIXELS = 120


class Decoded(NamedTuple):
    """`values` is (H, W) or (H, W, 3), of any type. `alpha` is (H, W), if the file has transparency."""

    values: np.ndarray
    alpha: np.ndarray | None = None
    inverted: bool = False  # 0 is white
    premultiplied: bool = False  # the values have been multiplied by alpha


class Header(NamedTuple):
    size: tuple[int, int]  # height and width, as shown
    may_have_colour: bool
    is_deep: bool  # of more than 8 bits


class TooLarge(ValueError):
    """An image has more than `MAX_MEGAPIXELS`."""


def check_size(height: int, width: int) -> None:
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise TooLarge(f"{width}x{height} is over the limit of {MAX_MEGAPIXELS} megapixels")


def from_bands(bands: np.ndarray) -> Decoded:
    """From (H, W, bands): grey or RGB, perhaps followed by alpha."""
    count = bands.shape[2]
    if count >= 3:
        return Decoded(bands[..., :3], bands[..., 3] if count > 3 else None)
    return Decoded(bands[..., 0], bands[..., 1] if count > 1 else None)


def shown_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    return (width, height) if orientation >= 5 else (height, width)


def upright(decoded: Decoded, orientation: int) -> Decoded:
    """EXIF's orientations 1 to 4 are mirrorings, and 5 to 8 the same after a transposition."""
    mirrored_axes = ((), (1,), (0, 1), (0,))[(orientation - 1) % 4]

    def turned(values: np.ndarray) -> np.ndarray:
        return np.flip(values.swapaxes(0, 1) if orientation >= 5 else values, mirrored_axes)

    alpha = None if decoded.alpha is None else turned(decoded.alpha)
    return decoded._replace(values=turned(decoded.values), alpha=alpha)
