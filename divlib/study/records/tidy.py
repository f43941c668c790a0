"""A profile's records as one DataFrame."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from divlib.spec import Spec
from divlib.study.papers.experiments import EXPERIMENTS
from divlib.study.papers.methods import METHODS, coherent, get_method
from divlib.study.papers.profiles import get_profile
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records.measures import NARROWED, QUANTITIES
from divlib.study.records.record import Record
from divlib.study.records.store import Store, records_folder

KEYS = ["id", "method", "architecture", "dataset", "members", "variant", "seed", "severity"]
MEASURES = {name: name for name in QUANTITIES} | NARROWED
SETTINGS = [name for name in Spec().fields() if name not in KEYS]
COLUMNS = [*KEYS, *MEASURES, "has_weights", *SETTINGS]


def load_records(profile: str, records: str | Path = "runs") -> pd.DataFrame:
    """The shipped records of a profile and your own in `records`, with a row for each run and severity.

    The columns are id, method, architecture, dataset, members, variant, seed and severity, then the metrics,
    `has_weights` for `load_trained`, and the spec's other fields. The variant is empty for the runs of the main tables.
    Any other run also carries it in its architecture ("tree/split2") or its method ("sd/lr=0.003"), so a filter on
    plain names finds no ablation. A run that diverged has one row of NaN.
    Your own regularizer's method is MODULE:FUNCTION, and its variant the hash of its source.
    """
    get_profile(profile)
    selection, lines = Selection(profile), []
    rows = sorted({row: None for experiment in EXPERIMENTS.values() for row in experiment.rows}, key=_plainness)
    planned = {selection.spec(row).id: row for row in reversed(rows)}
    store = Store(profile, records_folder(records))
    for record in store.all():
        names = _names(record.spec.replace(seed=0), planned, selection)
        lines += [line | names for line in lines_of(record, store)]
    return pd.DataFrame(lines, columns=COLUMNS).sort_values(KEYS[1:], ignore_index=True)


def lines_of(record: Record, store: Store) -> list[dict[str, Any]]:
    """A record's rows, but for the names of its method and variant."""
    run = record.spec.fields() | {"id": record.id, "has_weights": store.weights(record.id) is not None}
    return [
        run | {"severity": severity} | {column: record.value(measure, severity) for column, measure in MEASURES.items()}
        for severity in record.content["severity"].get("severity", [0])
    ]


def _plainness(row: Row) -> tuple[bool, bool]:
    """Of two rows with one spec, such as a TreeNet and its split level 3, the plainer names the run."""
    return bool(row.cells()["variant"]), row.dataset != Row.dataset


def _names(spec: Spec, planned: dict[str, Row], selection: Selection) -> dict[str, Any]:
    row, changed = (planned[spec.id], []) if spec.id in planned else _nearest(spec, selection)
    cells = row.cells()
    return cells | {
        "method": "/".join([re.sub(r"@\w+", "", row.method), *changed]),
        "architecture": "/".join(filter(None, (cells["architecture"], cells["variant"]))),
        "dataset": spec.dataset,
        "members": spec.members,
        "variant": " ".join([cells["variant"], *re.findall(r"@\w+", row.method), *changed]).strip(),
    }


def _nearest(spec: Spec, selection: Selection) -> tuple[Row, list[str]]:
    """The row that differs from a run in the fewest fields, and those fields."""
    found, ours, meaning = [], spec.fields(), spec.meaning()
    architecture = meaning.get("architecture", Spec.architecture)
    for key in (*METHODS, spec.recipe.regularizer):
        method, row = get_method(key), Row(key, architecture, spec.dataset, spec.members)
        if coherent(row) and method.fields.get("regularizer", "none") == ours["regularizer"]:
            with suppress(ValueError):
                theirs = selection.spec(row).meaning()
                differing = [name for name in ours if meaning.get(name) != theirs.get(name)]
                found.append((row, [f"{name}={ours[name]}" for name in differing]))
    return min(found, key=lambda candidate: len(candidate[1]))
