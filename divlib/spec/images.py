"""The images that a spec names: its data, and the unlabelled ones for noise and for OOD detection."""

from pathlib import Path
from typing import Any

from torch import Tensor

from divlib.datasets import BUILTIN, Dataset, Reading, load_dataset, load_unlabelled
from divlib.datasets.loading import read_images
from divlib.datasets.shapes import DEFAULT_MAX_SIDE, Shape
from divlib.datasets.splits import content_digests
from divlib.spec import Spec

UNLABELLED = (*BUILTIN, "photos")
SHARED_BY_CHANCE = 0.01  # of the scored images: large sets have a few images in common


def load_images(source: str | Path, backbone: str, **options: Any) -> Dataset:
    """`load_dataset`, for a backbone: torchvision's and timm's networks take colour."""
    options.setdefault("channels", 3 if "/" in backbone else None)
    options["max_side"] = options.get("max_side") or DEFAULT_MAX_SIDE
    return load_dataset(source, **options)


def unlabelled_images(source: str | Path, shape: Shape, reading: Reading | None, subset: str, split: str) -> Tensor:
    """One split of a built-in set, or all the images in a folder."""
    if source in UNLABELLED:
        return load_unlabelled(source, shape, subset=subset, split=split)
    return read_images(source, shape, reading)


def pool_source(spec: Spec) -> str | None:
    """Where the recipe draws its noise images from, if it does."""
    drawn = spec.recipe.uses_noise and spec.recipe.noise_source == "images"
    return (spec.noise_images or spec.usual_pool) if drawn else None


def noise_pool(spec: Spec, data: Dataset, ood: Tensor | None = None) -> Tensor | None:
    """The images of the `pool_source`. Those that the user has chosen are refused if the run is scored on them."""
    source = pool_source(spec)
    if source is None:
        return None
    pool = unlabelled_images(source, data.shape, data.reading, spec.subset, "train")
    if not (spec.noise_images or spec.ood):
        return pool
    trained_on = set(content_digests(pool))
    scored = {"test": data.test.images, "validation": data.validation.images if data.validation else None, "OOD": ood}
    for name, images in scored.items():
        if images is None:
            continue
        shared = sum(digest in trained_on for digest in content_digests(images))
        if shared > SHARED_BY_CHANCE * len(images):
            raise ValueError(
                f"{shared:,} of the {len(images):,} {name} images are among the noise images of {source}, "
                "so the run would be scored on what it trained on: choose other noise_images"
            )
    return pool
