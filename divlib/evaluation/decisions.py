"""From calibrated probabilities to decisions: prediction sets, abstention, and a flag for unfamiliar images."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from divlib.evaluation.calibration import REMEMBERED, Evidence, is_blank, strangeness
from divlib.metrics.decisions import (
    abstention_threshold,
    answers_needed,
    conformal_quantile,
    images_needed,
    set_thresholds,
)


@dataclass(frozen=True, eq=False)
class Rules:
    """The decisions that are asked for, each by the rate that it must keep; None leaves one out."""

    evidence: Evidence
    classes: Sequence[str]
    coverage: float | None = None
    max_error: float | None = None
    false_alarms: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.evidence.labels.min() <= self.evidence.labels.max() < len(self.classes):
            raise ValueError(f"the model's calibration has labels outside its {len(self.classes)} classes")

    def apply(self, images: Tensor, probs: Tensor, features: Tensor | None = None) -> dict[str, Tensor]:
        """The set is a mask (images, classes), and the rest are (images,). The flag needs `features`."""
        decided = {}
        if self.coverage:
            decided["set"] = probs >= self._least_probability
        if self.max_error:
            decided["abstain"] = probs.amax(-1) <= self._least_confidence
        if self.false_alarms and features is not None:
            decided["strangeness"] = strangeness(torch.cdist(features, self.evidence.features), is_blank(images))
            decided["unfamiliar"] = decided["strangeness"] > self._most_strangeness
        return decided

    def shortfalls(self) -> Iterator[str]:
        """Where the validation images cannot support what was asked, and what is done instead."""
        count = len(self.evidence.labels)
        independent = "independent validation images"
        if self.coverage:
            needed = images_needed(self.coverage)
            counts = self.evidence.labels.bincount(minlength=len(self.classes))
            small = (counts < needed).nonzero()[:, 0].tolist()
            names = ", ".join(self.classes[label] for label in small[:5]) + (", ..." if len(small) > 5 else "")
            if small:
                always = self._least_probability[small[0]] == -math.inf
                result = "they are in every set" if always else "they are covered only when taken together"
                yield (
                    f"{_percent(self.coverage)} coverage of a class takes {needed} {independent} of it; "
                    f"these have too few, so {result}: {names}"
                )
        if self.max_error and self._least_confidence == math.inf:
            needed = answers_needed(self.max_error)
            cause = "the validation set is too small" + (", or the model too often wrong" if count >= needed else "")
            yield (
                f"an error of at most {_percent(self.max_error)} cannot be promised, so it abstains on every image: "
                f"{cause} (it takes {needed:,} {independent} with no mistake, or more with some; there are {count:,})"
            )
        if self.false_alarms and self._most_strangeness == math.inf:
            yield (
                f"the validation set is too small for {_percent(self.false_alarms)} of false alarms, so no image is "
                f"flagged: it takes {images_needed(1 - self.false_alarms):,} {independent}, and the model keeps "
                f"{min(count, REMEMBERED):,}"
            )

    @cached_property
    def _least_probability(self) -> Tensor:
        return set_thresholds(
            self.evidence.true_probability, self.evidence.labels, len(self.classes), self.coverage or 0
        )

    @cached_property
    def _least_confidence(self) -> float:
        return abstention_threshold(self.evidence.confidence, self.evidence.correct, self.max_error or 0)

    @cached_property
    def _most_strangeness(self) -> float:
        return conformal_quantile(self.evidence.strangeness, 1 - (self.false_alarms or 0))


def _percent(rate: float) -> str:
    return f"{100 * rate:g}%"
