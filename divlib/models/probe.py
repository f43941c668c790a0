"""Knowing a network by what it computes on two fixed images, however its layers are written or named."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from divlib.models.ensemble import Ensemble
from divlib.models.inference import evaluating, explaining_failure
from divlib.randomness import seeded

PREFIX = "outputs/"
TOLERANCES = {"exact": 1e-3, "rounded": 3e-2}  # as a share of the largest logit


def outputs_of(model: Ensemble, shape: Sequence[int]) -> dict[str, Tensor]:
    """The tensor to store beside the weights."""
    return {PREFIX + _precision(model): logits(model, shape)}


def computes(model: Ensemble, shape: Sequence[int], stored: Mapping[str, Tensor]) -> bool:
    """Whether the model gives the `stored` outputs, named without `PREFIX`, but for rounding.

    A network that is random even in eval mode cannot be known in this way, and passes.
    """
    for precision, theirs in stored.items():
        ours = logits(model, shape)
        share = TOLERANCES["exact" if precision == _precision(model) == "exact" else "rounded"]
        tolerance = share * ours.nan_to_num(0, 0, 0).abs().max().item()
        if theirs.shape != ours.shape or not torch.allclose(theirs.float(), ours, 0, tolerance, equal_nan=True):
            return not torch.allclose(logits(model, shape, seed=1), ours, 0, tolerance / 10, equal_nan=True)
    return True


def _precision(model: Ensemble) -> str:
    """A GPU's convolutions keep ten bits."""
    weight = next(model.parameters())
    exact = weight.is_cpu and weight.element_size() >= 4 and not torch.is_autocast_enabled("cpu")
    return "exact" if exact else "rounded"


@torch.no_grad()
def logits(model: Ensemble, shape: Sequence[int], seed: int = 0) -> Tensor:
    """The images are noise from whole numbers, which no version of PyTorch draws or rounds otherwise."""
    count = torch.arange(2 * math.prod(shape))
    pixels = count.square() % 65521 % 256
    images = (pixels.view(2, *shape) / 255).to(next(model.parameters()))
    with evaluating(model), seeded("probe", seed, device=model.device), explaining_failure(images):
        return model(images).float().cpu()
