"""The notebooks' parameters, and the references that nbval replays."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from divlib.book.build import HOW_TOS, execute, notebooks
from divlib.book.chapter import Chapter
from divlib.book.lab import write_copies
from divlib.book.parameters import Parameters
from divlib.study.papers.claims import CLAIMS
from divlib.study.papers.experiments import EXPERIMENTS
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.running import estimate

REFERENCES = Path(__file__).parent / "references"
PAGES = {page: path for page, path in notebooks().items() if page not in HOW_TOS}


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
    assert [name for name in EXPERIMENTS if not re.search(rf'\(\s*"{name}"', text)] == ["claims"]
    assert all(f'scoreboard("{claim.chapter}")' in text for claim in CLAIMS)


@pytest.mark.parametrize("path", [path for page, path in PAGES.items() if page != "index"], ids=lambda path: path.stem)
def test_a_chapters_commands_run_every_row_that_it_shows(path, cli, monkeypatch):
    monkeypatch.setattr(estimate, "seconds", lambda *arguments: 0)
    last = nbformat.read(path, as_version=4).cells[-1].source
    commands = [line.split() for line in re.findall(r"^divlib (reproduce .*)", last, re.MULTILINE)]
    listed = {line.split()[0] for arguments in commands for line in cli(*arguments, "--dry-run").splitlines()}
    shown = re.findall(r'chapter\.(?:table|figure|explorer)\(\s*"(\w+)"', "".join(code(path)))
    first, overnight = Selection(commands[0][commands[0].index("--profile") + 1]), Selection("overnight")
    assert shown and {spec.id for spec in first.specs(shown)} <= listed
    assert {spec.id for spec in overnight.specs(shown)} & {spec.id for spec in overnight.specs(["headline"])} <= listed


def test_a_statement_that_fails_stops_the_shipped_book_and_is_marked_in_any_other(tmp_path):
    statements = "Plain.", ("True.", True), ("False.", False)
    with pytest.raises(ValueError, match=r"no longer bear out: False\."):
        Chapter({"records": str(tmp_path)}).say(*statements)
    changed = Chapter({"records": str(tmp_path), "epochs": 1})
    assert changed.say(*statements).text.startswith("Plain. True. <s>False.</s> *[These records do not")
    assert f"{changed.gain('sd')}" == "–" and not (changed.gain("sd").positive or changed.gain("sd") > 0)
    assert changed.gain("sd").seeds == "no seeds"


def test_prose_takes_the_published_figures_from_the_papers_tables(tmp_path):
    chapter = Chapter({"records": str(tmp_path), "epochs": 1})  # which has no runs
    two = chapter.gain(Row("fdl", "fdl", members=2), Row("single", "fdl", members=1), severity=0)
    gains = chapter.gain("sd"), chapter.gain("sd", metric="nll_scaled"), two, chapter.gain("noise_only")
    assert [f"{gain.published}" for gain in gains] == ["+.022", "−.168", "+.0136", "–"]
    assert [f"{chapter.published(method, 'ece_scaled')}" for method in ("none", "noise_only")] == [".234", "–"]


def test_the_lab_copies_have_no_role_left_and_are_never_overwritten(tmp_path):
    (tmp_path / "ood.ipynb").write_text("mine")
    write_copies(tmp_path)
    copies = [path for path in tmp_path.iterdir() if path.name != "ood.ipynb"]
    text = "\n".join(c.source for path in copies for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")
    assert "[Mehrtens et al. (2022)](https://arxiv.org/abs/2201.10908)" in text and "(Ioffe and Szegedy, 2015)" in text
    assert not re.search(r"{(cite|doc|ref)\b", text) and (tmp_path / "ood.ipynb").read_text() == "mine"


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


@pytest.mark.parametrize(("category", "status"), [("FutureWarning", 0), ("UserWarning", 1)])
def test_nbval_passes_over_a_dependencys_future_warning_but_no_other(tmp_path, category, status):
    cell = nbformat.v4.new_code_cell(f"import warnings; warnings.warn('soon', {category}); print(1)", execution_count=1)
    cell.outputs = [nbformat.v4.new_output("stream", name="stdout", text="1\n")]
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "warns.ipynb")
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "warns.ipynb"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == status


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
