"""Files in each released format, written by the release itself. They must open, whole, for good: never rewrite them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import divlib
from divlib.project.folder import Project
from divlib.study.records import Record

STORED = Path(__file__).parent / "stored/format-1"


@pytest.mark.parametrize("name", ["deep", "tree", "batch", "fdl"])
def test_a_stored_model_predicts_as_it_did(name, digits):
    model = divlib.load(STORED / f"{name}.safetensors")
    assert model.classes == digits.classes and model.temperature == 1.5
    expected = np.loadtxt(STORED / f"{name}.txt")
    assert model.predict_proba(digits.test.images[:4]).numpy() == pytest.approx(expected, abs=1e-4)


def test_a_stored_project_resumes_from_its_checkpoint(tmp_path):
    project, steps = Project.open(shutil.copytree(STORED / "project", tmp_path / "project")), []
    with project.claimed():
        model = project.train(project.data(), divlib.Speed(device="cpu"), lambda done, total: steps.append(done))
    assert steps[0] == 31
    expected = np.loadtxt(STORED / "project.txt")
    assert model.predict_proba(project.data().test.images[:4]).numpy() == pytest.approx(expected, abs=0.02)


def test_a_stored_record_keeps_its_id_and_numbers():
    record = Record.read(STORED / "record.json")
    assert record.spec.id == record.content["id"] == "d1931b9642fa"
    assert record.value("accuracy") == 0.7196
