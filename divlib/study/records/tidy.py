"""A profile's records as one DataFrame."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from divlib.spec import Spec
from divlib.study.images import Extent
from divlib.study.papers.experiments import EXPERIMENTS
from divlib.study.papers.methods import METHODS, can_exist, get_method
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
    Your own regularizer or ensemble goes by MODULE:FUNCTION, and the variant is then the hash of its source.
    """
    get_profile(profile)
    store = Store(profile, records_folder(records))
    planned = _planned_rows(Selection(profile))
    lines = []
    for record in store.all():
        spec = record.spec.replace(seed=0)
        row, changes = (planned[spec.id], []) if spec.id in planned else _nearest_row(spec, profile, record.extent)
        names = _names(row, changes) | {"dataset": spec.dataset, "members": spec.members}
        lines += [line | names for line in lines_of(record, store)]
    return pd.DataFrame(lines, columns=COLUMNS).sort_values(KEYS[1:], ignore_index=True)


def lines_of(record: Record, store: Store) -> list[dict[str, Any]]:
    """A record's rows, but for the names of its method and variant."""
    run = record.spec.fields() | {"id": record.id, "has_weights": store.weights(record.id) is not None}
    lines = []
    for severity in record.content["severity"].get("severity", [0]):
        values = {column: record.value(measure, severity) for column, measure in MEASURES.items()}
        lines.append(run | {"severity": severity} | values)
    return lines


def _planned_rows(selection: Selection) -> dict[str, Row]:
    """The experiments' rows, by the id of their seed 0.

    Of two rows with one spec, such as a TreeNet and its split level 3, the plainer names the run.
    """
    rows = dict.fromkeys(row for experiment in EXPERIMENTS.values() for row in experiment.rows)
    plainest_first = sorted(rows, key=lambda row: (bool(row.cells()["variant"]), row.dataset != Row.dataset))
    return {selection.spec(row).id: row for row in reversed(plainest_first)}


@cache
def _nearest_row(spec: Spec, profile: str, extent: Extent | None) -> tuple[Row, list[str]]:
    """The row that differs from a run in the fewest fields, and those fields as NAME=VALUE."""
    selection = Selection(profile, extent=lambda spec: extent)  # no images are read
    fields = spec.fields()
    meaning = spec.meaning()
    architecture = meaning.get("architecture", Spec.architecture)
    candidates = []
    for method in (*METHODS, spec.recipe.regularizer):
        row = Row(method, architecture, spec.dataset, spec.members)
        if can_exist(row) and get_method(method).fields.get("regularizer", "none") == fields["regularizer"]:
            with suppress(ValueError):
                theirs = selection.spec(row).meaning()
                changes = [f"{name}={fields[name]}" for name in fields if meaning.get(name) != theirs.get(name)]
                candidates.append((row, changes))
    return min(candidates, key=lambda candidate: len(candidate[1]))


def _names(row: Row, changes: list[str]) -> dict[str, str]:
    """The method, architecture and variant of a run that differs from `row` by `changes`."""
    cells = row.cells()
    hashes = re.findall(r"@\w+", f"{row.architecture} {row.method}")
    method, architecture = (re.sub(r"@\w+", "", cells[name]) for name in ("method", "architecture"))
    return {
        "method": "/".join([method, *changes]),
        "architecture": "/".join(filter(None, (architecture, cells["variant"]))),
        "variant": " ".join([cells["variant"], *hashes, *changes]).strip(),
    }
