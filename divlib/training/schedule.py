"""A schedule that suits the size of someone's own data."""

import math
from typing import Any

SMALL_SIDE = 64  # divlib's networks are made for images up to this size


def schedule_for(
    count: int, side: int, backbone: str, batch_size: int | None = None, heads_only: bool = False
) -> dict[str, Any]:
    """A spec's fields for `count` training images whose shorter side is `side`. They finish in minutes on a CPU.

    With `heads_only`, the steps are on a frozen trunk's features, and cost little.
    """
    batch_size = batch_size or min(max(count // 32, 16), 32 if side > SMALL_SIDE else 128)
    steps, fewest, most = (200, 2, 10) if backbone.startswith("timm/") else (500, 4, 50)
    if heads_only:
        steps, fewest, most = (1000, 4, 50)
    return {
        "batch_size": batch_size,
        "epochs": min(max(math.ceil(steps * batch_size / count), fewest), most),
        "stride": 2 if side >= 24 else 1,
        "crop": side // 16,
    }
