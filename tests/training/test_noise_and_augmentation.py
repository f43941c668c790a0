"""Each kind of noise and augmentation does what its name says."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import divlib
from divlib import BatchEnsemble, DeepEnsemble, Recipe, Speed, TreeNet
from divlib.models.members import batch_norms
from divlib.models.noise import forward_beside_noise
from divlib.training.inputs import augmented, noise_like

IMAGES = torch.randint(64, 192, (256, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator())


def noise(source):
    return noise_like(IMAGES / 255, Recipe(noise_source=source, noise_batch=64, crop=0), 0, IMAGES, torch.nn.Identity())


@pytest.mark.parametrize(("source", "shares"), [("uniform", (0.05, 0.81)), ("low_pass", (1, 0)), ("high_pass", (0, 1))])
def test_noise_has_the_spectrum_of_its_name_and_the_same_strength(source, shares):
    drawn = noise(source).numpy()
    power, radius = abs(np.fft.fft2(drawn - 0.5)) ** 2, np.hypot(*np.meshgrid(*[np.fft.fftfreq(32)] * 2))
    found = [power[..., band].sum() / power.sum() for band in (radius <= 1 / 8, radius > 1 / 4)]
    assert found == pytest.approx(shares, abs=0.01)
    assert (drawn.mean(), drawn.std()) == pytest.approx((0.5, 12**-0.5), abs=0.003)


def test_grey_is_flat_and_training_noise_is_training_images():
    assert noise("grey").unique().tolist() == [0.5]
    assert torch.cdist(noise("training").flatten(1).double(), (IMAGES / 255).flatten(1).double()).amin(1).max() < 1e-4


def test_gaussian_augmentation_touches_half_of_the_images():
    spread = (augmented(IMAGES, Recipe(crop=0, augmentation="gaussian"), 0) - IMAGES / 255).std((1, 2, 3))
    assert 100 < (spread == 0).sum() < 156 and spread[spread > 0].numpy() == pytest.approx(0.1, abs=0.01)


def test_augmix_changes_the_images_and_depends_on_the_step_alone():
    state = torch.get_rng_state()
    first, again, other = (augmented(IMAGES[:32], Recipe(crop=0, augmentation="augmix"), step) for step in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other) and torch.equal(state, torch.get_rng_state())
    assert 0.01 < (first - IMAGES[:32] / 255).abs().mean() < 0.2


@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble])
def test_noise_that_leaves_the_batch_reaches_only_the_layers_before(kind):
    model, images, sizes = kind(divlib.backbone("resnet8", 10, width=4), 2), IMAGES[:6] / 255, []
    expected = divlib.forward_with_noise(copy.deepcopy(model), images, noise=noise("uniform")[:4])[0]
    torch.testing.assert_close(forward_beside_noise(model, images, noise("uniform")[:4], "pool", True), expected)
    for norm in batch_norms(model)[:7]:
        norm.register_forward_pre_hook(lambda layer, inputs: sizes.append(len(inputs[0])))
    assert forward_beside_noise(model, images, noise("uniform")[:4], "stage1", True).shape == (2, 6, 10)
    assert sizes == [count * (2 if kind is BatchEnsemble else 1) for count in [10] * 3 + [6] * 4]


def test_without_a_gradient_the_noises_share_of_the_statistics_is_a_constant():
    network = nn.Sequential(nn.Conv2d(3, 4, 32), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(4, 3))
    model, images, drawn = DeepEnsemble(network, 1), IMAGES[:6] / 255, noise("uniform")[:4]
    conv, norm, _, linear = model.branches[0]
    both = torch.cat([conv(images), conv(drawn).detach()])
    plain = linear(F.batch_norm(both, None, None, norm.weight, norm.bias, True).flatten(1))[:6]
    expected, without, usual = (
        torch.autograd.grad(logits.square().sum(), conv.weight)[0]
        for logits in (plain, *(forward_beside_noise(model, images, drawn, None, flows) for flows in (False, True)))
    )
    torch.testing.assert_close(without, expected)
    assert not torch.allclose(usual, expected, atol=1e-2)


@pytest.mark.parametrize(
    "fields",
    [
        {"noise_source": "training"},
        {"noise_source": "low_pass"},
        {"noise_until": "relu"},
        {"noise_gradient": False},
        {"augmentation": "augmix"},
    ],
)
def test_each_option_reaches_the_training(fields, digits):
    def loss(**fields):
        model = DeepEnsemble(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=8), 1)
        recipe = Recipe(epochs=2, batch_size=32, regularizer="noise_only", **fields)
        return divlib.fit(model, digits.train[:64], recipe, speed=Speed(device="cpu")).loss.iloc[-1]

    assert loss(**fields) != pytest.approx(loss(), rel=1e-4)


def test_partial_noise_needs_the_noise_only_control():
    with pytest.raises(ValueError, match="need the regularizer noise_only"):
        Recipe(regularizer="sd", noise_until="stage1")
