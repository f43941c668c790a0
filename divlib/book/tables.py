"""Our numbers beside the published ones, as HTML with CSV and LaTeX downloads."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, TypeAlias

import pandas as pd

from divlib._cells import as_text
from divlib.book.output import Output
from divlib.book.style import look, method_label, metric_label, network_label, value_label
from divlib.display import TEMPLATES, number
from divlib.study.papers.published import fdl_presets, published
from divlib.study.papers.rows import Row
from divlib.study.records.results import Results

Column: TypeAlias = tuple[str, int | None]  # a metric, and its severity if it has one
_LATEX = {"χ²": r"$\chi^2$", "±": r"$\pm$", "−": "$-$", "–": "--", "×": r"$\times$", "\\": r"\textbackslash{}"}
_LATEX |= {"λ": r"$\lambda$", "α": r"$\alpha$", "β": r"$\beta$"} | {sign: rf"\{sign}" for sign in "&%$#_{}"}


def results_table(
    name: str, rows: list[Row], sources: Sequence[Results], columns: Sequence[Column], table: int | None, note: str
) -> Output:
    """For each row: a line for the first source, one for each other source with runs, and the published one."""
    headers = [metric_label(m) + ("" if s is None else f", sev. {s}" if s else ", clean") for m, s in columns]
    digits, groups = 4 if rows[0].is_fdl else 3, _groups(rows, sources[0])
    setups = {source.label: source.usual_setup(rows) for source in sources}
    if any(_is_time(metric) for metric, _ in columns) and any(setups.values()):
        note += f" Times are from the runs on {'; '.join(f'{on} ({label})' for label, on in setups.items() if on)}."
    lines: list[dict[str, Any]] = []
    tidy = []
    for row in rows:
        for label, seeds, cells in _lines(row, sources, setups, columns, table):
            texts = [_text(cell, digits) for cell in cells]
            lines.append({"group": groups[row], "method": row.method, "source": label, "seeds": seeds, "cells": texts})
            for (metric, severity), cell in zip(columns, cells, strict=True):
                tidy.append(
                    {**asdict(row), "source": label, "seeds": seeds, "metric": metric, "severity": severity} | cell
                )
    frame = pd.DataFrame(
        [[x["group"], method_label(x["method"]), x["source"], x["seeds"], *x["cells"]] for x in lines],
        columns=["group", "method", "source", "seeds", *headers],
    )
    for line, previous in zip(lines, [{}, *lines], strict=False):
        line["new_group"] = line["group"] != previous.get("group")
        line["first"] = line["new_group"] or line["method"] != previous.get("method")
        line["label"], line["colour"] = method_label(line["method"]), look(line["method"])[0]
    files = downloads(name, pd.DataFrame(tidy), frame)
    html = TEMPLATES.get_template("results.html").render(headers=headers, lines=lines, note=note, downloads=files)
    return Output("text/html", html, f"{frame.to_csv(index=False, sep='|')}{note}")


def plain_table(name: str, frame: pd.DataFrame, note: str = "") -> Output:
    """Any small DataFrame, in the same look."""
    shown = frame.map(lambda v: number(v) if isinstance(v, float) else f"{v:,}" if isinstance(v, int) else v)
    html = TEMPLATES.get_template("table.html").render(frame=shown, note=note, downloads=downloads(name, frame, shown))
    return Output("text/html", html, f"{shown.to_csv(index=False, sep='|')}{note}")


def live_table(rows: Mapping[str, Any]) -> Output:
    """A row of metrics for each method that a notebook has just trained."""
    frame = pd.DataFrame([{"": method_label(name), **values} for name, values in rows.items()])
    note = "Trained as this page was built, on scikit-learn's digits, with one seed: an illustration, not evidence."
    return plain_table("live", frame.rename(columns=metric_label), note)


def presets_table() -> Output:
    presets = fdl_presets()
    frame = presets[["architecture", "dataset"]].map(value_label).join(presets[["members", "batch_size"]])
    for phase, prefix in {"task": "", "similarity": "similarity_", "FDL": "fdl_", "head": "head_"}.items():
        pairs = zip(presets[f"{prefix}lr"], presets[f"{prefix}momentum"], strict=True)
        frame[phase] = ["–" if pd.isna(rate) else f"{rate:g}, {momentum:g}" for rate, momentum in pairs]
    return plain_table("fdl4", frame.rename(columns=metric_label), "Published: each phase's rate and momentum.")


def downloads(name: str, data: pd.DataFrame, shown: pd.DataFrame) -> list[dict[str, str]]:
    """The files travel inside their links, so they work from file:// and in Jupyter."""
    safe = data.map(lambda value: as_text(value) if isinstance(value, str) else value)
    files = {"CSV": ("csv", safe.to_csv(index=False, float_format="%.6g")), "LaTeX": ("tex", latex(shown))}
    return [
        {"label": label, "file": f"{name}.{suffix}", "content": base64.b64encode(text.encode()).decode()}
        for label, (suffix, text) in files.items()
    ]


def latex(frame: pd.DataFrame) -> str:
    """A booktabs tabular that plain pdflatex can set."""

    def escape(value: object) -> str:
        return re.sub("|".join(map(re.escape, _LATEX)), lambda match: _LATEX[match[0]], str(value))

    return frame.map(escape).rename(columns=escape).to_latex(index=False)


def _lines(
    row: Row, sources: Sequence[Results], setups: Mapping[str, str | None], columns: Sequence[Column], table: int | None
) -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
    for source in sources:
        runs = source.runs(row).values()
        if not runs and source is not sources[0]:
            continue
        finished = [record for record in runs if not record.diverged]
        status = "finished" if finished else "diverged" if runs else "not run" if source.specs(row) else "not possible"
        seeds = (
            f"{len(finished)} + {len(runs) - len(finished)} diverged" if len(finished) < len(runs) else len(runs) or ""
        )
        cells = []
        for metric, severity in columns:
            usable = [r for r in finished if not _is_time(metric) or r.setup == setups[source.label]]
            values = pd.Series([record.value(metric, severity or 0) for record in usable], dtype=float)
            state = "timed elsewhere" if finished and values.empty else status
            cells.append({"mean": values.mean(), "std": values.std(), "status": state})
        yield source.label, str(seeds), cells
    printed = [published(row, metric, severity or 0, table) for metric, severity in columns]
    if any(printed):
        blank = {"mean": float("nan"), "std": float("nan"), "status": "not reported"}
        yield "published", "" if row.is_fdl else "3", [{key: (cell or blank)[key] for key in blank} for cell in printed]


def _is_time(metric: str) -> bool:
    return "seconds" in metric


def _text(cell: dict[str, Any], digits: int) -> str:
    if cell["status"] in ("not run", "not possible", "diverged", "timed elsewhere"):
        return cell["status"]
    digits = 0 if cell["mean"] >= 100 else digits
    spread = "" if pd.isna(cell["std"]) or cell["mean"] >= 1000 else f" ± {number(cell['std'], digits)}"
    return number(cell["mean"], digits) + spread


def _groups(rows: list[Row], source: Results) -> dict[Row, str]:
    """A heading for each row, from the fields that vary. A network that stands in for another is named."""
    fields = ["dataset", "architecture", "variant", "members"]
    for key in ("dataset", "members"):
        if len({getattr(row, key) for row in rows}) == 1:
            fields.remove(key)
    groups = {}
    for row in rows:
        shown = [key for key in fields if not (key == "members" and row.architecture == "convnet")]
        heading = ", ".join(value_label(getattr(row, key)) for key in shown if getattr(row, key))
        named = row.variant if row.variant.startswith("resnet") else row.architecture if row.is_fdl else None
        spec = next(iter(source.specs(row).values()), None)
        if named and spec and (spec.backbone != named or (named == "vgg16" and spec.width != 64)):
            heading += f" ({source.label}: {network_label(spec)})"
        groups[row] = heading
    return groups
