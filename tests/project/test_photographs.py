"""Large images: the frozen trunk, exports that say how to read a file, and runs compared image by image."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import binom, ttest_rel

import divlib
from divlib.cli import app
from divlib.datasets import read_image
from divlib.project import defaults, training
from divlib.project.figures import paired
from divlib.project.folder import Project
from divlib.spec.building import build_ensemble

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TINY = "timm/test_vit.r160_in1k"
QUICK = ("--members", "2", "--epochs", "3", "--device", "cpu")
MANUAL = Path(__file__).parents[2] / "book/commands.md"
CREATE = timm.create_model


def pretend_to_download(patch):
    """A tiny untrained transformer stands for the default trunk."""

    def create(name, pretrained, **options):
        with torch.random.fork_rng():
            torch.manual_seed(int(pretrained))  # only a download gives the right weights
            return CREATE(name, **options)

    patch.setattr(timm, "create_model", create)
    patch.setattr(defaults, "TRUNK", TINY)
    patch.setattr(defaults, "TRUNK_SIDE", 80)


@pytest.fixture
def hub(monkeypatch):
    pretend_to_download(monkeypatch)


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture(scope="module")
def made(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photographs")
    for label in range(3):
        (folder / f"photos/{label}").mkdir(parents=True)
        for number, image in enumerate(digits.train.images[digits.train.labels == label][:40]):
            Image.fromarray(image[0].numpy()).resize((50, 70)).save(folder / f"photos/{label}/{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        pretend_to_download(patch)
        app(["train", str(folder / "photos"), "--out", str(folder / "run"), *QUICK], standalone_mode=False)
    return folder


@pytest.mark.parametrize(
    ("settings", "backbone", "frozen", "shape"),
    [
        ({}, defaults.TRUNK, True, (3, 140, 140)),
        ({"size": 98, "regularizer": "sd", "members": 3}, defaults.TRUNK, True, (3, 98, 98)),
        ({"backbone": "timm/resnet18.a1_in1k"}, "timm/resnet18.a1_in1k", True, (3, 224, 224)),
        ({"backbone": "timm/resnet18.a1_in1k", "split": "layer4"}, "timm/resnet18.a1_in1k", False, (3, 70, 50)),
        ({"size": 64}, "resnet8", False, (1, 64, 64)),
        ({"frozen": "false"}, "resnet8", False, (1, 64, 46)),
        ({"backbone": "resnet8"}, "resnet8", False, (1, 64, 46)),
        ({"architecture": "deep"}, "resnet8", False, (1, 64, 46)),
        ({"width": 8}, "resnet8", False, (1, 64, 46)),
    ],
)
def test_large_images_get_a_frozen_trunk_unless_told_otherwise(settings, backbone, frozen, shape, made, tmp_path):
    project, _ = training.plan(str(made / "photos"), tmp_path / "run", settings)
    assert (project.spec.backbone, project.spec.frozen, project.shape) == (backbone, frozen, shape)


@pytest.mark.parametrize(("side", "frozen"), [(64, False), (65, True)])
def test_arrays_are_large_above_64_pixels(side, frozen, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.random.default_rng(0).integers(256, size=(20, side, 9)), y=np.arange(20) % 2)
    assert training.plan(str(tmp_path / "x.npz"), tmp_path / "run", {})[0].spec.frozen == frozen


def test_small_images_are_enlarged_for_a_frozen_trunk_that_is_asked_for(tmp_path):
    project, _ = training.plan("digits", tmp_path, {"frozen": "true", "size": 28})
    assert (project.spec.backbone, project.shape) == (defaults.TRUNK, (3, 28, 28))


@pytest.mark.parametrize("setting", ["backbone=resnet8", "architecture=deep", "split=2"])
def test_what_cannot_be_frozen_is_refused(setting, cli, made):
    with pytest.raises(ValueError, match="frozen=true needs a timm/ backbone"):
        cli("train", made / "photos", "--out", "run", "--set", "frozen=true", "--set", setting)


def test_the_trunk_sees_each_image_once_and_looking_up_changes_nothing(hub, made, tmp_path, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(tmp_path))
    kind, seen = timm.models.VisionTransformer, []
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda self, x: seen.append(len(x) * (not x.is_meta)) or forward(self, x))
    speed = divlib.Speed(device="cpu")
    project, data = training.plan(str(made / "photos"), tmp_path, {"members": 2, "epochs": 3})
    training.build(project, data, speed)
    model = training.build(project, data, speed)  # from the cache
    assert sum(seen) == len(data.train) + len(data.validation)
    seen.clear()
    divlib.fit(model, data.train, project.spec.recipe, speed=speed, validation=data.validation)
    assert sum(seen) <= 4  # the rehearsals before training

    plain = build_ensemble(project.spec, 3, data.shape)
    divlib.fit(plain, data.train, project.spec.recipe, speed=speed)
    mixed = torch.cat([data.train.images[:2], data.test.images[:2]])
    assert model.predict_proba(mixed) == pytest.approx(plain.predict_proba(mixed), abs=2e-3)


def test_a_stored_model_holds_its_trunk_once_unchanged_and_needs_no_download(made, offline):
    tensors = load_file(made / "run/model.safetensors")
    assert sum(name.endswith("cls_token") for name in tensors) == 1
    model = divlib.load(made / "run")
    with torch.random.fork_rng():
        torch.manual_seed(1)
        network = CREATE("test_vit", num_classes=0, img_size=80).eval()
    images = torch.rand(2, 3, 80, 80)
    mean, std = (torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    assert model.trunk.frozen(model.prepare(images)) == pytest.approx(network((images - mean) / std).detach(), abs=1e-5)
    first, second = (branch.head[1].weight.flatten() for branch in model.branches)
    assert abs(torch.cosine_similarity(first, second, 0)) < 0.5


def test_the_flag_rests_on_the_trunks_standardised_features(made):
    model = divlib.load(made / "run")
    (shared,) = model.trunk(model.prepare(Project.open(made / "run").data().validation.images / 255))
    nearest = torch.cdist(model.calibration["features"], torch.nn.functional.normalize(shared)).amin(1)
    assert nearest.max() < 0.01


def test_offline_one_line_says_how_to_train_from_scratch(offline, cli, made):
    with pytest.raises(
        ValueError, match=f"^cannot fetch or load the weights of {defaults.TRUNK}.*--set backbone=resnet8$"
    ):
        cli("train", made / "photos", "--out", "run", *QUICK)
    assert "saved" in cli("train", made / "photos", "--out", "run", *QUICK, "--set", "backbone=resnet8")


def test_a_stopped_run_goes_on_to_the_same_heads(hub, cli, made):
    def stop(done, total):
        if done == 5:
            raise KeyboardInterrupt

    project, data = training.plan(str(made / "photos"), Path("run"), {"members": 2, "epochs": 3})
    speed = divlib.Speed(device="cpu")
    with training.claimed(project), pytest.raises(KeyboardInterrupt):
        training.train(project, training.build(project, data, speed), data, speed, stop)
    assert "resuming" in cli("train", made / "photos", "--out", "run", *QUICK)
    assert torch.equal(divlib.load("run").member_weights(), divlib.load(made / "run").member_weights())


@pytest.mark.parametrize("options", [("--regularizer", "sd"), ("--set", "augmentation=gaussian")])
def test_noise_and_augmentation_pass_through_the_trunk(options, hub, cli, made):
    cli("train", made / "photos", "--out", "run", *QUICK, *options)
    assert not torch.equal(divlib.load("run").member_weights(), divlib.load(made / "run").member_weights())


def test_an_earlier_folder_of_large_images_keeps_its_network_and_its_regularizer(offline, cli, made):
    cli("train", made / "photos", "--out", "run", *QUICK, "--set", "frozen=false", "--regularizer", "sd")
    content = json.loads(Path("run/run.json").read_text())
    del content["spec"]["frozen"]
    Path("run/run.json").write_text(json.dumps(content))
    with pytest.warns(UserWarning, match="keeps its own.*backbone=resnet8.*regularizer=sd"):
        assert "already holds" in cli("train", made / "photos", "--out", "run", *QUICK)


def test_runs_of_different_sizes_are_paired_by_file(cli, made):
    shutil.copytree(made / "run", "run")
    cli("train", made / "photos", "--out", "small", *QUICK, "--set", "size=12")
    first, second = json.loads(cli("evaluate", "run", "small", "--test", made / "photos", "--json", "-"))
    pair = second["against_first"]
    assert pair["images"] == 120 and pair["nll"] == pytest.approx(second["nll"] - first["nll"], abs=1e-5)

    files = sorted((made / "photos").glob("*/*"))
    truth = torch.tensor([int(file.parent.name) for file in files])
    ours, theirs = (
        model.predict_proba(torch.stack([read_image(file, model.shape) for file in files])).argmax(1) == truth
        for model in map(divlib.load, ("small", "run"))
    )
    assert (pair["better"], pair["worse"]) == ((ours & ~theirs).sum(), (theirs & ~ours).sum())
    assert first["decisions"]["set_coverage"] > 0.5
    html = Path("run/comparison-photos.html").read_text(encoding="utf-8")
    assert "against the first: accuracy" in html and '<th scope="row">blur</th>' in html


def assessed(right, nll, units):
    return SimpleNamespace(
        test=SimpleNamespace(images=(torch.arange(len(right)) % 256).byte().view(-1, 1, 1, 1)),
        images=pd.DataFrame({"right": right, "nll": nll}),
        units=torch.as_tensor(units),
        trained=SimpleNamespace(shape=(1, 1, 1), model=SimpleNamespace(temperature=1.0)),
    )


def test_a_small_sure_difference_is_seen_and_a_group_counts_once():
    first, second = np.ones((2, 400), bool)
    first[:40] = second[15:41] = False  # 15 won and 1 lost, though the intervals overlap widely
    before, after = np.random.default_rng(0).random((2, 400))
    pair = paired(assessed(second, after, range(400)), assessed(first, before, range(400)))
    assert pair["accuracy"] == pytest.approx(14 / 400)
    assert pair["accuracy_p"] == pytest.approx(2 * binom.cdf(1, 16, 0.5))
    assert pair["nll_p"] == pytest.approx(ttest_rel(after, before).pvalue)
    groups = np.arange(400) // 20
    assert paired(assessed(second, after, groups), assessed(first, before, groups))["accuracy_p"] == 1


def test_the_manuals_example_reads_files_as_divlib_does(cli, made):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    pixels = np.random.default_rng(0).integers(256, size=(30, 50, 4), dtype=np.uint8)
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(pixels[..., :3]).save("photo.jpg", exif=exif)
    Image.fromarray(pixels).save("clear.png")
    Image.fromarray(pixels[..., 0].astype(np.uint16) * 250).save("deep.png")
    Image.fromarray(pixels[..., 0] / np.float32(255)).save("floats.tif")
    cli("export", made / "run", "birds.onnx")
    cli("export", made / "run", "birds.pt2")

    model, names = divlib.load(made / "run"), {"torch": torch}
    expected = model.predict_proba(read_image("photo.jpg", model.shape)[None]).numpy()
    for example in re.findall(r"```python\n(.*?)```", MANUAL.read_text().partition("## divlib export")[2], re.DOTALL):
        exec(example, names)
        assert np.asarray(names["probabilities"]) == pytest.approx(expected, abs=1e-3)
    for file in ("photo.jpg", "clear.png", "deep.png", "floats.tif"):
        prepared = names["prepare"](file, json.loads(names["facts"]["preprocessing"]))
        assert np.abs(prepared * 255 - read_image(file, model.shape).numpy()).max() < 0.01, file
