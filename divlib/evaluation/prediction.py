"""Calibrated predictions, image by image."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from divlib import metrics
from divlib.datasets import Split, read_image
from divlib.datasets.shapes import Shape
from divlib.evaluation.predictor import Predictor
from divlib.metrics.diversity import image_disagreement
from divlib.models import Ensemble

AT_ONCE = 256


def best_temperature(model: Ensemble, validation: Split) -> float | None:
    """None if the model makes no mistake there, since the best temperature would then make it certain of everything."""
    predict = Predictor(model)
    probs = torch.cat([predict(images)[1] for images in validation.images.split(AT_ONCE)])
    if metrics.accuracy(probs, validation.labels) == 1:
        return None
    return metrics.fit_temperature(probs, validation.labels)


def predictions(predict: Predictor, images: Tensor) -> pd.DataFrame:
    """Each image's class number, calibrated confidence, and the share of pairs of members that disagree on it."""
    frames = []
    for member_probs, probs in map(predict, images.split(AT_ONCE)):
        confidence, label = predict.model.calibrated(probs).max(-1)
        columns = {"label": label, "confidence": confidence, "disagreement": image_disagreement(member_probs)}
        frames.append(pd.DataFrame({name: values.numpy() for name, values in columns.items()}))
    return pd.concat(frames, ignore_index=True)


def predict_files(
    model: Ensemble, paths: Iterable[Path], shape: Shape, unreadable: Callable[[ValueError], object]
) -> Iterator[pd.DataFrame]:
    """`predictions` with a `path` column, a few files at a time. `unreadable` hears of each file that has no row."""
    predict, remaining = Predictor(model), iter(paths)
    while batch := list(islice(remaining, AT_ONCE)):
        found = []
        for path in batch:
            try:
                found.append((str(path), read_image(path, shape)))
            except ValueError as error:
                unreadable(error)
        if found:
            names, images = zip(*found, strict=True)
            yield predictions(predict, torch.stack(images)).assign(path=names)
