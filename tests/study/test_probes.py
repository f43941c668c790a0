"""Accuracy by frequency band and after measuring the batch-norm statistics again, and the channels."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import divlib
from divlib.datasets import Split
from divlib.evaluation.shifted import Shifted
from divlib.models.members import batch_norms
from divlib.randomness import band_noise, frequencies
from divlib.study.running import probes


@pytest.fixture(scope="module")
def model(digits):
    model = divlib.DeepEnsemble(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=8), 1)
    divlib.fit(
        model, digits.train, divlib.Recipe(epochs=3, batch_size=64, lr=0.02, crop=0), speed=divlib.Speed(device="cpu")
    )
    return model


@pytest.mark.parametrize("size", [(32, 32), (15, 28)])
def test_band_noise_has_unit_energy_and_only_its_frequencies(size):
    radius = frequencies(*size)
    noise = band_noise((4, 3, *size), (radius > 0.21) & (radius < 0.31), torch.Generator()).numpy()
    power, radius = abs(np.fft.fft2(noise)) ** 2, np.hypot(*np.meshgrid(*map(np.fft.fftfreq, size), indexing="ij"))
    assert power[..., (radius > 0.21) & (radius < 0.31)].sum() / power.sum() == pytest.approx(1)
    assert noise.std((1, 2, 3)) == pytest.approx(1, abs=1e-4)


def test_small_images_have_fewer_bands_and_stronger_noise_costs_more(model, digits, monkeypatch):
    monkeypatch.setattr(probes, "BAND_RMS", (0, 1))
    table = probes.by_band(model, digits.test).pivot(index="band", columns="rms", values="accuracy")
    clean = divlib.metrics.accuracy(model.predict_proba(digits.test.images), digits.test.labels)
    assert table.index.tolist() == [2, 3, 4, 5, 6, 7, 8]  # the longest wave in 8 pixels has 1/8 of a cycle in each
    assert table[0].tolist() == pytest.approx([clean] * 7) and (table[1] < clean - 0.1).all()


def test_measuring_again_repairs_spoilt_statistics_in_a_copy(model, digits):
    spoilt, shifted = copy.deepcopy(model), Shifted(digits.test, torch.arange(500), sliced=True)
    for norm in batch_norms(spoilt):
        norm.running_mean += 3
    repaired = probes.remeasured(spoilt, digits.train.images, shifted, [0, 5])
    assert repaired.equals(probes.remeasured(model, digits.train.images, shifted, [0, 5]))
    assert repaired["count"].tolist() == [500, 500] and repaired.accuracy[0] > max(0.9, repaired.accuracy[1])
    assert divlib.metrics.accuracy(spoilt.predict_proba(digits.test.images), digits.test.labels) < 0.5


def test_a_channel_that_nothing_reads_has_no_reliance_and_a_filter_of_detail_is_raised_most():
    torch.manual_seed(0)
    convolution, last = nn.Conv2d(1, 3, 2, bias=False), nn.Linear(3 * 7 * 7, 2)
    with torch.no_grad():
        convolution.weight.copy_(torch.tensor([[1, 1, 1, 1], [1, -1, -1, 1], [1, 1, 1, 1]]).view(3, 1, 2, 2))
        last.weight[:, 2 * 49 :] = 0
    network = nn.Sequential(convolution, nn.BatchNorm2d(3), nn.Flatten(), last).eval()
    images = nn.functional.interpolate(torch.rand(400, 1, 3, 3), size=8, mode="bilinear").mul(255).byte()
    test = Split(images, torch.arange(400) % 2)
    (found,) = probes.by_channel(divlib.DeepEnsemble.from_members([network]), test).itertuples()

    # Four uniform pixels sum to 2, or to 0 with signs, with a variance of 4/12.
    x = convolution(images / 255).detach()
    variance, mean = torch.var_mean(x, (0, 2, 3))
    mixed = (variance + 4 / 12) / 2 + (mean - torch.tensor([2, 0, 2])) ** 2 / 4
    assert found.raised == pytest.approx((mixed / variance).tolist(), rel=0.05) and found.raised[1] > 10

    def losses(step):
        shrunk = x.double() - step[:, None, None] * (x - mean[:, None, None])
        return nn.functional.cross_entropy(copy.deepcopy(network[1:]).double()(shrunk), test.labels, reduction="none")

    slopes = [(losses(step) - losses(-step)) / 2e-4 for step in 1e-4 * torch.eye(3, dtype=torch.float64)]
    assert found.reliance == pytest.approx([s.square().mean().sqrt().item() for s in slopes], rel=1e-3)
    assert found.reliance[2] == 0 < found.reliance[0]
