"""An ensemble of the user's own design. The reference is the module itself."""

import copy

import pytest
import torch
from hand_written import Heads, Plain
from torch import nn

import divlib
from divlib import CustomEnsemble, Recipe, Speed
from divlib.evaluation.calibration import Evidence

CPU = Speed(device="cpu")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_it_computes_what_the_module_does_on_normalised_images(digits):
    module = Heads(10, 3).eval()
    images = digits.test.images[:8]
    expected = module((images / 255 - 0.3) / 0.4).softmax(-1).mean(0)
    torch.testing.assert_close(CustomEnsemble(module, 3, mean=[0.3], std=[0.4]).predict_proba(images), expected)


def test_it_learns_with_a_regularizer_and_leaves_the_module_as_it_was(digits):
    module = Heads(10, 3)
    before = copy.deepcopy(module.state_dict())
    model = CustomEnsemble(module, 3)
    divlib.fit(model, digits.train, Recipe(epochs=2, batch_size=64, lr=0.01, crop=0, regularizer="sd"), speed=CPU)
    assert min(divlib.evaluate(model, digits.test, shift=False).severity.member_accuracy[0]) > 0.8
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("empty", [lambda: Heads(10, 3), lambda: CustomEnsemble(Heads(10, 3), 3)])
def test_it_is_calibrated_saved_and_loaded(empty, digits, tmp_path):
    model = divlib.calibrate(CustomEnsemble(Heads(10, 3), 3, mean=[0.3], std=[0.4]), digits.test[:50])
    divlib.save(model, tmp_path / "model")
    loaded = divlib.load(tmp_path / "model", model=empty())
    images = digits.test.images[:8]
    assert torch.equal(loaded.predict_proba(images), model.predict_proba(images))
    assert loaded.classes == digits.classes
    assert Evidence.of(loaded).features.shape == (50, 30)


def test_loading_needs_the_same_module(digits, tmp_path):
    divlib.save(divlib.calibrate(CustomEnsemble(Heads(10, 3), 3), digits.test[:20]), tmp_path / "model")
    with pytest.raises(ValueError, match="your own network: pass one"):
        divlib.load(tmp_path / "model")
    other = Heads(10, 3)
    other.body[2] = nn.Tanh()
    with pytest.raises(ValueError, match="holds another network"):
        divlib.load(tmp_path / "model", model=other)


def test_what_it_cannot_do_is_refused(digits):
    def fit(module, members, **recipe):
        divlib.fit(CustomEnsemble(module, members), digits.train[:8], Recipe(**recipe), speed=CPU)

    with pytest.raises(ValueError, match=r"must be an nn\.Module"):
        CustomEnsemble(Heads, 3)
    for module in (Heads(10, 3), Plain(10)):
        with pytest.raises(ValueError, match=r"must return logits of shape \(2, 2, classes\)"):
            fit(module, 2)
    with pytest.raises(ValueError, match="regularizer on the members' weights"):
        fit(Heads(10, 3), 3, regularizer="weight_cos")
    with pytest.raises(ValueError, match="noise_until cannot be used"):
        fit(Heads(10, 3), 3, regularizer="noise_only", noise_until="body")
