"""Which stored value is white. That is settled once for a data set, so that a dark image stays dark."""

from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal

import numpy as np

from divlib.datasets.errors import warn

# A reading gives white for each kind of number wider than a byte, as in {"integers": 4095}. RELEASED settles nothing,
# and stands for all that divlib 0.1.0 did, which is in earlier.py.
Reading = dict[str, int] | Literal["released"]
RELEASED: Final = "released"
WHITES = {"integers": (255, 1023, 4095, 16383, 65535), "floats": (1, 255)}
Peaks = dict[str, float]  # the largest value of each kind of number


def check_reading(reading: object) -> None:
    if isinstance(reading, dict) and all(white in WHITES.get(kind, ()) for kind, white in reading.items()):
        return
    if reading not in (None, RELEASED):
        raise ValueError(f"reading must be {RELEASED!r} or a dict that chooses from {WHITES}, not {reading!r}")


def peaks_of(array: np.ndarray) -> Peaks:
    """Empty for bytes and booleans, whose range is known. Values that no range holds are refused."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"images must hold numbers, not {array.dtype}")
    if array.dtype in (np.uint8, np.bool_):
        return {}
    low = float(array.min())
    high = float(array.max())
    if np.isnan(high):
        raise ValueError("images hold NaN pixels")
    if low < 0:
        raise ValueError(f"images hold negative values, down to {low:g}; pass them unnormalised, in 0..1 or 0..255")
    kind = "floats" if array.dtype.kind == "f" else "integers"
    if high >= (65535.5 if kind == "integers" and array.itemsize <= 4 else 255.5):
        raise _out_of_range(high)
    return {kind: high}


def settle(peaks: Iterable[Peaks], reading: Reading | None = None) -> Reading:
    """`reading`, completed with the smallest range that holds all the peaks of each kind that it lacks."""
    if reading == RELEASED:
        return RELEASED
    known = reading or {}
    highest = Peaks()
    for found in peaks:
        highest |= {kind: max(high, highest.get(kind, 0)) for kind, high in found.items() if kind not in known}
    return known | {kind: _smallest(kind, high) for kind, high in sorted(highest.items())}


def white_for(peaks: Peaks, reading: Reading | None) -> int:
    """White for one array or file. Of a kind that is not settled, it is taken to be 8-bit or 16-bit."""
    if not peaks:
        return 255
    ((kind, high),) = peaks.items()
    if not isinstance(reading, dict) or kind not in reading:
        white = _smallest(kind, high)
        return 65535 if white > 255 else white
    if not _holds(reading[kind], high):
        raise ValueError(f"its values go up to {high:g}, but the data set's {kind} lie in 0..{reading[kind]}")
    return reading[kind]


def warn_of_black(peaks: Mapping[Any, Peaks], reading: Reading) -> None:
    """Point out the files or arrays that would fill the smallest range, in a set that has the largest."""
    for kind, (least, *_, most) in WHITES.items():
        dark = [name for name, found in peaks.items() if found.get(kind) and _holds(least, found[kind])]
        if dark and isinstance(reading, dict) and reading.get(kind) == most:
            warn(
                f"{dark[0]} comes out black ({len(dark):,} in all): its values lie in 0..{least}, "
                f"and the data set's in 0..{most}"
            )


def to_uint8(array: np.ndarray, white: int) -> np.ndarray:
    """Floats are rounded; integers keep their top eight bits, as they do when Pillow reads a colour file."""
    values = array.astype(np.float32, order="C")
    if array.dtype.kind in "bf":
        return (values * (255 if array.dtype.kind == "b" else 255 / white)).round().astype(np.uint8)
    return (values * (256 / (white + 1))).astype(np.uint8)


def _holds(white: int, high: float) -> bool:
    return high < white + (0.001 if white == 1 else 0.5)  # resizing can leave a value a rounding error above white


def _smallest(kind: str, high: float) -> int:
    if kind == "floats" and not _holds(1, high) and high < 2:  # an overshoot of 0..1, which would come out black
        raise _out_of_range(high)
    return next(white for white in WHITES[kind] if _holds(white, high))


def _out_of_range(high: float) -> ValueError:
    return ValueError(
        f"images hold values out of range, up to {high:g}; they must lie in 0..1 or 0..255, or be 16-bit integers"
    )
