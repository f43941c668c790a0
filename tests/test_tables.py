"""What the book shows is what the records hold."""

import base64
import io
import json
import re
import shutil
import statistics
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from references.headline import README, table_lines

from divlib._cells import as_text
from divlib.book import figures, verdicts
from divlib.book.captions import provenance
from divlib.book.cells import Line
from divlib.book.chapter import Chapter
from divlib.book.downloads import latex
from divlib.book.marks import draw_points
from divlib.book.style import method_label
from divlib.display import canvas, legend, png, theme
from divlib.models import kernels
from divlib.study.papers.claims import CLAIMS
from divlib.study.papers.predictions import single
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import SHIPPED
from divlib.study.records.effects import Effect, Pair
from divlib.study.records.judgements import Judgement
from divlib.study.records.record import Record

FROZEN = Path(__file__).parent / "references/frozen"


def test_a_table_holds_the_records_means_beside_the_published_value():
    records = [json.loads(path.read_text()) for path in FROZEN.glob("cpu/*.json")]
    ours = [r["severity"]["accuracy"][5] for r in records if r["spec"]["regularizer"] == "sd"]
    html = Chapter({"records": str(FROZEN), "fresh": True}).table("table1", [("accuracy", 5)]).content
    table = pd.read_csv(io.BytesIO(base64.b64decode(re.search(r'table1-[^"]*.csv" href="[^,]*,([^"]*)', html)[1])))
    means = table.query("method == 'sd' and architecture == 'tree'").set_index("source")["mean"]
    assert means.to_dict() == pytest.approx({"cpu": statistics.mean(ours), "published": 0.545}, abs=1e-6)
    assert table.query("source == 'cpu' and architecture == 'batch'").status.eq("not run").all()


@pytest.mark.parametrize("profile, heading", [("smoke", "CIFAR-10, TreeNet (smoke: digits)"), ("cpu", "TreeNet")])
def test_a_heading_names_the_published_data_where_other_data_stand_in(profile, heading, tmp_path):
    chapter = Chapter({"profile": profile, "architectures": "tree", "records": str(tmp_path)})
    assert {line.split("|")[0] for line in chapter.table("table1").text.splitlines()[1:-1]} == {heading}


def test_a_users_rerun_stands_beside_the_shipped_one_but_a_copy_does_not(tmp_path):
    def shown():
        lines = Chapter({"records": str(tmp_path / "runs")}).table("fig5", [("accuracy", 0)]).text.splitlines()
        return [line.split("|")[2] for line in lines[1:-1] if "|overnight|" not in line][:3]

    shutil.copytree(FROZEN, tmp_path / "runs")
    assert shown() == ["cpu", "published", "cpu"]
    for path in (tmp_path / "runs/cpu").glob("*.json"):
        record = json.loads(path.read_text())
        record["cost"]["wall_seconds"] += 1
        path.write_text(json.dumps(record))
    assert shown() == ["cpu", "cpu, yours", "published"]


def test_a_point_with_one_seed_is_hollow_among_means_of_several():
    def hollow(*runs):
        frame = pd.DataFrame(runs, columns=["members", "seed", "accuracy"])
        frame = frame.assign(**{k: v for k, v in vars(Row("sd")).items() if k != "members"}, severity=5)
        frame.attrs["varied"] = ["members"]
        figure = figures.curves(frame, ["accuracy"], x="members")
        points = [line.get_xydata().tolist() for line in figure.axes[0].lines if line.get_mfc() == "white"]
        return [point for line in points for point in line], figure.legends[0].texts[-1].get_text() == "one seed"

    assert hollow((2, 0, 0.5), (3, 0, 0.6), (3, 1, 0.7), (4, 0, 0.8)) == ([[2, 0.5], [4, 0.8]], True)
    assert hollow((2, 0, 0.5), (3, 0, 0.6)) == ([], False)


def test_the_legend_dots_only_a_line_that_rests_on_one_seed():
    runs = [("sd", 0), ("sd", 1), ("adp", 0)]
    rows = [vars(Row(method, members=size)) | {"seed": seed} for method, seed in runs for size in (2, 3)]
    frame = pd.DataFrame(rows).assign(accuracy=0.5, severity=5)
    frame.attrs["varied"] = ["members"]
    (box,) = figures.curves(frame, ["accuracy"], x="members").legends
    assert [(line.get_label(), line.get_linestyle()) for line in box.get_lines()[:2]] == [("SD", "-"), ("ADP", ":")]


def test_a_figure_shows_each_profile_that_has_records_on_its_own_axes():
    def draw(profile):
        chapter = Chapter({"profile": profile, "records": str(FROZEN), "fresh": True})
        output = chapter.figure("fig5", figures.dots, [("accuracy", 5)])
        return output.text, Image.open(io.BytesIO(base64.b64decode(output.content)))

    (text, alone), (both_text, both) = draw("cpu"), draw("gpu")
    assert both_text.startswith("gpu profile") and both_text.endswith(text)
    assert both.height > alone.height and both.tobytes().endswith(alone.tobytes())


def test_another_profile_without_a_pair_to_compare_is_left_out_of_a_figure(tmp_path):
    shutil.copytree(FROZEN, tmp_path / "runs")
    (tmp_path / "runs/overnight").mkdir()
    shutil.copy(SHIPPED / f"overnight/{Selection('overnight').spec(Row()).id}.json", tmp_path / "runs/overnight")
    chapter = Chapter({"records": str(tmp_path / "runs"), "fresh": True})

    def shown(draw, only=None):
        return "overnight profile" in chapter.figure("fig5", draw, [("accuracy", 5)], only=only).text

    assert shown(figures.dots, Row().__eq__)
    assert not shown(figures.dots) and not shown(figures.differences, Row().__eq__)


def test_another_profile_with_one_point_of_a_curve_is_left_out_of_a_figure():
    chapter = Chapter({})
    assert "overnight profile" in chapter.figure("fig3", figures.curves, ["accuracy"], x="severity").text
    assert "overnight profile" not in chapter.figure("fig3", figures.curves, ["accuracy"], x="members").text


def test_another_profile_whose_runs_all_diverged_is_left_out_of_a_curve(monkeypatch):
    monkeypatch.setattr(Record, "diverged", property(lambda record: record.content["spec"]["backbone"] == "resnet20"))
    text = Chapter({}).figure("fig3", figures.curves, ["accuracy"], x="members").text
    assert "cpu profile" in text and "overnight profile" not in text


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


def test_the_ticks_of_small_differences_do_not_run_together():
    runs = pd.DataFrame({"method": ["noise_only", "sd"], "accuracy": [-0.0050, 0.0039]})
    with theme():
        figure, (axes,) = canvas(1, 3, sharey=True)
        for ax in axes:
            draw_points(ax, runs, runs, "accuracy")
        figure.draw_without_rendering()
    boxes = [label.get_window_extent().padded(2) for label in axes[0].get_xticklabels()]
    assert len(boxes) > 2 and not any(left.overlaps(right) for left, right in pairwise(boxes))


def test_a_gain_over_another_method_is_drawn_as_the_prose_gives_it():
    chapter = Chapter({})
    text = chapter.figure("fdl_shift", figures.gains, ["accuracy"], over="fdl_control").text
    drawn = re.search(r"\| fdl: .* / (.*)", text)[1].split()
    gains = [chapter.gain(Row("fdl", "fdl", members=2), "fdl_control", severity=level) for level in range(6)]
    assert list(map(float, drawn)) == pytest.approx(gains, abs=1e-4)


@pytest.mark.parametrize(
    ("seeds", "diverged", "text"), [(3, 0, "3"), (2, 1, "2 + 1 diverged"), (0, 3, "3 diverged"), (0, 0, "")]
)
def test_a_line_counts_its_diverged_runs_apart(seeds, diverged, text):
    assert Line("cpu", [], seeds, diverged).runs == text


def test_one_of_a_thing_is_singular():
    chapter = Chapter({"records": str(FROZEN), "members": 1, "epochs": 1, "regularizers": "none"})
    assert "; 1 member; 1 epoch;" in chapter.table("fig5").text


def test_a_caption_lists_the_epochs_and_sets_pretraining_apart():
    results = Chapter({"records": str(FROZEN)}).main
    lengths = [single("none", length=length) for length in (8, None, 2)]
    pair = Row("fdl", "fdl", members=2)
    assert "; 4, 8 or 32 epochs;" in provenance(results, lengths)
    assert "; 4 epochs, after 0.01 of pretraining;" in provenance(results, [pair])
    assert "; 4 epochs, for FDL after 0.01 of pretraining;" in provenance(results, [Row(), pair])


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
    cells = {line.split("|")[1]: line.split("|")[-1] for line in table.text.splitlines() if "|cpu|" in line}
    assert cells[method_label("sd")].split()[0] == f"{statistics.mean(kept):.0f}"
    assert cells["noise only"] == "timed elsewhere" and "with PyTorch's kernels (cpu)" in table.text


def test_times_from_two_versions_of_the_kernels_are_told_apart():
    content = json.loads(next(FROZEN.glob("cpu/*.json")).read_text())
    speeds = [{"kernels": version} for version in (False, True, kernels.VERSION)]
    assert len({Record({"environment": content["environment"] | {"speed": speed}}).setup for speed in speeds}) == 3


def test_a_changed_setting_never_shows_the_records_of_another():
    chapter = Chapter({"records": str(FROZEN), "overrides": {"lr": 0.123}})
    assert "**25 not run**" in chapter.tally().text and "lr = 0.123" in chapter.scoreboard().text


def test_verdicts_from_two_profiles_say_which_decides_and_what_the_other_found():
    def effect(*differences):
        return Effect(tuple(Pair(seed, value, 0) for seed, value in enumerate(differences)))

    claim, small = next(claim for claim in CLAIMS if claim.expect == "higher"), effect(-0.02, -0.021, -0.019)
    early = Judgement(claim, {"cpu": small, "overnight": effect(0.02, 0.021)})
    late = Judgement(claim, {"cpu": small, "overnight": effect(0.02, 0.021, 0.019)})
    assert verdicts.tally([early, late, early]).text.endswith("we judge 2 at `cpu` and 1 at `overnight`.")
    html = verdicts.scoreboard([early, late], "", "shift").content
    assert re.findall(r'"source-(\d)" role="img" title="judged at (\w+)', html) == [("1", "cpu"), ("2", "overnight")]
    assert re.findall(r"Judged alone: (\w+)", html) == ["contradicted"]
    assert "judged at overnight" in verdicts.scoreboard([late], "", "shift").content
    assert "judge" not in verdicts.tally([early]).text + verdicts.scoreboard([early], "", "shift").content.lower()


def test_text_stays_text_in_spreadsheets_and_latex():
    assert [as_text(text) for text in ("=A1", " +1", "@x", "-1-1", "-1.5", "cat")] == [
        "'=A1",
        "' +1",
        "'@x",
        "'-1-1",
        "-1.5",
        "cat",
    ]
    assert r"50\% \& \textbackslash{}x\_$\chi^2$" in latex(pd.DataFrame({"a": [r"50% & \x_χ²"]}))


def test_the_readmes_headline_is_the_books(tmp_path):
    readme, chapter = README.read_text(encoding="utf-8"), Chapter({"records": str(tmp_path)})
    table = readme.partition("## Results")[2].partition("## Limits")[0]
    quoted = [line for line in table.splitlines() if line.startswith("| ")][1:]
    assert quoted and set(quoted) <= set(table_lines(chapter).values()) and chapter.tally().text in readme
