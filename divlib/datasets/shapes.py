"""The one shape that a data set's images are brought to."""

from collections.abc import Sequence
from numbers import Integral
from statistics import median_low

Shape = tuple[int, int, int]
Size = int | tuple[int, int]

DEFAULT_MAX_SIDE = 224
MAX_SIDE = 1024


def check_size(size: Size) -> tuple[int, int]:
    """A side or a (height, width), as the latter."""
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and 1 <= side <= MAX_SIDE for side in sides):
        raise ValueError(
            f"size must be a side or a (height, width), in whole pixels from 1 to {MAX_SIDE}, not {size!r}"
        )
    return int(sides[0]), int(sides[1])


def check_channels(channels: int) -> int:
    if channels not in (1, 3):
        raise ValueError(f"channels must be 1 (grey) or 3 (colour), not {channels!r}")
    return int(channels)


def check_shape(shape: Sequence[int]) -> Shape:
    if not isinstance(shape, Sequence) or len(shape) != 3:
        raise ValueError(f"shape must be (channels, height, width), not {shape!r}")
    return check_channels(shape[0]), *check_size((shape[1], shape[2]))


def usual_size(sizes: Sequence[tuple[int, int]], max_side: int) -> tuple[int, int]:
    """The median height and width, shrunk in proportion until neither exceeds `max_side`."""
    height, width = (median_low(sides) for sides in zip(*sizes, strict=True))
    scale = min(1, max_side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))
