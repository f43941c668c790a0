"""The notebooks' parameters, and the references that nbval replays."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
import torch
from shipped import gain

import divlib
from divlib.book import shipped
from divlib.book.build import HOW_TOS, execute, notebooks
from divlib.book.chapter import Chapter
from divlib.book.lab import write_copies
from divlib.book.output import check
from divlib.book.parameters import Parameters
from divlib.datasets import Split, load_unlabelled
from divlib.display import number
from divlib.study.papers.claims import CLAIMS
from divlib.study.papers.experiments import EXPERIMENTS
from divlib.study.papers.predictions import PREDICTIONS
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.running import estimate

REFERENCES = Path(__file__).parents[1] / "references"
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


@pytest.mark.parametrize("claim", [*CLAIMS, *PREDICTIONS], ids=lambda claim: claim.text)
def test_the_figure_that_a_claim_links_to_draws_its_rows_and_its_measure(claim):
    cells = nbformat.read(PAGES[f"chapters/{claim.chapter}"], as_version=4).cells
    (start,) = (n for n, cell in enumerate(cells) if re.search(rf"^#+ {re.escape(claim.section)}$", cell.source, re.M))
    figure = next(cell.source for cell in cells[start:] if re.search(r"show\(\s*figure", cell.source))
    experiment = re.search(
        r'chapter\.records\("(\w+)"', figure.replace("paired(everything", 'chapter.records("mechanism"')
    )
    assert set(claim.rows) <= set(Selection("cpu").rows(experiment[1]))
    names = {"accuracy": "points|accuracy"}.get(claim.metric, claim.metric.replace("/confidence/", "_"))
    assert re.search(rf"\b({names})\b", figure)


@pytest.mark.parametrize("path", PAGES.values(), ids=PAGES)
def test_each_check_of_a_notebooks_own_code_holds_in_its_reference(path):
    assert "DOES NOT HOLD" not in (REFERENCES / path.name).read_text(encoding="utf-8")


def test_a_check_says_when_it_fails(capsys):
    check("one is two", 1 == 2)
    assert capsys.readouterr().out == "DOES NOT HOLD: one is two\n"


@pytest.mark.parametrize("path", notebooks().values(), ids=notebooks())
def test_a_notebooks_prose_is_plain_markdown_whose_links_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "markdown")
    assert not re.search(r"{(cite|doc|ref)\b|^\([\w-]+\)=$", prose, re.MULTILINE)
    assert all((path.parent / target).exists() for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose))


def test_a_pages_commands_make_every_run_that_it_shows(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(estimate, "seconds", lambda *arguments: 0)
    chapter = Chapter({"records": str(tmp_path)})
    shown = {id for name in ("table1", "fdl_shift") for id in chapter.records(name).id.dropna()}
    commands = re.findall(r"^divlib (reproduce .*)", chapter.commands().text.replace("\\\n", ""), re.MULTILINE)
    listed = {line.split()[0] for command in commands for line in cli(*command.split(), "--dry-run").splitlines()}
    assert len(commands) >= 2 and shown <= listed and len(listed) < 1.5 * len(shown)


def test_a_claims_command_makes_its_runs_alone(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(estimate, "seconds", lambda *arguments: 0)
    page = Chapter({"records": str(tmp_path)}).scoreboard("ood").content
    *listed, _ = cli(*re.search(r"<code>divlib (.*?)  # \d+ core-", page)[1].split(), "--dry-run").splitlines()
    assert len(listed) == 10 and all(line.split()[0] in page for line in listed)


def test_the_lab_copies_are_never_overwritten(tmp_path):
    (tmp_path / "ood.ipynb").write_text("mine")
    write_copies(tmp_path)
    assert (tmp_path / "ood.ipynb").read_text() == "mine" and "../runs" in code(tmp_path / "shift.ipynb")[0]


def cells_with(chapter, *parts):
    """A chapter's parameters and imports, and its cells that hold any of these."""
    wanted = ("score_shipped = False", "Chapter(globals())", *parts)
    return [cell for cell in code(PAGES[f"chapters/{chapter}"]) if any(part in cell for part in wanted)]


def executed(cells, **parameters):
    """The names that the cells leave, after papermill has set these parameters."""
    namespace = {}
    with plt.rc_context():
        for cell in cells:
            exec(cell, namespace)
            namespace |= parameters if "score_shipped = False" in cell else {}
    return namespace


def live_output(cells, **parameters):
    return executed(cells, **parameters)["results"].drop(columns=["label", "colour"]).to_csv()


def test_each_parameter_and_an_edit_change_a_live_experiment(tmp_path, digits):
    cells = cells_with("architectures", "nn.Module", "chapter.live(")
    np.savez(tmp_path / "few.npz", images=digits.test.images, labels=digits.test.labels)
    base = {"architectures": "tree", "epochs": 1, "records": str(tmp_path)}
    changes = [
        *({}, {"architectures": "deep"}, {"regularizers": "sd"}, {"members": 2}, {"seeds": 1}, {"epochs": 2}),
        *({"overrides": {"lr": 1e-3}}, {"dataset": str(tmp_path / "few.npz")}),
    ]
    outputs = [live_output(cells, **base | change) for change in changes]
    outputs.append(live_output([cell.replace("nn.ReLU", "nn.Tanh") for cell in cells], **base))
    assert len(set(outputs)) == len(outputs) and live_output(cells, **base) == outputs[0]


@pytest.mark.parametrize(
    ("chapter", "definitions", "method", "lacking"),
    [
        ("regularizers", ("def task_loss", "log_volume(", "def loss_of"), "sd", {"noise_mode": "untracked"}),
        ("why", ("def forward",), "noise_only", {"noise_source": "grey"}),
        ("fdl", ("def feature_difference", "def fdl_step"), "fdl", {"nesterov": False}),
    ],
)
def test_a_setting_that_a_chapters_own_loop_lacks_is_obeyed_too(tmp_path, chapter, definitions, method, lacking):
    cells = cells_with(chapter, *definitions, "chapter.live(")
    base = {"regularizers": method, "members": 2, "epochs": 1, "records": str(tmp_path)}
    by_divlib = [cell.replace("run.needs_only(", "False and run.needs_only(") for cell in cells]
    obeyed = live_output(cells, **base, overrides=lacking)
    assert obeyed == live_output(by_divlib, **base, overrides=lacking)
    assert len({obeyed, live_output(cells, **base), live_output(by_divlib, **base)}) == 3


@pytest.mark.parametrize(
    ("chapter", "definitions"), [("shift", ()), ("ood", ("def familiarity", "examples = ", "def auroc", "blends = "))]
)
def test_score_shipped_scores_the_shipped_networks(tmp_path, monkeypatch, capsys, chapter, definitions):
    photos = load_unlabelled("photos", (3, 32, 32))[:20]
    few = SimpleNamespace(test=Split(photos, torch.arange(20) % 10))
    monkeypatch.setattr(divlib, "load_dataset", {"cifar10": few}.get)
    cells = cells_with(chapter, *definitions, "parameters.score_shipped")
    cells = [cell.replace("[::5]", "[::50]") for cell in cells]
    executed(cells, records=str(tmp_path), score_shipped=True)
    assert re.findall(r"^([\w ]+): .*\d\.\d{3}", capsys.readouterr().out, re.M)[-3:] == list(shipped.models())


@pytest.mark.parametrize("page", sorted(PAGES.keys() - {"index", "chapters/tables", "chapters/discussion"}))
def test_a_chapters_figures_bear_with_parameters_that_no_record_fits(tmp_path, page):
    cells = cells_with(page.removeprefix("chapters/"), "chapter.records(", "everything")
    assert executed(cells, records=str(tmp_path), members=7, epochs=9)["chapter"].records("table1").id.isna().all()


def test_the_summary_follows_the_parameters(tmp_path):
    def summary(**parameters):
        return Chapter({"records": str(tmp_path)} | parameters).summary("readings").text

    assert "ResNet-20" in summary() and f"SD {number(gain('sd').mean, sign=True)}" in summary()
    three = gain(Row("sd", members=3), at="cpu").mean
    assert "TreeNet of 3" in summary(members=3) and f"SD {number(three, sign=True)}" in summary(members=3)
    assert "No such comparison has records" in summary(fresh=True)


def test_nbval_fails_when_a_number_changes(tmp_path):
    shutil.copytree(REFERENCES / "frozen", tmp_path / "frozen")
    shutil.copy(REFERENCES / "index.ipynb", tmp_path)
    record = json.loads((path := tmp_path / "frozen/cpu/7970c483e522.json").read_text())
    record["severity"]["accuracy"][5] += 0.01
    path.write_text(json.dumps(record))
    command = [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "index.ipynb"]
    command += ["--nbval-sanitize-with", REFERENCES / "sanitize.cfg"]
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
    given = {
        "members": "[2, 3]",
        "fresh": "false",
        "overrides": "{lr: 1e-4}",
        "regularizers": "none",
        "records": "./2024",
        "train": "true",
    }
    parameters = Parameters.of(given)
    assert (parameters.members, parameters.fresh, parameters.regularizers) == ([2, 3], False, ["none"])
    assert parameters.selection().overrides == {"lr": 1e-4}
    with pytest.raises(ValueError, match="epochs must be a whole number"):
        Parameters.of({"epochs": "2.5"})


@pytest.mark.parametrize("number", [202501, 1.1])
def test_a_folder_whose_name_papermill_took_for_a_number_is_refused(number):
    with pytest.raises(ValueError, match=r"write \./ before"):
        Parameters.of({"records": number, "train": True})


def test_a_changed_parameter_changes_the_result_and_trains_only_if_told_to(tmp_path):
    base = {"profile": "smoke", "records": str(tmp_path), "regularizers": "sd", "members": 2, "epochs": 1}

    def line(**changes):
        chapter = Chapter(base | {"overrides": {"shift": "none"}} | changes)
        return chapter.table("fig5", [("nll", 0)]).text.splitlines()[-2]

    assert line().endswith("not run") and not list(tmp_path.iterdir())
    changes = [{}, {"epochs": 2}, {"seeds": 1}, {"members": 3}, {"overrides": {"shift": "none", "lambda_sd": 2}}]
    assert len({line(train=True, **change) for change in changes}) == len(changes)
    assert "not run" not in line()
