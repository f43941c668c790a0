"""What a model keeps of its validation images: a temperature, and the evidence for its decisions."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from divlib import metrics
from divlib.datasets import Split
from divlib.datasets.classes import names_after
from divlib.datasets.copies import find_copies
from divlib.datasets.sources import as_one_split, check_labels
from divlib.datasets.splits import content_ranks
from divlib.evaluation.predictor import Predictor
from divlib.metrics.calibration import of_true_class
from divlib.models import Ensemble
from divlib.models.checks import check_ensemble, count_classes
from divlib.randomness import stream

AT_ONCE = 256
REMEMBERED = 1000  # images whose features are kept
NEIGHBOURS = 5
BLANK = 2  # grey levels between an image's darkest and brightest pixels, in every channel


class Evidence(NamedTuple):
    """One entry for each independent validation image; the last two fields have up to `REMEMBERED`."""

    temperature: Tensor
    labels: Tensor
    true_probability: Tensor
    confidence: Tensor
    correct: Tensor
    features: Tensor
    strangeness: Tensor

    @classmethod
    def of(cls, model: Ensemble, name: str = "the model") -> "Evidence":
        remedy = "call divlib.calibrate(model, validation), and save it again"
        if not is_calibrated(model):
            raise ValueError(f"{name} has not been calibrated for decisions: {remedy}")
        kept = cls(*(model.calibration.get(field, torch.empty(0)).cpu() for field in cls._fields))
        if any(not values.numel() or values.isnan().any() for values in kept):
            raise ValueError(f"{name} has a damaged calibration: {remedy}")
        if kept.temperature.item() != (model.temperature or 1.0):
            raise ValueError(f"{name} has been given another temperature since it was calibrated: {remedy}")
        return kept


def is_calibrated(model: Ensemble) -> bool:
    return not model.calibration.keys().isdisjoint(Evidence._fields)


def calibrate(model: Ensemble, validation: Any) -> Ensemble:
    """Fit the temperature, and keep what prediction sets, abstention and the flag for unfamiliar images need.

    The model is changed in place and returned; its weights stay as they are. It takes the images' `shape`, and
    if it has no `classes`, the data's names or else numbers. `divlib.save` stores all of it.

    Args:
        model: any of the ensembles, such as `DeepEnsemble.from_members(networks)`.
        validation: labelled images that no member was trained on, drawn as new images will be, in any form that
            `evaluate` takes. Of a split with groups, the decisions count one image from each group.
    """
    check_ensemble(model)
    split = as_one_split(validation, model.classes)
    count = count_classes(model, split.images[:2].to(model.device))
    check_labels(split.labels, count)
    probs = torch.cat([probs for _, probs in Predictor(model).pieces(split.images)])
    labels = split.labels.cpu()
    mistakes = int((probs.argmax(-1) != labels).sum())
    if not mistakes:
        warnings.warn("no validation image is misclassified, so the temperature stays at 1", stacklevel=2)
    lowest = (1 + mistakes) ** -0.5  # only mistakes hold the fit back from 0, and a few may all be narrow by chance
    model.temperature = max(metrics.fit_temperature(probs, labels), lowest)
    model.shape = tuple(split.images.shape[1:])
    model.classes = names_after(validation, model.classes, count) or tuple(map(str, range(count)))
    model.reading = model.reading or split.reading
    gather_evidence(model, replace(split, groups=validation.groups) if isinstance(validation, Split) else split)
    return model


def gather_evidence(model: Ensemble, validation: Split) -> None:
    """The part of `calibrate` that follows the temperature."""
    predict = Predictor(model)
    chosen = _independent(validation)
    columns = []
    features = []
    blank = []
    for number, index in enumerate(chosen.split(AT_ONCE)):
        part = validation[index]
        _, probs, found = predict.with_features(part.images)
        probs = model.calibrated(probs)
        labels = part.labels.cpu()
        confidence, predicted = probs.max(-1)
        columns.append((labels, of_true_class(probs, labels), confidence, predicted == labels))
        if number * AT_ONCE < REMEMBERED:
            features.append(found)
            blank.append(is_blank(part.images))
    known = torch.cat(features)[:REMEMBERED]
    distances = torch.cdist(known, known).fill_diagonal_(math.inf)
    own = strangeness(distances, torch.cat(blank)[:REMEMBERED])
    temperature = torch.tensor(model.temperature or 1.0, dtype=torch.float64)
    labels, true_probability, confidence, correct = map(torch.cat, zip(*columns, strict=True))
    model.calibration |= Evidence(temperature, labels, true_probability, confidence, correct, known, own)._asdict()


def strangeness(distances: Tensor, blank: Tensor) -> Tensor:
    """The mean distance to the nearest remembered images, in 0..2, plus 2 for a blank image, which may lie anywhere."""
    neighbours = max(min(NEIGHBOURS, distances.shape[1] - 1), 1)
    nearest = distances.topk(neighbours, largest=False).values.mean(1)
    return torch.where(blank, nearest + 2, nearest)


def is_blank(images: Tensor) -> Tensor:
    pixels = images.flatten(2)
    return (pixels.amax(2) - pixels.amin(2) <= BLANK).all(1).cpu()


def _independent(split: Split) -> Tensor:
    """One image of each group and one of any copies, in a random order that depends on their content alone."""
    ranks = content_ranks(split.images)
    order = ranks.argsort(stable=True)[torch.randperm(len(split), generator=stream("calibration"))]
    for units in (find_copies(ranks, split), split.groups):
        if units is not None:
            _, firsts = np.unique(units.cpu()[order], return_index=True)
            order = order[torch.from_numpy(np.sort(firsts))]
    return order
