"""The corrupted copies of a test set, a part at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from torch import Tensor

from divlib.datasets import Split
from divlib.datasets.corruptions import CORRUPTIONS, cached_corrupt, corrupt

SEVERITIES = (1, 2, 3, 4, 5)
CHUNK_BYTES = 2**25  # images are corrupted and scored this much at a time
LARGEST_CACHE_BYTES = 2**32  # for all the corrupted copies of one test set


def chunk_size(images: Tensor) -> int:
    return max(CHUNK_BYTES // images[0].nbytes, 1)


@dataclass(frozen=True)
class Shifted:
    """If `sliced`, each corruption has its own slice of `order`. `ready` returns images that need no generating.

    `scaled` is that of `corrupt`. A study's records are without it.
    """

    test: Split
    order: Tensor
    sliced: bool
    ready: Callable[[str, int], Split] | None = None
    scaled: bool = False

    def at(self, severity: int) -> Iterator[Split]:
        """All corruptions at one severity, or at 0 the clean images."""
        if severity == 0:
            return (self.test[index] for index in self.order.split(chunk_size(self.test.images)))
        return (part for name in CORRUPTIONS for part in self.parts(name, severity))

    def parts(self, name: str, severity: int) -> Iterator[Split]:
        images = self.test.images
        labels = self.test.labels
        copies = len(SEVERITIES) * (1 if self.sliced else len(CORRUPTIONS))
        make = cached_corrupt if copies * images.nbytes <= LARGEST_CACHE_BYTES else corrupt
        chosen = self.order[CORRUPTIONS.index(name) :: len(CORRUPTIONS)] if self.sliced else self.order
        for seed, index in enumerate(chosen.split(chunk_size(images))):
            if self.ready:
                yield self.ready(name, severity)[index]
            else:
                yield Split(make(images[index], name, severity, seed, scaled=self.scaled), labels[index])
