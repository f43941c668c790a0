"""A frozen trunk's features, computed once for each image and kept in the cache."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from divlib.datasets import fingerprint
from divlib.datasets.cache import stack_images
from divlib.models import Ensemble
from divlib.models.frozen import frozen_trunk_of, keys_of

CHUNK = 128  # images in an entry of the cache, which is the most that a stop loses
BATCH = 16


@torch.no_grad()
def remember_features(
    model: Ensemble, sets: Iterable[Tensor], progress: Callable[[int, int], object] | None = None
) -> None:
    """If the model has a frozen trunk, it looks these uint8 images up from now on."""
    trunk = frozen_trunk_of(model)
    if trunk is None:
        return
    network: Any = trunk.network.eval()
    name = network.pretrained_cfg["architecture"]
    weights = fingerprint(*(values.flatten() for values in network.state_dict().values()))
    identity = f"features {name} {weights} {model.normalize.statistics} {model.device.type}"

    def inputs_of(images: Tensor) -> Iterator[Tensor]:
        return (model.prepare(batch.to(model.device) / 255) for batch in images.split(BATCH))

    def features_of(images: Tensor) -> Tensor:
        computed = (network(inputs).cpu().contiguous().view(torch.uint8) for inputs in inputs_of(images))
        shape = (len(images), network.head_hidden_size * torch.float32.itemsize)
        return stack_images(computed, shape, lambda: f"{identity} {fingerprint(images)}", keep=True).view(torch.float32)

    chunks = [chunk for images in sets for chunk in images.split(CHUNK)]
    keys = []
    features = []
    for chunk in chunks:
        keys += [key for inputs in inputs_of(chunk) for key in keys_of(inputs)]
        features.append(features_of(chunk).clone())
        if progress:
            progress(len(features), len(chunks))
    trunk.remember(keys, torch.cat(features))
