"""A study of one's own: an ensemble, chosen images, a data set, and a sweep."""

import linecache
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hand_written import Heads
from PIL import Image

import divlib
from divlib import Speed, metrics, user_code
from divlib.book.chapter import Chapter
from divlib.book.frames import paired
from divlib.book.parameters import Parameters
from divlib.datasets.splits import content_digests
from divlib.project import training
from divlib.spec.building import build_ensemble
from divlib.study.images import Images
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import Store, expectations
from divlib.study.running import estimate
from divlib.study.running.run import run

CPU = Speed(device="cpu")
QUICK = {"epochs": 1, "shift": "none", "width": 4}
PAIR = Row("sd", members=2)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(estimate, "seconds", lambda *arguments: 0)


def folder(name, images):
    Path(name).mkdir(exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image[0].numpy()).save(f"{name}/{number:03}.png")
    return f"./{name}"


def smoke(row=PAIR, seed=0, **settings):
    return Selection.of("smoke", QUICK | settings).spec(row, seed)


def test_an_ensemble_of_ones_own_gets_rows_measures_and_weights(cli, digits):
    Path("heads.py").write_text(Path(sys.modules[Heads.__module__].__file__).read_text())
    settings = {"architecture": "heads:Heads", "regularizer": "none,sd,weight_cos", "members": 2, "epochs": 1}
    command = [
        "reproduce",
        "table6",
        "--profile",
        "smoke",
        "--jobs",
        1,
        *(f"--set={k}={v}" for k, v in settings.items()),
    ]
    assert cli(*command) == "2 finished, 0 missing\n"
    del sys.modules["heads"]

    records = divlib.load_records("smoke").query("severity == 0 and regularizer == 'sd'").iloc[0]
    assert "heads" not in sys.modules and (records.architecture, records.method) == ("heads:Heads", "sd/epochs=1")
    assert records[["auroc", "disagreement", "nll_stopped_early", "fine_accuracy", "parameters"]].notna().all()
    model = divlib.load_trained(records.id, model=Heads(10, 2))
    assert metrics.nll(model.predict_proba(digits.test.images), digits.test.labels) == pytest.approx(records.nll, 1e-4)

    chapter = Chapter({"profile": "smoke", "architectures": "tree,heads:Heads", "members": 2, "epochs": 1})
    assert "heads:Heads|SD|digits, heads:Heads, 1 epoch|1|" in chapter.table("table1").text
    assert len(paired(chapter.records("table1")).query("severity == 5 and id.notna()")) == 1
    del sys.modules["heads"]


def test_an_own_ensemble_starts_from_its_seed_and_its_id_ignores_our_networks_fields():
    def spec(seed=0, **settings):
        selection = Selection.of("smoke", {"architecture": "hand_written:Heads", **settings})
        return selection.spec(selection.rows("fig5")[0], seed)

    first, again, other = (next(build_ensemble(spec(seed), 10, (1, 8, 8)).parameters()) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert spec().id == spec(backbone="vgg16", width=3, split=1, norm="group").id != spec(lr=0.5).id


def test_an_edit_of_a_class_in_a_notebook_changes_its_label(monkeypatch):
    def label(body):
        name = f"<cell {body}>"
        source = f"class Mine:\n    def forward(self):\n        return {body}\n"
        monkeypatch.setitem(linecache.cache, name, (len(source), None, source.splitlines(True), name))
        exec(compile(source, name, "exec"), namespace := {"__name__": "notebook"})
        return user_code.label(namespace["Mine"])

    assert label(1) == label(1) != label(2)


def test_a_sweep_scores_held_out_training_images_and_pairs_each_value_with_one_baseline(digits):
    parameters = {"profile": "smoke", "architectures": "tree", "regularizers": "none,sd", "members": 2, "train": True}
    chapter = Chapter(parameters | {"overrides": QUICK | {"lambda_sd": "0.1,2"}})
    runs = chapter.sweep("table1", "lambda_sd")
    assert runs.lambda_sd.tolist() == [0.1, 0.1, 2, 2] and runs.id.nunique() == 3
    records = divlib.load_records("smoke")
    sd = records.query("regularizer == 'sd' and held_out").set_index("lambda_sd").nll
    baseline = records.query("regularizer == 'none' and held_out").nll.item()
    assert paired(runs).set_index("lambda_sd").nll.to_dict() == pytest.approx((sd - baseline).to_dict())
    assert "TreeNet, lambda_sd = 2.0|SD|digits, ResNet-8, 1 epoch, held-out images|1|" in chapter.table("table1").text
    assert "--set lambda_sd=0.1,2.0" in chapter.commands().text

    for data in (Images.of(runs.record[0].spec).data, chapter.live(["sd"])[0].data):
        parts = [*content_digests(data.train.images), *content_digests(data.test.images)]
        assert sorted(parts) == sorted(content_digests(digits.train.images)) and len(data.test) == 259
    assert "photos" not in runs.record[0].content["data"]


def test_a_held_out_run_takes_the_validation_split_and_no_test_image_of_any_kind(digits):
    splits = {"train": digits.train[:90], "validation": digits.train[90:120], "test": digits.test[:40]}
    arrays = {f"{name}_{part}": getattr(x, part) for name, x in splits.items() for part in ("images", "labels")}
    np.savez("mine.npz", **arrays)
    spec = Selection.of("cpu", {"held_out": True, "ood": "photos"}).spec(Row(dataset="./mine.npz"))
    data, ood, _ = Images.of(spec)
    assert sorted(content_digests(data.test.images)) == sorted(content_digests(splits["validation"].images))
    assert torch.equal(ood["photos"], divlib.datasets.load_unlabelled("photos", data.shape, split="train"))
    assert {spec.corruptions for spec in Selection.of("paper", {"lr": "1,2"}).specs(["fig5"])} == {"generated"}


def test_any_field_takes_a_list(cli):
    options = ["--set=regularizer=none,sd", "--set=noise-mode=joint,frozen", "--set=split=1,stage2", "--dry-run"]
    *lines, _ = cli("reproduce", "fig5", "--profile", "smoke", *options).splitlines()
    ends = {line.partition(" seed 0 ")[2] for line in lines}
    splits = {"split=1", "split=stage2"}
    assert ends == splits | {f"noise_mode={mode} {split}" for mode in ("joint", "frozen") for split in splits}
    assert len(lines) == 6 and all("(held out)" in line for line in lines)
    selection = Parameters.of({"overrides": "{lr: [0.1, 1], epochs: 2}"}).selection()
    assert (selection.swept, selection.overrides) == ({"lr": [0.1, 1]}, {"epochs": 2, "held_out": True})


def test_chosen_noise_images_replace_uniform_noise_and_a_change_to_them_outdates_the_run(digits, tmp_path):
    images = 255 - digits.train.images[:20]
    spec = smoke(noise_images=folder("inverted", images))
    assert spec.recipe.noise_source == "images" and torch.equal(Images.of(spec).pool, images)
    assert smoke(Row(), noise_images="./inverted").id == smoke(Row()).id
    assert smoke(noise_images="photos").id == smoke(Row("sd_imagenet", members=2)).id

    first = run(spec, Store("smoke", tmp_path), CPU)
    assert Store("smoke", tmp_path).get(spec) == first
    folder("inverted", images.flip(-1))
    assert Store("smoke", tmp_path).get(spec) is None


def test_noise_images_are_never_silently_those_that_are_scored(digits):
    inverted = folder("inverted", 255 - digits.train.images[:20])
    shutil.copytree(inverted, "copy")
    with pytest.raises(ValueError, match="20 of the 20 OOD images are among the noise images"):
        Images.of(smoke(noise_images=inverted, ood="./copy"))
    with pytest.raises(ValueError, match="30 of the 500 test images are among"):
        Images.of(smoke(noise_images=folder("leak", digits.test.images[:30])))
    with pytest.warns(UserWarning, match="two parts of photos"):
        Images.of(smoke(noise_images="photos"))


def test_a_chosen_ood_set_is_scored_first_and_with_the_weights_that_there_are(digits, tmp_path):
    store = Store("smoke", tmp_path / "runs")
    plain = run(smoke(), store, CPU)
    for name, images in {"inverted": 255 - digits.test.images[:30], "turned": digits.test.images[:30].mT}.items():
        stages = set()
        spec = smoke(ood=folder(name, images))
        record = run(spec, store, CPU, progress=lambda stage, *_, stages=stages: stages.add(stage))
        predict = divlib.load_trained(record.id).predict_proba
        expected = metrics.auroc(predict(digits.test.images).amax(1), predict(images).amax(1))
        assert "training" not in stages and record.value("auroc") == pytest.approx(expected, abs=1e-3)
        assert record.value("auroc/confidence/photos") == plain.value("auroc")


def test_a_users_data_gets_the_schedule_of_divlib_train_and_plain_names(digits, tmp_path):
    large = torch.nn.functional.interpolate(digits.train.images[:100], (72, 96))
    np.savez("mine.npz", images=large, labels=digits.train.labels[:100])
    row = Row(dataset="./mine.npz", members=1)
    spec = Selection("cpu").spec(row)
    project, data = training.plan("./mine.npz", Path("out"), {"backbone": "resnet8"})
    names = ("batch_size", "epochs", "crop", "stride", "flip", "lr")
    assert [spec.fields()[name] for name in names] == [project.spec.fields()[name] for name in names]
    assert Images.of(spec).data.shape == data.shape == (1, 48, 64)
    assert Selection("overnight").spec(row).recipe.epochs == 4 * spec.recipe.epochs

    run(Selection.of("cpu", QUICK).spec(row), Store("cpu", tmp_path / "runs"), CPU)
    Path("mine.npz").unlink()
    assert (
        divlib.load_records("cpu").query("dataset == './mine.npz'").method.item() == "none/shift=none/width=4/epochs=1"
    )


@pytest.mark.parametrize(
    ("rate", "options", "methods", "note"),
    [
        (None, [], {"none"}, "waits until"),
        (1e-3, [], {"none"}, "add --set lr=0.001"),
        (1e-3, ["--set=lr=0.001"], {"none", "sd", "noise_only"}, ""),
        (1e-4, [], {"none", "sd", "noise_only"}, ""),
    ],
)
def test_the_protocols_pairs_wait_for_their_rate(rate, options, methods, note, cli, monkeypatch):
    monkeypatch.setattr(expectations, "chosen_rate", lambda runs: rate)
    monkeypatch.setitem(PROFILES["protocol"].settings, "lr", 1e-4)
    printed = cli("reproduce", "--profile", "protocol", "--fresh", "--dry-run", *options)
    assert {line.split()[4] for line in printed.splitlines() if "cifar10" in line} == methods and note in printed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": "0.1,1", "held_out": "false"}, "for the test images, give one value"),
        ({"lr": "0.1,fast"}, "lr must be a number"),
        ({"frozen": "true", "backbone": "timm/resnet18.a1_in1k"}, "for `divlib train` alone"),
        ({"frozen": "false,true"}, "for `divlib train` alone"),
        ({"ood": "svnh"}, "did you mean 'svhn'"),
        ({"ood": "digits"}, "both the data and"),
        ({"noise_images": "./nowhere"}, "no file or folder"),
        ({"architecture": "nowhere:ensemble"}, "cannot import"),
        ({"architecture": "hand_written:Plain"}, "number of classes and that of members"),
    ],
)
def test_refuses(settings, message):
    with pytest.raises(ValueError, match=message):
        build_ensemble(Selection.of("smoke", settings).specs(["fig5"])[0], 10, (1, 8, 8))
