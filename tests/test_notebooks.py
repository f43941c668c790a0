"""The notebooks' parameters, and the references that nbval replays."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from divlib.book.build import HOW_TO, execute, notebooks
from divlib.book.chapter import Chapter
from divlib.book.parameters import Parameters
from divlib.study.papers.claims import CLAIMS
from divlib.study.papers.experiments import EXPERIMENTS

REFERENCES = Path(__file__).parent / "references"
PAGES = {page: path for page, path in notebooks().items() if page != HOW_TO}


def code(path):
    cells = nbformat.read(path, as_version=4).cells
    return [
        c.source for c in cells if c.cell_type == "code" and "injected-parameters" not in c.metadata.get("tags", [])
    ]


@pytest.mark.parametrize("path", PAGES.values(), ids=PAGES)
def test_a_notebook_has_the_parameters_and_an_up_to_date_reference(path):
    assert code(REFERENCES / path.name) == code(path), "run `make references`"
    exec(code(path)[0], {}, defaults := {})
    assert defaults == vars(Parameters())


def test_every_experiment_and_claim_is_in_a_chapter():
    text = "".join("".join(code(path)) for path in PAGES.values())
    assert [name for name in EXPERIMENTS if f'("{name}"' not in text] == ["claims"]
    assert all(f'scoreboard("{claim.chapter}")' in text for claim in CLAIMS)


def test_nbval_fails_when_a_number_changes(tmp_path):
    shutil.copytree(REFERENCES / "frozen", tmp_path / "frozen")
    shutil.copy(REFERENCES / "index.ipynb", tmp_path)
    record = json.loads((path := tmp_path / "frozen/cpu/7970c483e522.json").read_text())
    record["severity"]["accuracy"][5] += 0.01
    path.write_text(json.dumps(record))
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "index.ipynb"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (
        result.returncode == 1 and "Cell outputs differ" in result.stdout and "caused an exception" not in result.stdout
    )


def test_papermill_stops_at_a_misspelt_parameter(tmp_path):
    with pytest.raises(ValueError, match="unknown parameter 'epoch'; did you mean 'epochs'"):
        execute(PAGES["index"], tmp_path / "out.ipynb", {"epoch": 3})


def test_parameters_arrive_as_text():
    given = {"members": "[2, 3]", "train": "false", "overrides": "{lr: 1e-4}", "regularizers": "none", "records": 2024}
    parameters = Parameters.of(given)
    assert (parameters.members, parameters.train, parameters.regularizers) == ([2, 3], False, ["none"])
    assert parameters.selection().overrides == {"lr": 1e-4}
    with pytest.raises(ValueError, match="epochs must be a whole number"):
        Parameters.of({"epochs": "2.5"})


def test_a_folder_whose_name_papermill_took_for_a_number_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("2025_01", "1.10", "007", "7"):
        Path(name).mkdir()
    assert [Parameters.of({"records": value}).records for value in (202501, 1.1)] == ["2025_01", "1.10"]
    with pytest.raises(ValueError, match=r"write \./ before it"):
        Parameters.of({"records": 7})


def test_a_changed_parameter_changes_the_result_and_trains_only_if_told_to(tmp_path):
    base = {"profile": "smoke", "records": str(tmp_path), "regularizers": "sd", "members": 2, "epochs": 1}

    def line(**changes):
        chapter = Chapter(base | {"overrides": {"shift": "none"}} | changes)
        return chapter.table("fig5", [("nll", 0)]).text.splitlines()[1]

    assert line().endswith("not run") and not list(tmp_path.iterdir())
    changes = [{}, {"epochs": 2}, {"seeds": 1}, {"members": 3}, {"overrides": {"shift": "none", "lambda_sd": 2}}]
    assert len({line(train=True, **change) for change in changes}) == len(changes)
    assert "not run" not in line()
