"""What a step sees: augmented images. They depend on the seed and the step alone."""

from torch import Tensor

from divlib._random import stream
from divlib.datasets.augment import augment
from divlib.training.recipe import Recipe


def augmented(images: Tensor, recipe: Recipe, step: int) -> Tensor:
    """From uint8 to floats in 0..1."""
    crop = min(images.shape[2:]) // 8 if recipe.crop is None else recipe.crop
    return augment(images, crop, recipe.flip, stream(recipe.seed, "augmentation", step, device=images.device)) / 255
