"""Every corruption, with its family and CIFAR-C's settings for severities 1 to 5."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from divlib.datasets.corruptions import blur, digital, frost, noise, weather
from divlib.datasets.corruptions.pixels import Array


class Corruption(NamedTuple):
    """Applied as ``function(images, generator, *settings[severity - 1])``."""

    family: str
    function: Callable[..., Array]
    settings: Sequence[tuple[float | str, ...]]


def _row(family: str, function: Callable[..., Array], *settings: float | tuple[float | str, ...]) -> Corruption:
    return Corruption(family, function, [each if isinstance(each, tuple) else (each,) for each in settings])


_ROWS = (
    _row("noise", noise.gaussian_noise, 0.04, 0.06, 0.08, 0.09, 0.10),
    _row("noise", noise.shot_noise, 500, 250, 100, 75, 50),
    _row("noise", noise.impulse_noise, 0.01, 0.02, 0.03, 0.05, 0.07),
    _row("noise", noise.speckle_noise, 0.06, 0.1, 0.12, 0.16, 0.2),
    _row("blur", blur.gaussian_blur, 0.4, 0.6, 0.7, 0.8, 1),
    _row("blur", blur.defocus_blur, (0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
    _row("blur", blur.glass_blur, (0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)),
    _row("blur", blur.motion_blur, (6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)),
    _row("blur", blur.zoom_blur, 7, 12, 16, 21, 26),
    _row(
        "weather",
        weather.snow,
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ),
    _row("weather", frost.frost, (1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)),
    _row("weather", weather.fog, (0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)),
    _row(
        "weather",
        weather.spatter,
        ("water", 0.62, 0.1, 0.7, 0.7, 0.5),
        ("water", 0.65, 0.1, 0.8, 0.7, 0.5),
        ("water", 0.65, 0.3, 1, 0.69, 0.5),
        ("mud", 0.65, 0.1, 0.7, 0.69, 0.6),
        ("mud", 0.65, 0.1, 0.5, 0.68, 0.6),
    ),
    _row("weather", weather.brightness, 0.05, 0.1, 0.15, 0.2, 0.3),
    _row("digital", digital.contrast, 0.75, 0.5, 0.4, 0.3, 0.15),
    _row("digital", digital.saturate, (0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)),
    _row(
        "digital",
        digital.elastic_transform,
        (0, 0, 0.08),
        (0.05, 0.2, 0.07),
        (0.08, 0.06, 0.06),
        (0.1, 0.04, 0.05),
        (0.1, 0.03, 0.03),
    ),
    _row("digital", digital.pixelate, 0.95, 0.9, 0.85, 0.75, 0.65),
    _row("digital", digital.jpeg_compression, 80, 65, 58, 50, 40),
)

TABLE: dict[str, Corruption] = {row.function.__name__: row for row in _ROWS}
CORRUPTIONS: tuple[str, ...] = tuple(TABLE)
FAMILIES: dict[str, str] = {name: row.family for name, row in TABLE.items()}
