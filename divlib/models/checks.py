"""Refusing a model that cannot be trained or scored."""

import pandas as pd
import torch
from torch import Tensor

from divlib.models.ensemble import Ensemble, evaluating


class Diverged(ValueError):
    """The loss or the outputs stopped being finite. `curve` holds the epochs before that."""

    def __init__(self, message: str, curve: pd.DataFrame | None = None) -> None:
        super().__init__(message)
        self.curve = pd.DataFrame() if curve is None else curve


def check_ensemble(model: object) -> None:
    if not isinstance(model, Ensemble):
        raise ValueError(f"expected an ensemble, not a {type(model).__name__}: wrap it, as in DeepEnsemble(network)")


def count_classes(model: Ensemble, images: Tensor) -> int:
    try:
        with torch.no_grad(), evaluating(model.to(images.device)):
            logits = model(images[:2] / 255)
    except (RuntimeError, AssertionError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"the network cannot take images of shape {tuple(images.shape[1:])}: {reason}") from error
    if logits.ndim != 3 or logits.shape[-1] < 2:
        raise ValueError(
            f"the network must return logits (batch, classes), classes >= 2, not {tuple(logits.shape[1:])}"
        )
    return logits.shape[-1]
