"""A schedule that suits the size of someone's own data."""

import math
from typing import Any, NamedTuple

SMALL_SIDE = 64  # divlib's networks are made for images up to this size


class _Length(NamedTuple):
    steps: int
    fewest_epochs: int
    most_epochs: int


_FROM_SCRATCH = _Length(500, 4, 50)
_FINE_TUNING = _Length(200, 2, 10)
_HEADS_ONLY = _Length(1000, 4, 50)


def schedule_for(
    count: int, side: int, backbone: str, batch_size: int | None = None, heads_only: bool = False
) -> dict[str, Any]:
    """A spec's fields for `count` training images whose shorter side is `side`. They finish in minutes on a CPU.

    With `heads_only`, the steps are on a frozen trunk's features, and cost little.
    """
    batch_size = batch_size or min(max(count // 32, 16), 32 if side > SMALL_SIDE else 128)
    length = _FINE_TUNING if backbone.startswith("timm/") else _FROM_SCRATCH
    if heads_only:
        length = _HEADS_ONLY
    epochs = math.ceil(length.steps * batch_size / count)
    return {
        "batch_size": batch_size,
        "epochs": min(max(epochs, length.fewest_epochs), length.most_epochs),
        "stride": 2 if side >= 24 else 1,
        "crop": side // 16,
    }
