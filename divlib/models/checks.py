"""Refusing a model that cannot be trained or scored."""

import warnings

import pandas as pd
import torch
from torch import Tensor

from divlib._random import seeded
from divlib.models.ensemble import Ensemble, evaluating, taking

NOT_LOGITS = "the network returns probabilities, where divlib needs logits: remove its final Softmax or Sigmoid"


class Diverged(ValueError):
    """The loss or the outputs stopped being finite. `curve` holds the epochs before that."""

    def __init__(self, message: str, curve: pd.DataFrame | None = None) -> None:
        super().__init__(message)
        self.curve = pd.DataFrame() if curve is None else curve


def check_ensemble(model: object) -> None:
    if not isinstance(model, Ensemble):
        raise ValueError(
            f"expected an ensemble, not a {type(model).__name__}: "
            "DeepEnsemble.from_members([network]) makes one that keeps all of a network's weights"
        )


def count_classes(model: Ensemble, images: Tensor) -> int:
    with torch.no_grad(), evaluating(model.to(images.device)), taking(images):
        logits = model(images[:2] / 255)
    if logits.ndim != 3 or logits.shape[-1] < 2:
        raise ValueError(
            f"the network must return logits (batch, classes), classes >= 2, not {tuple(logits.shape[1:])}"
        )
    if _are_probabilities(logits):
        warnings.warn(NOT_LOGITS, stacklevel=3)
    return logits.shape[-1]


def check_trainable(model: Ensemble, images: Tensor) -> None:
    """Refuse a network that does not return logits in training mode."""
    with taking(images):
        logits = _rehearse(model.to(images.device), images[[0, -1]])
    last_steps = [step.name() for step, _ in logits.grad_fn.next_functions if step] if logits.grad_fn else []
    if _are_probabilities(logits) or any(name.startswith("Sigmoid") for name in last_steps):
        raise ValueError(NOT_LOGITS)


def trains_on_one_image(model: Ensemble, images: Tensor) -> bool:
    """False for a BatchNorm1d, or a BatchNorm2d on a single pixel."""
    try:
        return _rehearse(model, images[:1]).ndim == 3
    except (ValueError, RuntimeError, IndexError):
        return False


def _rehearse(model: Ensemble, images: Tensor) -> Tensor:
    """The logits in training mode. The model's modes and statistics, and the global generator, stay as they were."""
    buffers = {name: values.clone() for name, values in model.named_buffers()}
    with evaluating(model), seeded("rehearsal", device=images.device):
        return torch.func.functional_call(model.train(), buffers, images / 255)


def _are_probabilities(logits: Tensor) -> bool:
    """Whether any member's outputs are, for every image."""
    rows = (logits >= 0).all(-1) & ((logits.sum(-1) - 1).abs() < 1e-5)
    return bool(rows.reshape(len(rows), -1).all(1).any())
