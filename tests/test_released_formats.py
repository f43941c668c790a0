"""Files in each released format, written by the release itself. They must open, whole, for good: never rewrite them."""

import shutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import divlib
from divlib.evaluation.calibration import Evidence
from divlib.project import training
from divlib.project.folder import Project
from divlib.study.papers.selection import Selection
from divlib.study.records import Record, Store
from divlib.study.running.run import run

STORED = Path(__file__).parent / "stored/format-1"
SECOND = STORED.with_name("format-2")
OWN = ("--set", "backbone=stored_own:network")
COMMANDS = {"adp": ("--regularizer", "adp", "--set", "width=2"), "own": ("--regularizer", "stored_own:spread", *OWN)}


@pytest.mark.parametrize("name", ["deep", "tree", "batch", "fdl"])
def test_a_stored_model_predicts_as_it_did(name, digits):
    model = divlib.load(STORED / f"{name}.safetensors")
    assert model.classes == digits.classes and model.temperature == 1.5
    expected = np.loadtxt(STORED / f"{name}.txt")
    assert model.predict_proba(digits.test.images[:4]).numpy() == pytest.approx(expected, abs=1e-4)


def test_a_stored_project_resumes_from_its_checkpoint(tmp_path):
    project, steps = Project.open(shutil.copytree(STORED / "project", tmp_path / "project")), []
    with training.claimed(project):
        data, speed = project.data(), divlib.Speed(device="cpu")
        model = training.train(
            project, training.build(project, data, speed), data, speed, lambda done, total: steps.append(done)
        )
    assert steps[0] == 31
    expected = np.loadtxt(STORED / "project.txt")
    assert model.predict_proba(project.data().test.images[:4]).numpy() == pytest.approx(expected, abs=0.02)


def test_a_stored_record_keeps_its_id_and_numbers():
    record = Record.read(STORED / "record.json")
    assert record.spec.id == record.content["id"] == "d1931b9642fa"
    assert record.value("accuracy") == 0.7196


@pytest.fixture
def copied(tmp_path, monkeypatch):
    """The files of format 2 in the working folder, with the user's module that some of them name."""
    shutil.copytree(SECOND, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("stored_own", None)
    sys.modules.pop("stored_trained", None)


def assert_predicts(model, name, digits, tolerance=1e-3):
    expected = np.loadtxt(SECOND / f"{name}.txt")
    assert model.predict_proba(digits.test.images[:4]).numpy() == pytest.approx(expected, abs=tolerance)


def test_a_calibrated_model_of_format_2_keeps_its_decisions(digits):
    model = divlib.load(SECOND / "calibrated.safetensors")
    assert_predicts(model, "calibrated", digits, 1e-4)
    assert len(Evidence.of(model).labels) == 60


def test_a_stored_checkpoint_goes_on_with_its_weight_of_adp(copied, digits):
    def resume(**fields):
        model = divlib.TreeNet(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=2), 2)
        recipe = divlib.Recipe(epochs=2, batch_size=32, lr=0.03, regularizer="adp", **fields)
        divlib.fit(model, digits.train[:256], recipe, checkpoint="adp.checkpoint", speed=divlib.Speed(device="cpu"))
        return model

    with pytest.raises(ValueError, match="lambda_adp differs"):
        resume(lambda_adp=0.5)
    with pytest.warns(UserWarning, match=r"its own lambda_adp=1\.0:"):
        assert_predicts(resume(), "adp.checkpoint", digits, 0.02)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_stored_checkpoint_goes_on_with_the_users_function(copied, digits):
    own = import_module("stored_own")
    recipe = divlib.Recipe(epochs=2, batch_size=32, lr=0.03, regularizer=own.spread)
    for _ in range(2):  # the second finds it finished, and in the newest format
        model = divlib.DeepEnsemble(own.network(10), 2, seed=1)
        divlib.fit(model, digits.train[:256], recipe, checkpoint="own.checkpoint", speed=divlib.Speed(device="cpu"))
        assert_predicts(model, "own.checkpoint", digits)


@pytest.mark.filterwarnings("error::UserWarning", "ignore:.*keeps its own lambda_adp=1.0")
@pytest.mark.parametrize("state", ["stopped", "finished"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_folder_of_format_2_goes_on_and_is_scored(name, state, copied, cli, digits):
    folder = f"{name}/{state}"
    options = ("--members", 2, "--epochs", 1, "--set", "batch_size=64", "--device", "cpu")
    printed = cli("train", "digits", "--out", folder, *options, *COMMANDS[name])
    assert ("resuming" if state == "stopped" else "already holds") in printed
    network = import_module("stored_own").network(10) if name == "own" else None
    assert_predicts(divlib.load(folder, network), f"{name}/finished", digits, 0.02 if state == "stopped" else 1e-4)
    assert Project.open(Path(folder)).spec.recipe.lambda_adp == 1
    assert "accuracy, clean" in cli("evaluate", folder, "--no-shift", *OWN * (name == "own"))


@pytest.mark.filterwarnings("ignore:.*keeps its own")
def test_a_stopped_run_on_a_trained_torchvision_network_keeps_its_normalisation(copied, cli, digits):
    assert "resuming" in cli("train", "digits", "--out", "trained/stopped", "--set", "backbone=stored_trained:network")
    model = divlib.load("trained/stopped", import_module("stored_trained").network(10))
    assert model.normalize.statistics == ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert_predicts(model, "trained/finished", digits)


def test_a_stored_folder_imports_nothing_unasked_and_refuses_edited_code(copied, cli):
    with pytest.raises(ValueError, match="your own regularizer, stored_own:spread, which runs only if you name it"):
        cli("train", "digits", "--out", "own/stopped", *OWN)
    del sys.modules["stored_own"]
    with pytest.raises(ValueError, match="your own backbone"):
        cli("train", "digits", "--out", "own/stopped")
    assert "stored_own" not in sys.modules
    source = Path("stored_own.py")
    source.write_text(source.read_text().replace("POWER = 2", "POWER = 2.5"))
    with pytest.raises(ValueError, match=r"different run.*stored_own:spread@dee44b45"):
        cli("train", "digits", "--out", "own/stopped", *COMMANDS["own"])


def test_a_stored_record_of_the_users_code_is_found_by_its_label(copied):
    before = divlib.load_records("smoke", "records").set_index("id").loc["a13057234be7"]
    settings = {"regularizer": "stored_own:spread@dee44b45", "backbone": "stored_own:network@36f82555"}
    settings |= {"architecture": "deep", "seed": 0, "members": 2, "epochs": 1, "shift": "none"}
    (spec,) = Selection.of("smoke", settings).specs(["fig5"])
    record = run(spec, Store("smoke", Path("records")), divlib.Speed(device="cpu"), reevaluate=True)
    assert record.id == "a13057234be7" and record.value("nll") == pytest.approx(before.nll, abs=1e-4)
