"""Our numbers beside the published ones, as HTML with CSV and LaTeX downloads."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from divlib.book.cells import Column, Line, measured, paired, printed
from divlib.book.downloads import downloads, slug
from divlib.book.output import Output
from divlib.book.style import (
    backbone_label,
    dataset_label,
    field_label,
    look,
    method_label,
    metric_label,
    network_label,
)
from divlib.display import TEMPLATES, number
from divlib.study.papers.methods import get_method
from divlib.study.papers.published import fdl_presets, published
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import Measure
from divlib.study.records.results import Results

LONGEST_OPEN = 12  # a table of more rows starts folded


def results_table(
    name: str,
    rows: list[Row],
    sources: Sequence[Results],
    columns: list[Column],
    table: int | None,
    note: str,
    anchors: list[str],
) -> Output:
    setups = {source.label: source.usual_setup(rows) for source in sources}
    if any(Measure.parse(metric).quantity.timed for metric, _ in columns) and any(setups.values()):
        note += f" Times are from the runs on {'; '.join(f'{on} ({label})' for label, on in setups.items() if on)}."
    headers, digits = [column_label(*column) for column in columns], 4 if rows[0].is_fdl else 3

    entries, shown, tidy = [], [], []
    for row, group in zip(rows, _headings(rows, sources[0]), strict=True):
        ours, theirs = _lines(row, sources, columns, setups), printed(row, columns, table)
        label, colour = method_label(row.method), look(row.method)[0]
        entries.append({"group": group, "label": label, "colour": colour, "lines": ours, "published": theirs})
        for line in filter(None, (*ours, theirs)):
            texts = [" ".join(cell.text(digits, line.seeds)).strip() for cell in line.cells]
            shown.append([group, label, line.source, line.runs, *texts])
            for (metric, severity), cell in zip(columns, line.cells, strict=True):
                tidy.append(
                    row.cells() | {"source": line.source, "metric": metric, "severity": severity} | asdict(cell)
                )

    frame = pd.DataFrame(shown, columns=["group", "method", "source", "seeds", *headers])
    files = downloads(slug(name, *headers), pd.DataFrame(tidy), frame)
    page = {"headers": headers, "entries": entries, "digits": digits, "folded": len(rows) > LONGEST_OPEN}
    html = TEMPLATES.get_template("results.html").render(**page, note=note, downloads=files, anchors=anchors)
    return Output("text/html", html, f"{frame.to_csv(index=False, sep='|')}{note}")


def column_label(metric: str, severity: int | None) -> str:
    return Measure.parse(metric).label + ("" if severity is None else f", sev. {severity}" if severity else ", clean")


def plain_table(name: str, frame: pd.DataFrame, note: str = "") -> Output:
    """Any small DataFrame, in the same look."""
    shown = frame.map(lambda v: number(v) if isinstance(v, float) else f"{v:,}" if isinstance(v, int) else v)
    worded = [column.astype(str).str.match("[A-Za-z]").all() for _, column in shown.items()]
    page = {"frame": shown, "worded": worded, "folded": len(frame) > LONGEST_OPEN}
    html = TEMPLATES.get_template("table.html").render(**page, note=note, downloads=downloads(name, frame, shown))
    return Output("text/html", html, f"{shown.to_csv(index=False, sep='|')}{note}")


def live_table(rows: Mapping[str, Any]) -> Output:
    """A row of metrics for each method that a notebook has just trained."""
    frame = pd.DataFrame([{"": method_label(name), **values} for name, values in rows.items()])
    note = "Trained as this page was built, on scikit-learn's digits, with one seed: an illustration, not evidence."
    return plain_table(slug("live", *rows, *frame), frame.rename(columns=metric_label), note)


def scales_table(sources: Sequence[Results]) -> Output:
    """How large each profile's independent TreeNet is, beside the paper's."""
    theirs, cell = Selection("paper").spec(Row()), published(Row(), "accuracy", 0) or {}
    lines = [["published", network_label(theirs), theirs.recipe.epochs, 3, cell["mean"]]]
    for source in reversed(sources):
        if source.runs(Row()):
            spec, line = source.selection.spec(Row()), measured(Row(), source, [("accuracy", 0)], None)
            lines.append([source.label, network_label(spec), spec.recipe.epochs, line.seeds, line.cells[0].mean])
    frame = pd.DataFrame(lines, columns=["runs", "network", "epochs", "seeds", "clean accuracy"])
    return plain_table(
        "scales", frame, "CIFAR-10, with no regularizer: a TreeNet, whose five members share their first layers."
    )


def presets_table() -> Output:
    presets = fdl_presets()
    frame = presets[["architecture", "dataset", "members", "batch_size"]].copy()
    frame["architecture"], frame["dataset"] = (
        presets.architecture.map(backbone_label),
        presets.dataset.map(dataset_label),
    )
    for phase, prefix in {"task": "", "similarity": "similarity_", "FDL": "fdl_", "head": "head_"}.items():
        pairs = zip(presets[f"{prefix}lr"], presets[f"{prefix}momentum"], strict=True)
        frame[phase] = ["–" if pd.isna(rate) else f"{rate:g}, {momentum:g}" for rate, momentum in pairs]
    return plain_table("fdl4", frame.rename(columns=metric_label), "Published: each phase's rate and momentum.")


def _lines(row: Row, sources: Sequence[Results], columns: list[Column], setups: Mapping[str, str | None]) -> list[Line]:
    """One for each source that has run the row, and for the chosen profile if it should have."""
    expected = sources[0].plans(row) or not any(source.runs(row) for source in sources)
    lines = []
    for source in sources:
        if source.runs(row) or (source is sources[0] and expected):
            lines.append(measured(row, source, columns, setups[source.label]))
        if source.runs(row) and get_method(row.method).own:
            lines.append(paired(row, source, columns))
    return lines


def _headings(rows: list[Row], source: Results) -> list[str]:
    """For each row, the fields that vary in the table. Data and networks that stand in for others are named."""
    varied = {field.name for field in fields(Row) if len({getattr(row, field.name) for row in rows}) > 1}
    headings = []
    for row in rows:
        named, spec = row.is_fdl or row.network != Row.network, next(iter(source.specs(row).values()), None)
        stand_ins = [dataset_label(spec.dataset)] if spec and spec.dataset != row.dataset else []
        wanted = {"dataset": "dataset" in varied or bool(stand_ins), "architecture": not row.is_fdl, "network": named}
        wanted |= {key: getattr(row, key) is not None for key in ("split", "filters", "norm", "length")}
        alone = row.members == 1 and not row.is_fdl
        wanted["members"] = "members" in varied and not row.filters and not alone
        labels = {key: field_label(key, getattr(row, key)) for key in wanted if wanted[key]}
        heading = ", ".join((labels | {"architecture": "one network"} if alone else labels).values())
        if spec and named and (spec.backbone != row.network or (row.network == "vgg16" and spec.width != 64)):
            stand_ins.append(network_label(spec))
        headings.append(f"{heading} ({source.label}: {', '.join(stand_ins)})" if stand_ins else heading)
    return headings
