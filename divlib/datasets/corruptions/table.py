"""Every corruption by its family, with CIFAR-C's settings for severities 1 to 5.

One is applied as ``function(images, generator, *settings)``.
"""

from typing import Any

from divlib.datasets.corruptions import blur, digital, frost, noise, weather

_BY_FAMILY: dict[str, dict[Any, list[Any]]] = {
    "noise": {
        noise.gaussian_noise: [0.04, 0.06, 0.08, 0.09, 0.10],
        noise.shot_noise: [500, 250, 100, 75, 50],
        noise.impulse_noise: [0.01, 0.02, 0.03, 0.05, 0.07],
        noise.speckle_noise: [0.06, 0.1, 0.12, 0.16, 0.2],
    },
    "blur": {
        blur.gaussian_blur: [0.4, 0.6, 0.7, 0.8, 1],
        blur.defocus_blur: [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
        blur.glass_blur: [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)],
        blur.motion_blur: [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
        blur.zoom_blur: [7, 12, 16, 21, 26],
    },
    "weather": {
        weather.snow: [
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
        frost.frost: [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
        weather.fog: [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
        weather.spatter: [
            ("water", 0.62, 0.1, 0.7, 0.7, 0.5),
            ("water", 0.65, 0.1, 0.8, 0.7, 0.5),
            ("water", 0.65, 0.3, 1, 0.69, 0.5),
            ("mud", 0.65, 0.1, 0.7, 0.69, 0.6),
            ("mud", 0.65, 0.1, 0.5, 0.68, 0.6),
        ],
        weather.brightness: [0.05, 0.1, 0.15, 0.2, 0.3],
    },
    "digital": {
        digital.contrast: [0.75, 0.5, 0.4, 0.3, 0.15],
        digital.saturate: [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
        digital.elastic_transform: [
            (0, 0, 0.08),
            (0.05, 0.2, 0.07),
            (0.08, 0.06, 0.06),
            (0.1, 0.04, 0.05),
            (0.1, 0.03, 0.03),
        ],
        digital.pixelate: [0.95, 0.9, 0.85, 0.75, 0.65],
        digital.jpeg_compression: [80, 65, 58, 50, 40],
    },
}

TABLE = {function.__name__: (function, levels) for rows in _BY_FAMILY.values() for function, levels in rows.items()}
FAMILIES = {function.__name__: family for family, rows in _BY_FAMILY.items() for function in rows}
CORRUPTIONS = tuple(TABLE)
