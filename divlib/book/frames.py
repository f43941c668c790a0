"""Records and published values as the DataFrames that the chapters draw."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from divlib.book.style import colour, dataset_label, field_label, method_label, scale_label
from divlib.study.papers.published import published
from divlib.study.papers.rows import Row
from divlib.study.records import schema
from divlib.study.records.effects import by_seed
from divlib.study.records.results import Results
from divlib.study.records.tidy import COLUMNS, MEASURES, lines_of

PRINTED = ("accuracy", "ece_scaled", "nll_scaled", "auroc")
_TESTED = ["test_accuracy_0", "test_accuracy_5"]  # columns that only newer records' curves have
_NAMES = ["label", "colour", "ensemble", "data", "scale", "small", "row", "record", "length", "filters"]


def records_frame(
    rows: Sequence[Row], sources: Sequence[Results], apart: Sequence[str], table: int | None
) -> pd.DataFrame:
    """The columns of `load_records` and names to show, for the published values and then for each source's runs.

    `scale` also names the row's fields in `apart`, so that a panel never mixes their values.
    """
    lines = [line | _names(row, "published", apart) for row in rows for line in _printed(row, table)]
    for source in sources:
        for row in rows:
            for record in source.runs(row).values():
                names = _names(row, scale_label(source, row), apart) | {"small": source.small(row), "record": record}
                names["data"] = dataset_label(record.content["spec"]["dataset"])
                lines += [] if record.diverged else [line | names for line in lines_of(record, source.store)]
    frame = pd.DataFrame(lines, columns=[*COLUMNS, *_NAMES])
    return frame.astype(dict.fromkeys(MEASURES, float) | {"small": bool}).copy()  # in one piece, or pandas warns


def paired(runs: pd.DataFrame, over: str = "none") -> pd.DataFrame:
    """Each method's metrics minus those of the method `over`, with the same setting, seed and severity.

    `points` is the difference in accuracy, in percentage points.
    """
    places: dict[tuple[str, Row, int], dict[int, int]] = defaultdict(dict)
    for place, (scale, row, severity, seed) in enumerate(runs[["scale", "row", "severity", "seed"]].to_numpy()):
        places[scale, row, severity][seed] = place
    pairs = sorted(
        pair
        for (scale, row, severity), seeds in places.items()
        if row.method != over
        for pair in by_seed(seeds, places.get((scale, row.baseline(over), severity), {})).values()
    )
    first, second = (runs.iloc[[pair[side] for pair in pairs]].reset_index(drop=True) for side in (0, 1))
    differences = first[list(MEASURES)] - second[list(MEASURES)]
    points = (100 * differences.accuracy).rename("points")
    return pd.concat([first.drop(columns=list(MEASURES)), differences, points], axis=1).copy()


def stacked(runs: pd.DataFrame, table: str) -> pd.DataFrame:
    """One of the records' own tables, such as "curve" or "bands", with each run's names beside its rows."""
    ours = runs.dropna(subset="record").drop_duplicates(["scale", "id"]).drop(columns=["severity", *MEASURES])
    tables = [
        {**run, **line} for run in ours.to_dict("records") for line in run["record"].table(table).to_dict("records")
    ]
    frame = pd.DataFrame(tables)
    expected = [*ours.columns, *schema.COLUMNS[table], *(_TESTED if table == "curve" else [])]
    return frame.reindex(columns=list(dict.fromkeys([*expected, *frame.columns])))


def _names(row: Row, scale: str, apart: Sequence[str]) -> dict[str, Any]:
    fields = asdict(row)
    return {
        "method": row.method,
        "architecture": row.architecture,
        "members": row.members,
        "label": method_label(row.method),
        "colour": colour(row.method),
        "ensemble": field_label("architecture", row.architecture),
        "data": dataset_label(row.dataset),
        "scale": ", ".join([scale, *(field_label(name, fields[name]) for name in apart)]),
        "small": False,
        "row": row,
        "length": row.length or 1,
        "filters": row.filters,
    }


def _printed(row: Row, table: int | None) -> Iterator[dict[str, Any]]:
    for severity in (0, 5):
        cells = {metric: published(row, metric, severity, table) for metric in PRINTED}
        if found := {metric: cell["mean"] for metric, cell in cells.items() if cell}:
            yield found | {"severity": severity, "seed": 0, "dataset": row.dataset, "split": row.split}
