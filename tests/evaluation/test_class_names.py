"""Data that names its classes is matched to a model by name, whatever numbers it gives them."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

import divlib

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:no validation image")

RECIPE = divlib.Recipe(epochs=8, batch_size=16, lr=0.05, crop=0, regularizer="none")
NAMES = ("1", "2", "10")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("sizes"), np.random.default_rng(0)
    for channel, name in enumerate(NAMES):
        (root / name).mkdir()
        for number in range(15):
            pixels = random.integers(60, size=(4, 4, 3), dtype=np.uint8)
            pixels[..., channel] += 190
            Image.fromarray(pixels).save(root / name / f"{number}.png")
    return root


def trained(source, classes=None, **options):
    torch.manual_seed(0)
    model = divlib.DeepEnsemble(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3)), 1)
    model.classes = classes
    return model, divlib.fit(model, source, RECIPE, speed=divlib.Speed(device="cpu"), **options)


def accuracy(model, source):
    return divlib.evaluate(model, source, shift=False).to_frame().accuracy[0]


def test_a_model_takes_the_names_of_its_data_and_is_scored_by_them(root):
    data, folder = divlib.load_dataset(root), ImageFolder(root, ToTensor())
    model, curve = trained(divlib.datasets.hold_out(data.train, 0.2)[0], validation=folder)
    assert model.classes == NAMES and curve.validation_accuracy.iloc[-1] == 1
    assert accuracy(model, folder) == accuracy(model, DataLoader(Subset(folder, range(20, 40)), 8)) == 1
    assert divlib.calibrate(model, folder).calibration["correct"].all()
    model, _ = trained(folder)
    assert model.classes == ("1", "10", "2") and accuracy(model, data.test) == 1


def test_a_model_with_names_is_trained_in_their_order(root):
    data = divlib.load_dataset(root)
    for source in (ImageFolder(root, ToTensor()), data.train):
        model, _ = trained(source, NAMES[::-1])
        assert accuracy(model, (data.test.images, 2 - data.test.labels)) == 1


def test_a_folder_may_lack_classes_but_other_names_are_not_passed_over(root, tmp_path):
    model, _ = trained(divlib.load_dataset(root).train)
    (tmp_path / "10").symlink_to(root / "10")
    assert accuracy(model, ImageFolder(tmp_path, ToTensor())) == 1
    (tmp_path / "eel").symlink_to(root / "1")
    with pytest.raises(ValueError, match="the model lacks: 'eel'"):
        accuracy(model, ImageFolder(tmp_path, ToTensor()))
    assert accuracy(model, ImageFolder(tmp_path, ToTensor(), [2, 0].__getitem__)) == 1
    model.classes = ("red", "green", "blue")
    with pytest.warns(UserWarning, match="matched by their numbers"):
        assert accuracy(model, divlib.load_dataset(root).test) == 1
