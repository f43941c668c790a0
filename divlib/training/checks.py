"""Refusing, before the first step, a recipe that cannot train this model."""

from functools import cache

import torch
from torch import Tensor

from divlib.models import BatchEnsemble, CustomEnsemble, Ensemble, FDLEnsemble
from divlib.models.checks import check_trainable, count_classes, trains_on_one_image
from divlib.regularizers import REGULARIZERS
from divlib.training.memory import check_memory
from divlib.training.recipe import Recipe


def check_model(model: Ensemble, recipe: Recipe, images: Tensor, bf16: bool) -> int:
    """Move the model to the images, refuse what cannot work, and return the number of classes."""
    check_memory(model, recipe, images, bf16)
    check_trainable(model, images)
    classes = count_classes(model, images)
    if not model.alike and any(term.on == "weights" for term in recipe.declarations):
        raise ValueError(f"{recipe.regularizer} compares the members' weights, so they must have one architecture")
    if isinstance(model, FDLEnsemble) and recipe.terms:
        raise ValueError(f"an FDLEnsemble has its own losses, so it cannot take the regularizer {recipe.regularizer}")
    if recipe.split_batch and not (isinstance(model, BatchEnsemble) and len(images) >= model.members):
        raise ValueError("split_batch needs a BatchEnsemble, and a batch with an image for each member")
    if isinstance(model, CustomEnsemble) and recipe.uses_noise and recipe.noise_until is not None:
        raise ValueError("noise_until cannot be used with an ensemble of your own")
    check_feasible(recipe, model.members, classes)
    return classes


def smallest_batch(model: Ensemble, recipe: Recipe, images: Tensor) -> int:
    fewest = 1 if trains_on_one_image(model, images) else 2
    return max(fewest, model.members) if recipe.split_batch else fewest


def check_feasible(recipe: Recipe, members: int, classes: int) -> None:
    """Raise now what the built-in regularizers would raise at the first step."""
    if members < 2 and recipe.has_loss:
        raise ValueError(f"the regularizer {recipe.regularizer} needs at least 2 members")
    for name in recipe.terms:
        if name in REGULARIZERS:
            _call_on_zeros(name, members, classes)


@cache
def _call_on_zeros(name: str, members: int, classes: int) -> None:
    term = REGULARIZERS[name]
    if term.function and term.on != "weights":
        term(torch.zeros(members, 1, classes), torch.zeros(1, dtype=torch.int64), Recipe())
