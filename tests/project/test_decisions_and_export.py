"""From a run or a saved model to decisions, figures and exported files, on the command line."""

import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, confusion_matrix

import divlib
from divlib.cli import app
from divlib.datasets import read_image
from divlib.project.defaults import loading_options
from divlib.project.folder import Project

STORED = Path(__file__).parents[1] / "stored/format-1"
CLASSES = ("=1+1", "a|b", "label")
QUICK = ("--members", "2", "--epochs", "2", "--set", "width=4", "--device", "cpu")
OWN = """
from torch import nn

def network(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, classes))
"""


def write(folder, split, names=CLASSES, each=1):
    """Every `each` images of a class share a subfolder."""
    for label, name in enumerate(names):
        for number, image in enumerate(split.images[split.labels == label]):
            (file := Path(folder, name, str(number // each), f"{number}.png")).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[0].numpy()).save(file)


def rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def pixels(table):
    return torch.stack([read_image(row["path"].replace("\\r", "\r"), (1, 8, 8)) for row in table])


@pytest.fixture(scope="module")
def made(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    write(folder / "images", digits.train)
    write(folder / "new", digits.test[:200])
    app(["train", str(folder / "images"), "--out", str(folder / "run"), *QUICK], standalone_mode=False)
    return folder


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made / "run", tmp_path / "run")


def test_each_option_adds_its_columns(cli, run, made):
    Image.new("L", (8, 8), 255).save("blank\r=cmd.png")
    options = ("--probabilities", "--sets", 0.9, "--max-error", 0.3, "--unfamiliar")
    for _ in range(2):  # the second replaces the first
        cli("predict", run, made / "new", "blank\r=cmd.png", *options, "--csv", "out.csv")
    table, each = rows(Path("out.csv").read_bytes().decode()), [f"p({name})" for name in CLASSES]
    assert list(table[0]) == ["path", "label", "confidence", "disagreement", *each, "set", "abstain", "unfamiliar"]
    assert (table[-1]["path"], table[-1]["unfamiliar"]) == ("blank\\r=cmd.png", "true")

    model, probs = divlib.load(run), np.array([[float(row[name]) for name in each] for row in table])
    assert probs == pytest.approx(model.predict_proba(pixels(table)).numpy(), abs=1e-5)
    validation = Project.open(run).data().validation
    known = model.predict_proba(validation.images)
    own = [known[validation.labels == label, label].sort().values for label in range(3)]
    least = [values[(len(values) + 1) // 10 - 1].item() for values in own]
    sets = [next(csv.reader([row["set"].removeprefix("'")], delimiter="|")) for row in table]
    assert sets == [[name for name, kept in zip(CLASSES, row >= least, strict=True) if kept] for row in probs]
    assert not any(row["set"].startswith("=") for row in table)
    answered = np.array([row["abstain"] == "false" for row in table])
    assert answered.any() and probs.max(1)[answered].min() >= probs.max(1)[~answered].max(initial=0)


def test_too_few_validation_images_are_said_to_be(cli, run, made):
    with pytest.warns(UserWarning, match="1% cannot be promised.*too small.*528"):
        assert {row["abstain"] for row in rows(cli("predict", run, made / "new", "--max-error", 0.01))} == {"true"}
    with pytest.raises(ValueError, match="--sets takes a share between 0 and 1, not 90"):
        cli("predict", run, made / "new", "--sets", 90)


def test_new_labelled_images_are_scored_as_scikit_learn_does(cli, run, made):
    shutil.rmtree(shutil.copytree(made / "new", "new") + "/=1+1")
    printed = cli("evaluate", run, "--test", "new", "--json", "figures.json", "--no-shift", "--ood", "photos")
    figures, table = json.loads(Path("figures.json").read_text()), rows(cli("predict", run, "new", "--sets", 0.9))
    truth, labels = [Path(row["path"]).parts[1] for row in table], [row["label"].lstrip("'") for row in table]
    assert figures["images"] == len(table) and figures["accuracy"] == np.mean(np.array(truth) == labels)
    assert figures["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, labels))
    assert figures["decisions"]["set_coverage"] == np.mean([t in r["set"] for t, r in zip(truth, table, strict=True)])
    assert f"{figures['worst_class']}, {figures['worst_recall']:.3f} of" in printed and "balanced accuracy" in printed
    matrix = (run / "report-new.html").read_text(encoding="utf-8").split('class="matrix"')[1].split("</table>")[0]
    cells = [int(cell.split("<")[0].split(">")[1]) for cell in matrix.split("<td")[1:]]
    assert cells == confusion_matrix(truth, labels, labels=CLASSES)[1:].ravel().tolist()
    assert json.loads(cli("evaluate", run, "--test", "new", "--json", "-", "--no-shift"))["nll"] == figures["nll"]

    with pytest.warns(UserWarning, match="test images are identical to (training|validation) images"):
        cli("evaluate", run, "--test", made / "images", "--json", "figures.json", "--no-shift")
    with pytest.raises(ValueError, match="something other than a run's figures"):
        cli("evaluate", run, "--json", run / "run.json")


def test_groups_stay_in_one_split_and_belong_to_the_run(cli, digits):
    write("images", digits.train, each=6)
    printed = cli("train", "images", "--out", "run", "--group", "folder", "--balance", *QUICK)
    assert "epoch 2: loss" in printed and "validation accuracy" in printed and "equally common" in printed
    project = Project.open(Path("run"))
    data = project.data()
    groups = [set(split.groups.tolist()) for split in (data.train, data.validation, data.test)]
    assert len(set.union(*groups)) == sum(map(len, groups)) and project.spec.recipe.balance
    assert len(divlib.load("run").calibration["labels"]) == len(groups[1]) < len(data.validation)
    assert "their groups" in cli("evaluate", "run", "--no-shift")
    assert "Accuracy after each epoch" in Path("run/report.html").read_text(encoding="utf-8")
    with pytest.warns(UserWarning, match="keeps its own balance=True:"):
        assert "already holds" in cli("train", "images", "--out", "run", *QUICK)
    assert Project.open(Path("run")) == project


def deep_files(digits):
    """12-bit files, a third of them twice over."""
    for label in range(3):
        Path(f"deep/{label}").mkdir(parents=True)
        images = digits.test.images[digits.test.labels == label][:30, 0].numpy().astype(np.uint16) * 16
        for number in range(40):
            Image.fromarray(images[number % 30]).save(f"deep/{label}/{number}.png")


def test_the_pixel_range_goes_with_the_run_and_with_its_model(cli, digits):
    deep_files(digits)
    cli("train", "deep", "--out", "run", *QUICK)
    Image.fromarray(np.asarray(Image.open("deep/0/0.png")) // 32).save("dark.png")
    Image.fromarray((np.asarray(Image.open("dark.png")) // 16).astype(np.uint8)).save("twin.png")
    for source in ("run", shutil.copy("run/model.safetensors", "alone.safetensors")):
        dark, twin = rows(cli("predict", source, "dark.png", "twin.png", "--probabilities"))
        assert dark | {"path": ""} == twin | {"path": ""}


def test_a_model_saved_from_python_reads_files_in_their_range(cli, digits):
    deep_files(digits)
    data = divlib.load_dataset("deep")
    model = divlib.DeepEnsemble(divlib.backbone("convnet", 3, shape=data.shape), 1)
    divlib.fit(model, data.train, divlib.Recipe(epochs=2, lr=0.05))
    Image.fromarray(np.asarray(Image.open("deep/0/0.png")) // 32).save("dark.png")
    expected = model.predict_proba(read_image("dark.png", data.shape, {"integers": 4095})[None]).max().item()
    divlib.save(model, "knows.safetensors")
    model.reading = {}
    divlib.save(model, "forgot.safetensors")
    for arguments in (("knows.safetensors", "dark.png"), ("forgot.safetensors", "dark.png", "deep/0")):
        assert float(rows(cli("predict", *arguments))[0]["confidence"]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.filterwarnings("ignore:1 of 24 test images are identical")
@pytest.mark.parametrize("state", ["stopped", "finished"])
def test_a_released_run_keeps_its_split_and_its_pixels(state, cli, digits):
    deep_files(digits)
    shutil.copytree(STORED / "files" / state, "run")
    printed = cli("train", "deep", "--out", "run", *QUICK, "--epochs", 12)
    assert ("resuming" if state == "stopped" else "already holds") in printed
    before, now = rows((STORED / "files/predictions.csv").read_text()), rows(cli("predict", "run", "deep/1"))
    assert [float(row["confidence"]) for row in now] == pytest.approx(
        [float(row["confidence"]) for row in before], abs=0.05 if state == "stopped" else 2e-4
    )
    assert json.loads(cli("evaluate", "run", "--no-shift", "--json", "-"))["images"] == 24
    assert "set" in rows(cli("predict", "run", "deep/1", "--sets", 0.5))[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run["seen"].update(classes=["a", "b", "c"]), "differ in classes"),
        (lambda run: run["seen"].update(shape=[1, 9, 9]), "differ in image size"),
        (lambda run: run["seen"].update(train="0"), "differ in training"),
        (lambda run: run["spec"].update(lr=0.5), "differ in training"),
        (lambda run: run["spec"].update(balance=True), "differ in training"),
        (lambda run: run["spec"].update(members=3), "differ in ensemble"),
        (lambda run: run["spec"].update(backbone="resnet14"), "differ in backbone"),
        (lambda run: run["spec"].update(members=-1), "run.json is damaged"),
        (lambda run: run["seen"].pop("classes"), "run.json is damaged"),
        (lambda run: run["seen"].update(shape=[2, 8, 8]), "run.json is damaged"),
        (lambda run: run.update(reading={"integers": 7}), "run.json is damaged"),
        (lambda run: run.update(format=99), "upgrade divlib"),
    ],
)
def test_run_json_is_checked_and_must_describe_the_model(change, message, cli, run, made):
    change(content := json.loads((run / "run.json").read_text()))
    (run / "run.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        cli("predict", run, made / "new")


def test_your_own_network_is_imported_only_when_named(cli, made, digits, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("shipped_network.py").write_text(OWN)
    own = ("--set", "backbone=shipped_network:network")
    cli("train", made / "images", "--out", "own", *QUICK, *own)
    network = sys.modules.pop("shipped_network").network(3)
    for command in (("predict", "own", made / "new"), ("evaluate", "own"), ("export", "own", "own.pt2")):
        with pytest.raises(ValueError, match="--set backbone=MODULE:FUNCTION"):
            cli(*command)
    assert "shipped_network" not in sys.modules
    assert "balanced accuracy" in cli("evaluate", "own", "--no-shift", *own)
    Path("shipped_network.py").write_text(OWN.replace("ReLU", "Sigmoid"))
    del sys.modules["shipped_network"]
    with pytest.raises(ValueError, match="holds another network"):
        cli("predict", "own", made / "new", *own)
    Path("shipped_network.py").write_text(OWN + "# only a comment")
    del sys.modules["shipped_network"]

    model = divlib.DeepEnsemble.from_members(divlib.load("own", network).branches)
    divlib.save(divlib.calibrate(model, digits.test[digits.test.labels < 3]), "saved.safetensors")
    table = rows(cli("predict", "saved.safetensors", made / "new", "--probabilities", "--unfamiliar", *own))
    assert [float(row["2"]) for row in table] == pytest.approx(model.predict_proba(pixels(table))[:, 2], abs=1e-5)


def test_a_model_file_is_scored_on_given_images(cli, run, made):
    shutil.copy(run / "model.safetensors", "alone.safetensors")
    with pytest.raises(ValueError, match="with --test"):
        cli("evaluate", "alone.safetensors")
    both = json.loads(cli("evaluate", "alone.safetensors", run, "--test", made / "new", "--no-shift", "--json", "-"))
    pair = both[1].pop("against_first")
    assert (pair["images"], pair["accuracy"], pair["accuracy_p"], pair["nll_p"]) == (both[0]["images"], 0, 1, 1)
    own = {"run": "", "warnings": []}
    assert both[0] | own == both[1] | own and Path("alone.report.html").exists()


def test_a_timm_backbone_with_a_fixed_size_gets_it():
    assert loading_options({"backbone": "timm/vit_tiny_patch16_384.augreg_in21k_ft_in1k"})["size"] == 384
    assert loading_options({"backbone": "timm/resnet18.a1_in1k"})["size"] is None


@pytest.mark.parametrize("name", ["deep", "tree", "batch", "fdl"])
def test_an_exported_program_predicts_as_the_release_did(name, cli, digits):
    cli("export", STORED / f"{name}.safetensors", "model.pt2")
    program = torch.export.load("model.pt2", extra_files=(facts := {"classes": "", "shape": ""})).module()
    assert (json.loads(facts["classes"]), json.loads(facts["shape"])) == (list(digits.classes), [1, 8, 8])
    for count in (1, 4):
        expected = np.loadtxt(STORED / f"{name}.txt")[:count]
        assert program(digits.test.images[:count] / 255).numpy() == pytest.approx(expected, abs=1e-4)


def assert_no_paths(file):
    content = Path(file).read_bytes()
    folders = [Path(divlib.__file__).parent, Path(torch.__file__).parent, Path.cwd()]
    assert [folder for folder in folders if bytes(folder) in content] == []


def test_an_exported_program_needs_no_divlib_and_replaces_only_its_kind(cli, run):
    cli("export", run, "model.pt2")
    cli("export", run, "model.pt2")
    assert_no_paths("model.pt2")
    code = "import sys, torch; sys.modules['divlib'] = None\n"
    code += "torch.export.load('model.pt2').module()(torch.rand(7, 1, 8, 8))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    Path("other.pt2").write_text("precious")
    for file, message in {"other.pt2": "something other than an exported model", "model.bin": "must end in"}.items():
        with pytest.raises(ValueError, match=message):
            cli("export", run, file)


def test_onnxruntime_gives_the_calibrated_probabilities_for_any_batch(cli, run, digits):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    cli("export", run, "model.onnx")
    assert_no_paths("model.onnx")
    session, model = runtime.InferenceSession(Path("model.onnx").read_bytes()), divlib.load(run)
    facts = session.get_modelmeta().custom_metadata_map
    assert json.loads(facts["classes"]) == list(CLASSES) and session.get_inputs()[0].shape == ["batch", 1, 8, 8]
    for images in (digits.test.images[:1], digits.test.images[:37]):
        (probs,) = session.run(["probabilities"], {"images": (images / 255).numpy()})
        assert probs == pytest.approx(model.predict_proba(images).numpy(), abs=1e-4)
