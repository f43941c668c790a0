"""Accuracy by architecture, method, corruption and severity, to explore in the page."""

from collections.abc import Sequence

import numpy as np

from divlib.book.output import Output, prose
from divlib.book.style import colour, field_label, method_label, scale_label
from divlib.datasets.corruptions import CORRUPTIONS
from divlib.display import TEMPLATES
from divlib.study.papers.rows import Row
from divlib.study.records import Record, measures
from divlib.study.records.results import Results, largest_first

GROUPS = {
    "all 19": CORRUPTIONS,
    **{f"all {group}".replace("not_", "but "): tuple(names) for group, names in measures.GROUPS.items()},
    **{name.replace("_", " "): (name,) for name in CORRUPTIONS},
}


def explorer(rows: list[Row], sources: Sequence[Results], note: str) -> Output:
    data: dict[str, dict[int, dict[str, list[float]] | None]] = {}
    counts: dict[str, dict[str, list[int]]] = {}
    settings = {row: _setting(row, rows) for row in rows}
    for source in largest_first(sources):
        for row in rows:
            runs = {seed: r for seed, r in source.runs(row).items() if r.diverged or r.content["corruptions"]}
            if runs:
                key = "|".join((scale_label(source, row), settings[row], method_label(row.method)))
                data[key] = {seed: None if record.diverged else _accuracies(record) for seed, record in runs.items()}
                counts[key] = next((_counts(record) for record in runs.values() if not record.diverged), {})
    if not data:
        return prose("*The explorer has nothing to show: not run.*")
    present = [key.split("|") for key in data]
    choices = {
        "runs": dict.fromkeys(key[0] for key in present),
        "architecture": dict.fromkeys(key[1] for key in present),
        "corruption": GROUPS,
    }
    methods = {method_label(row.method): colour(row.method) for row in rows}
    content = {"runs": data, "counts": counts, "baseline": method_label("none")}
    html = TEMPLATES.get_template("explorer.html").render(choices=choices, methods=methods, data=content, note=note)
    return Output("text/html", html, "explorer of " + ", ".join(data))


def _setting(row: Row, rows: list[Row]) -> str:
    extra = [key for key in ("dataset", "members", "swept") if len({getattr(other, key) for other in rows}) > 1]
    return ", ".join(field_label(key, getattr(row, key)) for key in ("architecture", *extra))


def _accuracies(record: Record) -> dict[str, list[float]]:
    """For each group of corruptions, the accuracy at severities 0 to 5."""
    table = record.table("corruptions")
    accuracy, count = (table.pivot(index="corruption", columns="severity", values=v) for v in ("accuracy", "count"))
    means = {g: np.average(accuracy.loc[list(n)], axis=0, weights=count.loc[list(n)]) for g, n in GROUPS.items()}
    return {group: [round(float(x), 4) for x in (record.value("accuracy"), *values)] for group, values in means.items()}


def _counts(record: Record) -> dict[str, list[int]]:
    """For each group, the images scored when clean and when corrupted."""
    counts = record.table("corruptions").query("severity == 1").set_index("corruption")["count"]
    return {group: [int(record.value("count")), int(counts[list(names)].sum())] for group, names in GROUPS.items()}
