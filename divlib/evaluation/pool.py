"""Many images' log-probabilities, which wait on disk once they are too many for memory."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import torch
from torch import Tensor

from divlib.metrics.calibration import nll_slopes, temperature_at_root
from divlib.metrics.inputs import safe_log

IN_MEMORY = 2**26  # bytes
AT_ONCE = 2**16  # values, few enough to stay in the processor's cache


class Pool(SpooledTemporaryFile[bytes]):
    """`add` all the images before any is read."""

    def __init__(self) -> None:
        super().__init__(IN_MEMORY)
        self.classes = 0

    def add(self, probs: Tensor) -> None:
        self.classes = probs.shape[1]
        self.write(safe_log(probs).numpy().tobytes())

    def blocks(self, *columns: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """The log-probabilities of a few images at a time, each with its part of every column."""
        rows = max(AT_ONCE // self.classes, 1)
        self.seek(0)
        for parts in zip(*(column.split(rows) for column in columns), strict=True):
            values = torch.frombuffer(bytearray(self.read(rows * self.classes * 8)), dtype=torch.float64)
            yield values.view(-1, self.classes), *parts

    def temperature(self, labels: Tensor, chosen: Tensor) -> float:
        """`metrics.fit_temperature` on the images that the mask has `chosen`."""

        def slope(inverse: float) -> float:
            slopes = [nll_slopes(log_probs, truth, inverse) for log_probs, truth in self.blocks(labels)]
            return torch.cat(slopes)[chosen].mean().item()

        return temperature_at_root(slope)
