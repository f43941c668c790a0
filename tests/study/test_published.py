"""The papers' tables in data/published: against the papers' texts, and against one another."""

import csv
import re
from collections import defaultdict
from decimal import Decimal
from itertools import groupby
from pathlib import Path

import pytest
from conftest import SHARED

ROOT = Path(__file__).resolve().parents[2]
PAPERS = SHARED / "papers"

KEY = ["table", "dataset", "architecture", "variant", "members", "method", "metric", "severity"]
PHASES = {"Similarity": "similarity", "FDL": "fdl", "Ensemble Head": "head"}
PHASE_COLUMNS = [f"{phase}_{name}" for phase in PHASES.values() for name in ("lr", "momentum")]
ARCHITECTURES = {"DeepEns.": "deep", "TreeNet": "tree", "BatchEns.": "batch"}
METRICS = {"Accuracy": "accuracy", "ECE": "ece_scaled", "NLL": "nll_scaled"}
SEVERITIES = {"org.": "0", "corr.": "5"}

# Each method's spellings in the tables. The first match wins, so a variant stands before its base method.
METHODS = {
    "adp_chi2": r"ADP\}?_\{\\?(?:χ|chi)\^2\}",
    "sd_chi2": r"SD\}?_\{\\?(?:χ|chi)\^2\}|SampleDiv\. χ\^2",
    "ortho_ood": r"OrthoInit_\{OOD\}",
    "ortho_id_ood": r"OrthoInit_\{ID\+OOD\}",
    "sd_512": r"SD \(batch size 512\)",
    "sd+adp": r"SD\+ADP",
    "sd_adversarial": r"SD \(adversarial\)",
    "sd_imagenet": r"SD \(ImageNet\)",
    "sd": r"SD|SampleDiv",
    "adp": r"ADP",
    "nc": r"NegCorr|NCL",
    "chi2": r"χ\^2",
    "weight_cos": r"WeightCos",
    "none": r"indi?\.",
}
METHOD = re.compile("|".join(f"({pattern})" for pattern in METHODS.values()))
ENTRY = re.compile(r"(\d?\.\d+)[^\d.]*?\\pm\s*(\d?\.\d+)|(?<= )-(?= )")


def read(name):
    with (ROOT / "data" / "published" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def number(text):
    return Decimal(text) if text not in ("", "-", None) else None


def slug(text):
    return text.lower().replace("-", "")


def cells(name):
    return {tuple(row[k] for k in KEY): (number(row["mean"]), number(row["std"])) for row in read(name)}


def paper(name):
    if not (PAPERS / name).is_file():
        pytest.skip("the papers' texts are not in DIVLIB_REFERENCES")
    return (PAPERS / name).read_text(encoding="utf-8")


def tables(text, separator):
    """Each table's caption and grid by its number. Captions stand above or below, but in the tables' order."""
    captions = re.findall(r"^Table (\d+): (.*)", text, flags=re.MULTILINE)
    blocks = [list(lines) for tabular, lines in groupby(text.splitlines(), lambda line: separator in line) if tabular]
    grids = [
        [[cell.strip() for cell in line.rstrip().split(separator)] for line in block]
        for block in blocks
        if len(block) > 1
    ]
    return {int(table): (caption, grid) for (table, caption), grid in zip(captions, grids, strict=True)}


def dataset_in(caption):
    return slug(re.search(r"CIFAR-\d+|SVHN|MNIST", caption)[0])


def methods_in(cell):
    return [list(METHODS)[match.lastindex - 1] for match in METHOD.finditer(cell)]


def mehrtens_columns(caption, header):
    """The data set, metric and severity of each column of numbers."""
    *_, names, subheads = header
    title = re.sub(r"\\mathrm|[${}]", "", "".join(names))
    title = re.sub("Accu.{1,2}acy", "Accuracy", title).replace("Ľ", "L")  # headings cut across cells come out garbled
    if "AUC-ROC" in title:
        return [(slug(cell), "auroc", "0") for cell in subheads if cell.startswith("CIFAR")]
    metrics = [METRICS[name] for name in re.findall("|".join(METRICS), title) for _ in SEVERITIES]
    severities = [SEVERITIES[cell] for cell in subheads if cell in SEVERITIES]
    return [(dataset_in(caption), *column) for column in zip(metrics, severities, strict=True)]


def mehrtens_cells(table, caption, grid):
    """Read a table by its own caption, headings and row labels."""
    header = [row for row in grid if not ENTRY.search("".join(row))]
    columns = mehrtens_columns(caption, header)
    rows = [(row[: -len(columns)], row[-len(columns) :]) for row in grid[len(header) :]]

    # An architecture is named once, somewhere in a group of rows that opens with independent training.
    groups = []
    for labels, values in rows:
        if not groups or "none" in methods_in(labels[-1]):
            groups.append([])
        groups[-1].append((labels, values))

    for group in groups:
        named = {ARCHITECTURES[labels[0]] for labels, _ in group if labels[0] in ARCHITECTURES}
        (architecture,) = named or {ARCHITECTURES[name] for name in ARCHITECTURES if name in caption}
        for labels, values in group:
            fields = dict(zip(header[-2], labels, strict=False))
            size = re.search(r"ensemble size (\d+)", labels[-1] + caption)
            members = fields.get("Size", size[1] if size else "5")
            variant = f"split{fields['Split']}" if "Split" in fields else "resnet44" if "ResNet-44" in caption else ""
            for (dataset, metric, severity), stack in zip(columns, values, strict=True):
                for method, entry in zip(methods_in(labels[-1]), ENTRY.finditer(stack), strict=True):
                    key = (str(table), dataset, architecture, variant, members, method, metric, severity)
                    yield key, (number(entry[1]), number(entry[2]))


def fdl_cells(table, caption, grid):
    def cell(architecture, variant, members, metric, percent):
        method = "single" if members == "1" else "fdl"
        key = (str(table), dataset_in(caption), architecture, variant, members, method, metric, "0")
        return key, (Decimal(percent) / 100, None)

    header, _, *rows = [row[1:-1] for row in grid]
    if header[0] == "Filters (M)":
        for filters, *values in rows:
            for heading, value in zip(header[1:], values, strict=True):
                if number(value):
                    yield cell("convnet", f"filters{filters}", heading.partition("x")[0], "accuracy", value)
        return
    header, *rows = rows
    for model, *values in rows:
        name, members = re.fullmatch(r"(.+) \(x(\d)\)", model).groups()
        for heading, value in zip(header[1:], values, strict=True):
            metric = "accuracy" if heading == "Ensemble" else f"member{heading.removeprefix('Network ')}_accuracy"
            if value:
                yield cell(slug(name), "", members, metric, value)


def assert_table_is(name, table, printed):
    printed = list(printed)
    assert len(printed) == len(dict(printed)) > 0
    assert {key: value for key, value in cells(name).items() if key[0] == str(table)} == dict(printed)


@pytest.mark.parametrize("table", range(1, 12))
def test_mehrtens_table_is_as_printed(table):
    caption, grid = tables(paper("diversity-regularization.txt"), "\t")[table]
    assert_table_is("mehrtens", table, mehrtens_cells(table, caption, grid))


@pytest.mark.parametrize("table", range(1, 4))
def test_fdl_table_is_as_printed(table):
    caption, grid = tables(paper("fdl-supplement.txt"), "|")[table]
    assert_table_is("fdl", table, fdl_cells(table, caption, grid))


def test_fdl_hyperparameters_are_as_printed():
    _, (header, _, _, *rows) = tables(paper("fdl-supplement.txt"), "|")[4]
    optimizers = [cell.removesuffix(" Optimizer") for cell in header if cell.endswith("Optimizer")]
    printed, architecture, dataset = [], None, None
    for _, model, data, size, batch_size, *values, _ in rows:
        if model and model != data:  # the text repeats the data set where a model's name spans several rows
            architecture = slug(model)
        dataset = slug(data) or dataset
        members = int(size.removeprefix("x"))
        values = ["" if value == "-" else value for value in values]
        settings = dict(zip(optimizers, zip(values[::2], values[1::2], strict=True), strict=True))
        # One pair of columns loses nothing, since every member has the first one's settings.
        first = settings["Network 1"]
        assert [settings[f"Network {i}"] for i in range(1, 5)] == [first] * members + [("", "")] * (4 - members)
        row = {"table": "4", "architecture": architecture, "dataset": dataset, "members": str(members)}
        row["batch_size"], row["lr"], row["momentum"] = batch_size, *first
        for title, phase in PHASES.items():
            row[f"{phase}_lr"], row[f"{phase}_momentum"] = settings[title]
        printed.append(row)
    assert read("fdl-hyperparameters") == printed


@pytest.mark.parametrize("name", ["mehrtens", "fdl"])
def test_results_have_one_row_per_cell(name):
    assert len(read(name)) == len(cells(name)) > 0


def test_corruption_lowers_accuracy_and_raises_nll():
    published = cells("mehrtens")
    for (*run, metric, severity), (shifted, _) in published.items():
        if severity == "5" and metric != "ece_scaled":
            clean, _ = published[*run, metric, "0"]
            assert shifted < clean if metric == "accuracy" else shifted > clean


def test_fdl_ensembles_beat_their_members_and_a_single_network_equals_itself():
    runs = defaultdict(dict)
    for row in read("fdl"):
        if row["dataset"] != "mnist":
            runs[row["dataset"], row["architecture"], int(row["members"])][row["metric"]] = float(row["mean"])
    for (*_, members), scores in runs.items():
        ensemble = scores.pop("accuracy")
        assert list(scores) == [f"member{i + 1}_accuracy" for i in range(members)]
        assert ensemble > max(scores.values()) if members > 1 else ensemble == scores["member1_accuracy"]


def test_hyperparameters_cover_every_cifar_result():
    rows = read("fdl-hyperparameters")
    runs = {(row["architecture"], row["dataset"], row["members"]) for row in rows}
    assert len(runs) == len(rows)
    results = {(row["architecture"], row["dataset"], row["members"]) for row in read("fdl") if row["table"] != "1"}
    assert results == {run for run in runs if "imagenet" not in run}
    for row in rows:
        assert all(bool(row[column]) == (row["members"] != "1") for column in PHASE_COLUMNS)
        assert all(0 < float(row[column]) < 1 for column in ["lr", "momentum", *PHASE_COLUMNS] if row[column])


def disagreements(column):
    """Every value, by table, of the cells that two tables print differently for one configuration."""
    repeats = defaultdict(dict)
    for row in read("mehrtens"):
        # Section 6.5: split 0 is a Deep Ensemble, and 3 the default. Table 3's 11-member rows are Table 11's.
        if row["variant"] == "split0" or row["members"] == "11":
            row["architecture"] = "deep"
        if row["variant"] in ("split0", "split3"):
            row["variant"] = ""
        repeats[" ".join(row[k] for k in KEY[1:] if row[k])][int(row["table"])] = number(row[column])
    assert sum(len(values) > 1 for values in repeats.values()) == 90
    return {
        key: {table: float(value) for table, value in values.items()}
        for key, values in repeats.items()
        if len(set(values.values())) > 1
    }


def test_repeated_means_agree_except_where_the_errata_say():
    assert disagreements("mean") == {
        "cifar10 tree 5 sd ece_scaled 0": {1: 0.030, 3: 0.040, 5: 0.030, 6: 0.030, 10: 0.030},
        "cifar10 tree 5 sd nll_scaled 0": {5: 0.305, 6: 0.305, 10: 0.290},
        "cifar10 tree 5 sd nll_scaled 5": {5: 1.822, 6: 1.822, 10: 1.659},
        "cifar10 tree 5 none nll_scaled 5": {5: 1.986, 6: 1.990, 10: 1.990},
        "cifar10 deep 5 sd accuracy 5": {1: 0.579, 5: 0.573, 6: 0.579, 11: 0.579},
        "cifar10 deep 5 sd nll_scaled 0": {5: 0.221, 6: 0.217, 11: 0.217},
        "cifar10 deep 5 sd nll_scaled 5": {5: 1.634, 6: 1.494, 11: 1.494},
    }


def test_repeated_deviations_agree_except_where_the_errata_say():
    assert disagreements("std") == {
        "cifar10 tree 5 sd ece_scaled 0": {1: 0.002, 3: 0.002, 5: 0.002, 6: 0.002, 10: 0.001},
        "cifar10 tree 5 sd ece_scaled 5": {1: 0.014, 3: 0.014, 5: 0.014, 6: 0.014, 10: 0.012},
        "cifar10 tree 5 sd nll_scaled 0": {5: 0.013, 6: 0.013, 10: 0.005},
        "cifar10 tree 5 sd nll_scaled 5": {5: 0.044, 6: 0.044, 10: 0.062},
        "cifar10 tree 5 none accuracy 0": {1: 0.002, 5: 0.001, 6: 0.002, 10: 0.002},
        "cifar10 tree 5 none accuracy 5": {1: 0.01, 5: 0.007, 6: 0.01, 10: 0.01},
        "cifar10 tree 5 none ece_scaled 5": {1: 0.010, 5: 0.012, 6: 0.010, 10: 0.010},
        "cifar10 deep 5 sd ece_scaled 5": {1: 0.007, 5: 0.002, 6: 0.007, 11: 0.007},
        "cifar10 deep 5 sd nll_scaled 0": {5: 0.004, 6: 0.008, 11: 0.008},
        "cifar10 deep 5 sd nll_scaled 5": {5: 0.010, 6: 0.026, 11: 0.026},
    }
