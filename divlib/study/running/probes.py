"""Questions about how a trained ensemble works: the frequencies and channels that it relies on, and its statistics."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import product
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from divlib.datasets import Split
from divlib.datasets.augment import augment
from divlib.evaluation.predictor import Predictor
from divlib.evaluation.shifted import Shifted
from divlib.models import Ensemble
from divlib.models.copying import copied
from divlib.models.members import batch_norms
from divlib.randomness import band_noise, frequencies, seeded, stream

BANDS = 8  # of equal width up to half a cycle a pixel; the last also takes the diagonals beyond that
BAND_RMS = (0.05, 0.1)  # of the noise, with pixels in 0..1
BAND_IMAGES = 2000
CHANNEL_IMAGES = 500
STATISTICS_IMAGES = 10_000
STATISTICS_BATCH = 250


def by_band(model: Ensemble, test: Split) -> pd.DataFrame:
    """Accuracy under noise of equal energy in each band of spatial frequency that images of this size have."""
    predict = Predictor(model)
    rows = []
    radius = frequencies(*test.images.shape[2:])
    bands = (radius * 2 * BANDS).ceil().clamp_max(BANDS)
    for band, rms in product(bands[bands > 0].unique().long().tolist(), BAND_RMS):
        noise = band_noise(test.images.shape, bands == band, stream("band", band))
        noisy = (test.images + 255 * rms * noise).round().clamp(0, 255).byte()
        rows.append({"band": band, "rms": rms, **_accuracy(predict, [Split(noisy, test.labels)])})
    return pd.DataFrame(rows)


def remeasured(
    model: Ensemble, train: Tensor, shifted: Shifted, severities: Iterable[int], crop: int = 0, flip: bool = False
) -> pd.DataFrame:
    """Accuracy once the batch norms' statistics have been measured again, on training images with no noise beside them.

    The images are cropped and flipped at random as `crop` and `flip` say.
    """
    if not batch_norms(model):
        return pd.DataFrame()
    model = copied(model)
    chosen = torch.randperm(len(train), generator=stream("statistics"))[:STATISTICS_IMAGES]
    batches = chosen.tensor_split(max(len(chosen) // STATISTICS_BATCH, 1))
    random = stream("statistics", "augmentation")
    with seeded("statistics", device=model.device):
        update_bn((augment(train[index], crop, flip, random) / 255 for index in batches), model, model.device)
    predict = Predictor(model)
    return pd.DataFrame({"severity": severity, **_accuracy(predict, shifted.at(severity))} for severity in severities)


def by_channel(model: Ensemble, test: Split) -> pd.DataFrame:
    """What each channel of each batch norm is given, in a single network with its running statistics.

    `raised` is its variance in a batch that is half uniform noise, over that in a batch of images. `reliance` is the
    root mean square of the change in an image's loss if the channel were held at its mean, to first order.
    """
    model = copied(model).eval()
    images = test.images.to(model.device) / 255
    noise = torch.rand(images.shape, generator=stream("channels")).to(model.device)
    given: dict[Any, Tensor] = {}
    with ExitStack() as hooks:
        for norm in batch_norms(model):
            hooks.enter_context(norm.register_forward_pre_hook(lambda norm, inputs: given.update({norm: inputs[0]})))
        with torch.no_grad():
            model(torch.cat([images, noise]))
        mixed = {norm: _per_channel(x).var((0, 2), correction=0) for norm, x in given.items()}
        loss = nn.functional.cross_entropy(model(images)[0], test.labels.to(model.device), reduction="sum")
    names = {layer: name.removeprefix("branches.0.") for name, layer in model.named_modules()}
    rows = []
    for (norm, x), slope in zip(given.items(), torch.autograd.grad(loss, list(given.values())), strict=True):
        x = _per_channel(x.detach())
        variance, mean = torch.var_mean(x, (0, 2), correction=0)
        change = (_per_channel(slope) * (x - mean[:, None])).sum(2)
        raised = (mixed[norm] + norm.eps) / (variance + norm.eps)
        reliance = change.square().mean(0).sqrt()
        rows.append({"layer": names[norm], "raised": raised.tolist(), "reliance": reliance.tolist()})
    return pd.DataFrame(rows)


def _per_channel(x: Tensor) -> Tensor:
    return x.reshape(*x.shape[:2], -1)


def _accuracy(predict: Predictor, parts: Iterable[Split]) -> dict[str, float]:
    right = torch.cat([predict(part.images)[1].argmax(-1) == part.labels for part in parts])
    return {"count": len(right), "accuracy": right.double().mean().item()}
