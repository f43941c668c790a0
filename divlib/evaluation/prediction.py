"""Calibrated predictions, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from divlib.evaluation.calibration import AT_ONCE
from divlib.evaluation.decisions import Rules
from divlib.evaluation.predictor import Predictor
from divlib.metrics.diversity import image_disagreement


def predictions(predict: Predictor, images: Tensor, rules: Rules | None = None) -> dict[str, Tensor]:
    """Each image's calibrated probabilities, class number, confidence, the share of pairs of members that disagree on
    it, and what the rules decide."""
    member_probs, probs, *features = predict.with_features(images) if rules and rules.false_alarms else predict(images)
    probs = predict.model.calibrated(probs)
    confidence, label = probs.max(-1)
    found = {"probs": probs, "label": label, "confidence": confidence, "disagreement": image_disagreement(member_probs)}
    return found | (rules.apply(images, probs, *features) if rules else {})


def read_in_batches(
    paths: Iterable[Path], read: Callable[[Path], Tensor], unreadable: Callable[[ValueError], object]
) -> Iterator[tuple[list[Path], Tensor]]:
    """A few files at a time, and their images. `unreadable` hears of each file that is left out."""
    remaining = iter(paths)
    while batch := list(islice(remaining, AT_ONCE)):
        names = []
        images = []
        for path in batch:
            try:
                images.append(read(path))
                names.append(path)
            except ValueError as error:
                unreadable(error)
        if names:
            yield names, torch.stack(images)
