"""What a step sees: augmented images, and noise. Both depend on the seed and the step alone."""

import torch
from torch import Tensor, nn

from divlib.datasets import Split, as_images
from divlib.datasets.augment import augment
from divlib.models.normalization import unnormalised
from divlib.randomness import band_noise, frequencies, seeded, stream
from divlib.training.recipe import Recipe

GAUSSIAN_STD = 0.1
AUGMIX_GROUP = 8  # torchvision draws one set of operations for a call, and a call for each image is slow
LOW_PASS = 1 / 8  # cycles a pixel
HIGH_PASS = 1 / 4


def augmented(images: Tensor, recipe: Recipe, step: int, name: str = "augmentation") -> Tensor:
    """From uint8 to floats in 0..1. `name` is that of the random stream."""
    crop = recipe.padding(images.shape)
    random = stream(recipe.seed, name, step, device=images.device)
    images = augment(images, crop, recipe.flip, random)
    if recipe.augmentation == "gaussian":
        return _gaussian(images, random)
    if recipe.augmentation == "augmix":
        return _augmix(images, random)
    return images / 255


def _gaussian(images: Tensor, random: torch.Generator) -> Tensor:
    chosen = torch.rand(len(images), 1, 1, 1, generator=random, device=images.device) < 0.5
    added = GAUSSIAN_STD * torch.randn(images.shape, generator=random, device=images.device)
    return (images / 255 + chosen * added).clamp(0, 1)


def _augmix(images: Tensor, random: torch.Generator) -> Tensor:
    from torchvision.transforms.v2 import AugMix

    with seeded(random.initial_seed(), "augmix", device=images.device):
        return torch.cat([AugMix(all_ops=False)(group) for group in images.split(AUGMIX_GROUP)]) / 255


def noise_like(images: Tensor, recipe: Recipe, step: int, pool: Tensor | None, model: nn.Module) -> Tensor:
    """A batch of the recipe's noise. `pool` holds the uint8 images that "images" and "training" draw from."""
    shape = (recipe.noise_batch or len(images), *images.shape[1:])
    device = images.device
    random = stream(recipe.seed, "noise", step, device=device)

    def uniform() -> Tensor:
        return torch.rand(shape, generator=random, device=device)

    def filtered(above: float, up_to: float) -> Tensor:
        """With uniform noise's mean and variance. Clipping it to 0..1 would bring the other frequencies back."""
        radius = frequencies(*shape[2:])
        kept = (above < radius) & (radius <= up_to)
        if not kept.any():
            raise ValueError(f"images of {shape[2]}×{shape[3]} are too small for {recipe.noise_source} noise")
        return 0.5 + band_noise(shape, kept, random) / 12**0.5

    def drawn() -> Tensor:
        assert pool is not None
        index = torch.randint(len(pool), shape[:1], generator=random, device=device)
        return pool[index.to(pool.device)].to(device)

    return {
        "uniform": uniform,
        "weak": lambda: unnormalised(uniform(), model),
        "adversarial": uniform,  # which the step then moves
        "low_pass": lambda: filtered(0, LOW_PASS),
        "high_pass": lambda: filtered(HIGH_PASS, 1),
        "grey": lambda: torch.full(shape, 0.5, device=device),
        "images": lambda: drawn() / 255,
        "training": lambda: augmented(drawn(), recipe, step, "noise augmentation"),
    }[recipe.noise_source]()


def noise_pool(recipe: Recipe, noise: Tensor | None, images: Tensor, train: object) -> Tensor | None:
    """The images that the recipe draws its noise from, if it does: `noise`, or those of `train`."""
    wanted = recipe.uses_noise and recipe.noise_source == "images"
    if wanted != (noise is not None):
        raise ValueError('noise images go with a recipe that has noise_source="images" and a regularizer such as sd')
    if recipe.uses_noise and recipe.noise_source == "training":
        if not isinstance(train, Split):
            raise ValueError(
                'noise_source="training" needs the training images as arrays, not as a Dataset or DataLoader'
            )
        return train.images
    pool = None if noise is None else as_images(noise).to(images.device)
    if pool is not None and pool.shape[1:] != images.shape[1:]:
        raise ValueError(f"the noise images have shape {tuple(pool.shape[1:])}, not {tuple(images.shape[1:])}")
    return pool
