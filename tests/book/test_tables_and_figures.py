"""What the book shows is what the records hold."""

import base64
import io
import json
import re
import shutil
import statistics
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from references.headline import README, table_lines
from shipped import gain, mean

from divlib.book import plots
from divlib.book.captions import provenance
from divlib.book.cells import Line
from divlib.book.chapter import Chapter
from divlib.book.downloads import latex
from divlib.book.frames import paired
from divlib.book.style import method_label
from divlib.display import canvas, legend, number, png, theme
from divlib.models import kernels
from divlib.study.papers.predictions import single
from divlib.study.papers.rows import Row
from divlib.study.records.record import Record
from divlib.text import escape_formula

FROZEN = Path(__file__).parents[1] / "references/frozen"


def csv_of(table):
    return pd.read_csv(io.BytesIO(base64.b64decode(re.search(r'\.csv" href="[^,]*,([^"]*)', table.content)[1])))


@pytest.mark.parametrize(
    ("profile", "experiment", "ours", "theirs"),
    [
        ("smoke", "table1", ["digits", "resnet8"], ["cifar10", "resnet20"]),
        ("cpu", "fdl_shift", ["cifar10", "resnet8"], ["cifar10", "resnet20"]),
        ("cpu", "table4", ["cifar10", "resnet20"], ["cifar10", "resnet44"]),
    ],
)
def test_a_download_names_the_data_and_the_network_that_ran(profile, experiment, ours, theirs):
    table = csv_of(Chapter({"profile": profile, "records": str(FROZEN), "fresh": True}).table(experiment))
    names = table.groupby("source")[["dataset", "network"]].agg(set).map(lambda values: values.pop())
    assert (names.loc[profile].tolist(), names.loc["published"].tolist()) == (ours, theirs)


def test_a_brief_table_hides_the_small_network_only_from_a_reader_who_has_not_asked_for_it(tmp_path):
    def scales(**parameters):
        return set(csv_of(Chapter({"records": str(tmp_path)} | parameters).table("table1", brief=True)).source)

    assert scales() == {"published", "overnight"}
    assert "cpu" in scales(regularizers="none,nc") and "cpu" in scales(records=str(FROZEN))


def test_a_figures_differences_are_the_verdicts_and_the_largest_scale_comes_first(tmp_path):
    gains = paired(Chapter({"records": str(tmp_path)}).records("readings")).query("severity == 5 and method == 'sd'")
    found = gains.groupby("scale", sort=False).accuracy
    assert list(found.mean().index) == ["published", "ResNet-20, 16 epochs", "ResNet-8, 4 epochs"]
    assert found.mean().tolist() == pytest.approx([0.022, gain("sd").mean, gain("sd", at="cpu").mean])
    assert plots.interval(found.get_group("ResNet-20, 16 epochs")) == pytest.approx((gain("sd").low, gain("sd").high))


def test_settings_that_a_parameter_lists_get_panels_of_their_own_and_at_most_four(tmp_path):
    runs = Chapter({"records": str(tmp_path), "members": [2, 3, 5]}).records("fig5")
    figure, parts = plots.panels(runs)
    assert len(parts) == 4 and all(part.members.nunique() == 1 for _, part in parts)
    assert "Left out: " in figure.get_supxlabel()
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert pdf.getvalue().startswith(b"%PDF")


def test_a_seed_that_the_user_adds_shows(tmp_path):
    base = {"profile": "smoke", "records": str(tmp_path), "regularizers": "none", "members": 2, "epochs": 1}
    base["overrides"] = {"shift": "none"}
    Chapter(base | {"seeds": 17, "train": True}).rows("fig5")
    assert Chapter(base).records("fig5").dropna(subset="record").seed.tolist() == [17]


def test_a_table_holds_the_records_means_beside_the_published_value():
    records = [json.loads(path.read_text()) for path in FROZEN.glob("cpu/*.json")]
    ours = [r["severity"]["accuracy"][5] for r in records if r["spec"]["regularizer"] == "sd"]
    table = csv_of(Chapter({"records": str(FROZEN), "fresh": True}).table("table1", [("accuracy", 5)]))
    means = table.query("method == 'sd' and architecture == 'tree'").set_index("source")["mean"]
    assert means.to_dict() == pytest.approx({"cpu": statistics.mean(ours), "published": 0.545}, abs=1e-6)
    assert table.query("source == 'cpu' and architecture == 'batch'").status.eq("not run").all()


def test_a_users_rerun_stands_beside_the_shipped_one_but_a_copy_does_not(tmp_path):
    def shown():
        lines = Chapter({"records": str(tmp_path / "runs")}).table("fig5", [("accuracy", 0)]).text.splitlines()
        return [line.split("|")[2] for line in lines[1:-1] if "ResNet-20" not in line][:3]

    shutil.copytree(FROZEN, tmp_path / "runs")
    assert shown() == ["published", "ResNet-8, 4 epochs", "published"]
    for path in (tmp_path / "runs/cpu").glob("*.json"):
        record = json.loads(path.read_text())
        record["cost"]["wall_seconds"] += 1
        path.write_text(json.dumps(record))
    assert shown() == ["published", "ResNet-8, 4 epochs", "ResNet-8, 4 epochs, yours"]


def test_a_legend_of_long_names_stays_inside_the_figure():
    figure, ((ax,),) = canvas(1, 1)
    for index in range(6):
        ax.plot([], [], label=f"independent, twice the epochs {index}")
    legend(figure)
    (box,) = figure.legends
    assert len(box.texts) == 6 and box.get_window_extent().width <= figure.bbox.width


def test_a_long_title_is_not_cut_at_the_figures_edge():
    with theme():
        figure, (axes,) = canvas(1, 3)
        axes[-1].set_title(r"ResNet-20, my $\images{$, 2 members, 8 times the epochs")
        picture = Image.open(io.BytesIO(png(figure))).convert("L")
    assert picture.crop((picture.width - 1, 0, picture.width, picture.height)).getextrema() == (255, 255)
    assert axes[-1].title.get_window_extent().x1 <= figure.bbox.width


@pytest.mark.parametrize(
    ("seeds", "diverged", "text"), [(3, 0, "3"), (2, 1, "2 + 1 diverged"), (0, 3, "3 diverged"), (0, 0, "")]
)
def test_a_line_counts_its_diverged_runs_apart(seeds, diverged, text):
    assert Line("cpu", "", [], seeds, diverged).runs == text


def test_one_of_a_thing_is_singular():
    chapter = Chapter({"records": str(FROZEN), "members": 1, "epochs": 1, "regularizers": "none"})
    assert "; 1 member; 1 epoch;" in chapter.table("fig5").text


def test_a_caption_lists_the_epochs_and_sets_pretraining_apart():
    results = Chapter({"records": str(FROZEN)}).main
    lengths = [single("none", length=length) for length in (8, None, 2)]
    pair = Row("fdl", "fdl", members=2)
    assert "; 4, 8 or 32 epochs;" in provenance(results, lengths)
    assert "; 4 epochs, after 0.01 epochs of pretraining;" in provenance(results, [pair])
    assert "; 4 epochs, for FDL after 0.01 epochs of pretraining;" in provenance(results, [Row(), pair])


@pytest.mark.parametrize("setting", ["kernels", "compile", "batched", "bf16"])
def test_times_from_different_machines_or_speed_settings_are_never_mixed(tmp_path, setting):
    shutil.copytree(FROZEN, tmp_path / "runs")
    kept = []
    for path in (tmp_path / "runs/cpu").glob("*.json"):
        record = json.loads(path.read_text())
        spec = record["spec"]
        if spec["regularizer"] == "noise_only":
            record["environment"]["hardware"] = "another"
        elif spec["regularizer"] == "sd" and spec["seed"] == 0:
            record["environment"]["speed"][setting] = True
        elif spec["regularizer"] == "sd":
            kept.append(record["cost"]["training_cpu_seconds"])
        path.write_text(json.dumps(record))
    table = Chapter({"records": str(tmp_path / "runs"), "fresh": True}).table("fig5", [("training_cpu_seconds", None)])
    cells = {line.split("|")[1]: line.split("|")[-1] for line in table.text.splitlines() if "|ResNet-8" in line}
    assert cells[method_label("sd")].split()[0] == f"{statistics.mean(kept):.0f}"
    assert cells["noise only"] == "timed elsewhere" and "with PyTorch's kernels (small networks)" in table.text


def test_times_from_two_versions_of_the_kernels_are_told_apart():
    content = json.loads(next(FROZEN.glob("cpu/*.json")).read_text())
    speeds = [{"kernels": version} for version in (False, True, kernels.VERSION)]
    assert len({Record({"environment": content["environment"] | {"speed": speed}}).setup for speed in speeds}) == 3


def test_a_changed_setting_never_shows_the_records_of_another():
    chapter = Chapter({"records": str(FROZEN), "overrides": {"lr": 0.123}})
    assert "**25 not run**" in chapter.tally().text and "lr = 0.123" in chapter.scoreboard().text


def test_text_stays_text_in_spreadsheets_and_latex():
    assert [escape_formula(text) for text in ("=A1", " +1", "@x", "-1-1", "-1.5", "cat")] == [
        "'=A1",
        "' +1",
        "'@x",
        "'-1-1",
        "-1.5",
        "cat",
    ]
    assert r"50\% \& \textbackslash{}x\_$\chi^2$" in latex(pd.DataFrame({"a": [r"50% & \x_χ²"]}), "")


def test_the_readmes_headline_is_the_books(tmp_path):
    readme, chapter = README.read_text(encoding="utf-8"), Chapter({"records": str(tmp_path)})
    table = readme.partition("## Results")[2].partition("## Limits")[0]
    quoted = [line for line in table.splitlines() if line.startswith("| ")][1:]
    assert quoted and set(quoted) <= set(table_lines(chapter).values()) and chapter.tally().text in readme


def test_a_row_that_the_overrides_rule_out_is_shown_as_not_possible():
    text = Chapter({"records": str(FROZEN), "overrides": {"ortho_init": 0.05}}).table("fig5", [("accuracy", 0)]).text
    assert re.search(r"\|independent\|.*not possible", text)
    assert f"|SD|small networks|10|{number(mean('ortho_ood', severity=0, at='cpu'))}" in text  # the same runs
