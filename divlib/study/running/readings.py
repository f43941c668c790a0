"""Other ways in which the first paper's calibration and OOD figures may have been measured."""

from collections.abc import Iterable

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from divlib import metrics
from divlib.datasets import Split
from divlib.evaluation.predictor import Predictor
from divlib.evaluation.shifted import Shifted
from divlib.metrics.calibration import TEMPERATURE_LIMIT
from divlib.metrics.inputs import safe_log
from divlib.models import Ensemble
from divlib.models.normalization import IMAGENET


def stopped_temperature(probs: Tensor, labels: Tensor) -> float:
    """The temperature after one short L-BFGS step from 1.5, as the script gpleiss/temperature_scaling takes it.

    On an overconfident network that is far short of the optimum.
    """
    log_probs = safe_log(probs)
    temperature = torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([temperature], lr=0.01, max_iter=50)

    def nll() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(log_probs / temperature, labels)
        loss.backward()
        return loss

    optimizer.step(nll)
    return temperature.clamp(1 / TEMPERATURE_LIMIT, TEMPERATURE_LIMIT).item()


def stopped_early(model: Ensemble, shifted: Shifted, severities: Iterable[int]) -> pd.DataFrame:
    """ECE and NLL under the paper's cross-validation, with `stopped_temperature` in place of the optimum."""
    predict = Predictor(model)
    rows = []
    for severity in severities:
        probs, labels = predicted(predict, shifted.at(severity))
        scaled = metrics.cross_validated_scaling(probs, labels, fit=stopped_temperature)
        scores = {"ece": metrics.ece(scaled, labels), "nll": metrics.nll(scaled, labels)}
        rows.append({"severity": severity, "temperature": stopped_temperature(probs, labels), **scores})
    return pd.DataFrame(rows)


def misprepared(images: Tensor) -> dict[str, Tensor]:
    """Pixels, on the scale of 0..255, that reach divlib's colour networks as `images` would after two slips of
    preprocessing: with no normalisation, and normalised twice."""
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in IMAGENET)
    return {"unnormalised": images * std + 255 * mean, "twice": (images - 255 * mean) / std}


def predicted(predict: Predictor, parts: Iterable[Split]) -> tuple[Tensor, Tensor]:
    """The ensemble's probabilities for all the parts, and their labels."""
    probs, labels = zip(*((predict(part.images)[1], part.labels) for part in parts), strict=True)
    return torch.cat(probs), torch.cat(labels)
