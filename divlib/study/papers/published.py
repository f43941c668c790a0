"""The papers' own numbers."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import pandas as pd

from divlib.files import BOOK_ROOT
from divlib.study.papers.rows import Row


@cache
def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(BOOK_ROOT / "data" / "published" / f"{name}.csv")


@cache
def _cells() -> dict[tuple[Any, ...], dict[int, dict[str, Any]]]:
    """Each printed cell, by its row, metric and severity, and then by its table."""
    keys = (*Row().cells(), "metric", "severity")
    printed = pd.concat([_read("mehrtens"), _read("fdl")]).fillna({"variant": ""})
    cells: dict[tuple[Any, ...], dict[int, Any]] = {}
    for cell in printed.to_dict("records"):
        tables = cells.setdefault(tuple(cell[key] for key in keys), {})
        tables[cell["table"]] = cell
    return cells


def published(row: Row, metric: str, severity: int, table: int | None = None) -> dict[str, Any] | None:
    """A cell's `mean`, `std`, `status` and `table`. Tables disagree in places: `table` goes first, then Table 6."""
    tables = _cells().get((*row.cells().values(), metric, severity), {})
    return next((tables[number] for number in (table, 6, *tables) if number in tables), None)


def published_mean(row: Row, metric: str, severity: int) -> float:
    """NaN where the papers print none."""
    cell = published(row, metric, severity)
    return cell["mean"] if cell else math.nan


def published_difference(first: Sequence[Row], second: Sequence[Row], metric: str, severity: int) -> float:
    """The sum over the `first` rows minus that over the `second`; NaN unless the papers print all of them."""

    def total(rows: Sequence[Row]) -> float:
        return sum(published_mean(row, metric, severity) for row in rows)

    return total(first) - total(second)


def fdl_presets() -> pd.DataFrame:
    """The supplement's Table 4."""
    return _read("fdl-hyperparameters").drop(columns="table")


@cache
def fdl_preset(network: str, dataset: str, members: int) -> dict[str, Any]:
    """The row of the supplement's Table 4 that is nearest to these, as fields of a spec."""
    rows = fdl_presets().query("architecture == @network")
    if (rows.dataset == dataset).any():
        rows = rows[rows.dataset == dataset]
    nearest = rows.iloc[int((rows.members - members).abs().argmin())]
    fields = nearest.drop(["architecture", "dataset", "members"]).dropna()
    return {str(name): value for name, value in fields.items()}
