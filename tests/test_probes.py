"""Accuracy by frequency band, and after measuring the batch-norm statistics again."""

import copy

import numpy as np
import pytest
import torch

import divlib
from divlib._spectrum import band_noise, frequencies
from divlib.evaluation import probes
from divlib.evaluation.shifted import Shifted
from divlib.models.members import batch_norms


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
    repaired = probes.remeasured(spoilt, digits.train.images, shifted, [5])
    assert repaired.equals(probes.remeasured(model, digits.train.images, shifted, [5]))
    assert repaired["count"].tolist() == [500, 500] and repaired.accuracy[0] > max(0.9, repaired.accuracy[1])
    assert divlib.metrics.accuracy(spoilt.predict_proba(digits.test.images), digits.test.labels) < 0.5
