"""`divlib train`, `evaluate` and `predict` on a user's files."""

import csv
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import divlib
from divlib.datasets import read_image
from divlib.project import training

CLASSES = ("<b>zéro & co", "=1+1", "two")
QUICK = ("--members", 2, "--epochs", 2, "--set", "width=4", "--device", "cpu")


@pytest.fixture
def images(digits, tmp_path):
    for label, name in enumerate(CLASSES):
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        for number, image in enumerate(digits.train.images[digits.train.labels == label][:40]):
            Image.fromarray(image[0].numpy()).save(folder / f"<i>{number}.PNG")
    return Path("images")


def weights(folder):
    return divlib.load(folder).member_weights()


def test_predictions_are_the_calibrated_models(cli, images):
    cli("train", images, "--out", "run", *QUICK)
    cli("predict", "run", images, "--csv", "out.csv")
    with Path("out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["path", "label", "confidence", "disagreement"] and len(rows) == 120

    model, pixels = divlib.load("run"), torch.stack([read_image(row["path"], (1, 8, 8)) for row in rows])
    confidence, labels = model.predict_proba(pixels).max(1)
    assert [row["label"] for row in rows] == [("<b>zéro & co", "'=1+1", "two")[label] for label in labels]
    assert [float(row["confidence"]) for row in rows] == pytest.approx(confidence.tolist(), abs=2e-4)
    first, second = model(pixels / 255).argmax(-1)
    assert [float(row["disagreement"]) for row in rows] == (first != second).tolist()


def test_the_temperature_comes_from_the_validation_split(cli, digits):
    splits = {"train": digits.train[:200], "val": digits.train[200:400], "test": digits.test}
    np.savez(
        "data.npz", **{f"{x}_{name}": v for name, s in splits.items() for x, v in (("x", s.images), ("y", s.labels))}
    )
    cli("train", "data.npz", "--out", "run", *QUICK)
    model = divlib.load("run")
    fitted, model.temperature = model.temperature, None
    expected = divlib.metrics.fit_temperature(model.predict_proba(splits["val"].images), splits["val"].labels)
    assert fitted == pytest.approx(expected, rel=1e-3) and fitted != 1


def test_reports_are_self_contained_and_names_stay_text(cli, images):
    cli("train", images, "--out", "<u>sd", "--regularizer", "sd", *QUICK)
    cli("train", images, "--out", "plain", *QUICK)
    printed = cli("evaluate", "<u>sd", "plain", "--ood", "photos")
    test = divlib.load_dataset(images).test
    accuracy = divlib.metrics.accuracy(divlib.load("plain").predict_proba(test.images), test.labels)
    assert (
        next(line for line in printed.splitlines() if line.startswith("accuracy, clean")).split()[-3]
        == f"{accuracy:.3f}"
    )
    for report in ("<u>sd/report.html", "<u>sd/comparison.html"):
        html = Path(report).read_text(encoding="utf-8")
        assert all(
            text in html for text in ("&lt;b&gt;zéro &amp; co", "&lt;i&gt;", "&lt;u&gt;sd", "zoom blur", "OOD AUROC")
        )
        assert not any(text in html for text in ("<b>zéro", "/<i>", "<u>", "<script", "<link"))
        assert html.count("src=") == html.count('src="data:') > 24


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_model(stop, cli, spawn, images):
    command = ("train", images, *QUICK, "--epochs", 40)
    process = spawn(*command, "--out", "stopped")
    process.stdout.readline(), process.stdout.readline()
    with pytest.raises(ValueError, match="another process is training"):
        cli(*command, "--out", "stopped")
    assert process.stdout.readline().startswith("epoch")  # before the first step, there is nothing to resume
    process.send_signal(stop)
    assert "Traceback" not in process.communicate()[1] and process.returncode
    with pytest.raises(ValueError, match="no finished model"):
        cli("predict", "stopped", images)
    assert ("resuming" in cli(*command, "--out", "stopped")) == (stop == signal.SIGINT)
    cli(*command, "--out", "calm")
    assert torch.equal(weights("stopped"), weights("calm"))


def test_nothing_is_overwritten(cli, images):
    cli("train", images, "--out", "run", *QUICK)
    before = weights("run")
    with pytest.raises(ValueError, match=r"holds a different run \(seed=0\)"):
        cli("train", images, "--out", "run", "--seed", 1, *QUICK)
    for name in ("labels.csv", "run/report.html"):
        Path(name).write_text("path,label\n")
    with pytest.raises(ValueError, match="something other than unedited predictions"):
        cli("predict", "run", images, "--csv", "labels.csv")
    with pytest.raises(ValueError, match="is not a report"):
        cli("evaluate", "run", "--no-shift")
    assert Path("labels.csv").read_text() == Path("run/report.html").read_text() == "path,label\n"
    assert torch.equal(weights("run"), before)


def test_moved_data_is_the_same_data_and_changed_data_is_not(cli, images):
    cli("train", images, "--out", "run", *QUICK)
    images.rename("moved")
    with pytest.raises(ValueError, match="with --data"):
        cli("evaluate", "run")
    assert "accuracy, clean" in cli("evaluate", "run", "--data", "moved", "--no-shift")
    assert "already holds this run" in cli("train", "moved", "--out", "run", *QUICK)
    shutil.rmtree("moved/two")
    with pytest.raises(ValueError, match="may have been seen in training"):
        cli("evaluate", "run")
    with pytest.raises(ValueError, match="holds a different run"):
        cli("train", "moved", "--out", "run", *QUICK)


def test_an_unreadable_image_is_named_and_the_rest_are_written(cli, images, capsys):
    cli("train", images, "--out", "run", *QUICK)
    (images / "two/broken.jpg").write_bytes(b"not an image")
    with pytest.raises(ValueError, match="1 of 121 images could not be read"):
        cli("predict", "run", images, "--csv", "out.csv")
    assert "broken.jpg" in capsys.readouterr().err and len(Path("out.csv").read_bytes().splitlines()) == 121


def test_small_images_get_the_small_network_and_no_regularizer(images, tmp_path):
    spec = training.plan(str(tmp_path / images), tmp_path / "run", {})[0].spec
    assert (spec.backbone, spec.frozen, spec.recipe.regularizer) == ("resnet8", False, "none")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--regularizer", "sd"], "at most 3 members"),
        (["--architecture", "trees"], "did you mean 'tree'"),
        (["--set", "size=5000"], "from 1 to 1024"),
        (["--out", "images/run"], "inside the data"),
    ],
)
def test_refuses_before_writing_anything(arguments, message, cli, images):
    with pytest.raises(ValueError, match=message):
        cli("train", images, "--out", "run", *arguments)
    assert not list(Path().rglob("run"))


def test_predictions_are_replaced_only_if_nothing_was_edited(cli, images):
    cli("train", images, "--out", "run", *QUICK)
    cli("predict", "run", images, "--csv", "out.csv", "--probabilities", "--sets", 0.5)
    cli("predict", "run", images, "--csv", "out.csv")
    heading, first, *rest = Path("out.csv").read_text(encoding="utf-8").splitlines()
    path, _, *numbers = first.split(",")
    for edited in ([f"{heading},checked", f"{first},yes"], [heading, ",".join([path, "corrected", *numbers])]):
        Path("out.csv").write_text(text := "\n".join(edited + rest), encoding="utf-8")
        with pytest.raises(ValueError, match="something other than unedited predictions"):
            cli("predict", "run", images, "--csv", "out.csv")
        assert Path("out.csv").read_text(encoding="utf-8") == text


def test_escape_codes_in_names_are_spelt_out(cli, images, spawn):
    name, spelt = "\x1b]0;a\x07\x9b2J", r"\x1b]0;a\x07\x9b2J"
    cli("train", images, "--out", name, *QUICK)
    shutil.copy(images / "two/<i>0.PNG", images / f"{name}.png")
    with pytest.warns(UserWarning) as caught:
        printed = [cli("evaluate", name, "--no-shift"), str(caught[0].message), cli("predict", name, images)]
    printed.append(spawn("predict", name, f"{name}.jpg").communicate()[1])
    assert all(spelt in text and not {"\x1b", "\x07", "\x9b"} & set(text) for text in printed)
