"""Our numbers beside the published ones, as HTML with CSV and LaTeX downloads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from divlib.book.cells import Column, Line, measured, minus_independent, printed
from divlib.book.downloads import downloads, slug
from divlib.book.output import Output, styled
from divlib.book.style import colour, field_label, method_label, source_label
from divlib.display import TEMPLATES, number
from divlib.study.papers.experiments import get_experiment
from divlib.study.papers.methods import get_method
from divlib.study.papers.published import published_mean
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import Measure
from divlib.study.records.expectations import Expectation
from divlib.study.records.results import Results, largest_first
from divlib.training import Recipe

LONGEST_OPEN = 12  # a table of more rows starts folded


def results_table(
    name: str, rows: list[Row], sources: Sequence[Results], columns: list[Column], note: str, anchors: list[str]
) -> Output:
    """`name` is the experiment's, and `sources` begins with the one whose missing runs are worth showing."""
    experiment = get_experiment(name)
    setups = {source.label: source.usual_setup(rows) for source in sources}
    if any(Measure.parse(metric).quantity.timed for metric, _ in columns) and any(setups.values()):
        used = "; ".join(f"{on} ({source_label(label)})" for label, on in setups.items() if on)
        note += f" Times are from the runs on {used}."
    headers = [column_label(*column) for column in columns]
    digits = 4 if rows[0].is_fdl else 3

    entries = []  # for the page
    shown = []  # for LaTeX and plain text
    tidy = []  # for CSV
    for row, group in zip(rows, _headings(rows), strict=True):
        lines = [*filter(None, [printed(row, columns, experiment.table)]), *_lines(row, sources, columns, setups)]
        label = method_label(row.method)
        entries.append({"group": group, "label": label, "colour": colour(row.method), "lines": lines})
        for line in lines:
            texts = [" ".join(cell.text(digits, line.seeds)).strip() for cell in line.cells]
            shown.append([group, label, line.scale, line.runs, *texts])
            for (metric, severity), cell in zip(columns, line.cells, strict=True):
                tidy.append(_as_run(row, line, sources) | {"metric": metric, "severity": severity} | asdict(cell))

    frame = pd.DataFrame(shown, columns=["group", "method", "runs", "seeds", *headers])
    title = f"{experiment.title[0].upper()}{experiment.title[1:]}."
    scope = [] if anchors else [source.selection.profile for source in sources]
    files = downloads(slug(name, *headers, *scope), pd.DataFrame(tidy), frame, f"{title} {note}", ["group", "method"])
    page = {
        "title": title,
        "headers": headers,
        "entries": entries,
        "digits": digits,
        "folded": len(rows) > LONGEST_OPEN,
    }
    html = TEMPLATES.get_template("results.html").render(**page, note=note, downloads=files, anchors=anchors)
    return styled(html, f"{frame.to_csv(index=False, sep='|')}{note}")


def column_label(metric: str, severity: int | None) -> str:
    label = Measure.parse(metric).label
    if severity is None:
        return label
    return f"{label}, sev. {severity}" if severity else f"{label}, clean"


def plain_table(name: str, frame: pd.DataFrame, note: str = "") -> Output:
    """Any small DataFrame, in the same look."""
    shown = frame.map(_formatted)
    worded = [column.astype(str).str.match("[A-Za-z]").all() for _, column in shown.items()]
    page = {"frame": shown, "worded": worded, "folded": len(frame) > LONGEST_OPEN}
    files = downloads(name, frame, shown, note)
    html = TEMPLATES.get_template("table.html").render(**page, note=note, downloads=files)
    return styled(html, f"{shown.to_csv(index=False, sep='|')}{note}")


def scales_table(sources: Sequence[Results]) -> Output:
    """How each scale trains its independent TreeNet, beside the paper."""
    lines = []
    for row in (Row(), Row(members=2)):
        ran = [source for source in sources if source.runs(row) and (row == Row() or not source.small(row))]
        theirs = Selection("paper").spec(row).recipe
        lines.append(["published, 320 epochs", row.members, _rate(theirs), 3, published_mean(row, "accuracy", 0)])
        for source in largest_first(ran):
            line = measured(row, source, [("accuracy", 0)], None)
            rate = _rate(source.selection.spec(row).recipe)
            lines.append([line.scale, row.members, rate, line.seeds, line.cells[0].mean])
    frame = pd.DataFrame(lines, columns=["runs", "members", "Adam's rate", "seeds", "clean accuracy"])
    return plain_table("scales", frame, "CIFAR-10, and a TreeNet with no regularizer.")


def expectations_table(name: str, expectations: Sequence[Expectation], note: str) -> Output:
    outcomes = {True: "held", False: "failed", None: "open"}
    lines = []
    for one in expectations:
        found = {what: x for what, x in one.figures.items() if not math.isnan(x)}
        figures = "; ".join(f"{what}: {x if isinstance(x, int) else number(x)}" for what, x in found.items())
        lines.append([one.text, figures or "not run", outcomes[one.held]])
    return plain_table(name, pd.DataFrame(lines, columns=["we expected", "we found", "outcome"]), note)


def _formatted(value: object) -> object:
    if isinstance(value, float):
        return number(value)
    return f"{value:,}" if isinstance(value, int) else value


def _rate(recipe: Recipe) -> str:
    return f"{recipe.schedule}, {recipe.lr:g}"


def _lines(row: Row, sources: Sequence[Results], columns: list[Column], setups: Mapping[str, str | None]) -> list[Line]:
    """One for each source that has run the row, and for the first source if it should have."""
    expected = sources[0].plans(row) or not any(source.runs(row) for source in sources)
    lines = []
    for source in largest_first(sources):
        if source.runs(row) or (source is sources[0] and expected):
            lines.append(measured(row, source, columns, setups[source.label]))
        if source.runs(row) and get_method(row.method).own:
            lines.append(minus_independent(row, source, columns))
    return lines


def _as_run(row: Row, line: Line, sources: Sequence[Results]) -> dict[str, Any]:
    """A line's keys in the CSV file. Ours name the data and the network that stood in for the paper's."""
    keys = row.cells() | {"architecture": row.architecture, "network": row.network, "source": line.source}
    keys["variant"] = keys["variant"].removeprefix(row.network).strip()
    ours = [source for source in sources if source.label == line.source.removesuffix(", minus independent")]
    specs = ours[0].specs(row) if ours else {}
    if specs:
        spec = next(iter(specs.values()))
        ran = {"dataset": spec.dataset, "network": spec.network, "members": spec.members, "epochs": spec.recipe.epochs}
        return keys | ran | {"width": spec.width}
    return keys | {"epochs": None, "width": None}


def _headings(rows: list[Row]) -> list[str]:
    """For each row, its ensemble and the fields that vary in the table."""
    varied = {field.name for field in fields(Row) if len({getattr(row, field.name) for row in rows}) > 1}
    headings = []
    for row in rows:
        alone = row.members == 1 and not row.is_fdl
        wanted = {"dataset": "dataset" in varied, "architecture": not row.is_fdl}
        wanted["network"] = row.is_fdl or row.network != Row.network
        wanted |= {key: getattr(row, key) is not None for key in ("split", "filters", "norm", "length", "lr")}
        wanted["members"] = "members" in varied and not row.filters and not alone
        wanted["swept"] = bool(row.swept)
        labels = {key: field_label(key, getattr(row, key)) for key in wanted if wanted[key]}
        if row.is_fdl and "architecture" in varied:
            labels["network"] = f"FDL's {labels['network']}"
        headings.append(", ".join((labels | {"architecture": "one network"} if alone else labels).values()))
    return headings
