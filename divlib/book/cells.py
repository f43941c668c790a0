"""The numbers in one line of a results table."""

import math
from dataclasses import dataclass

import pandas as pd

from divlib.book.style import scale_label
from divlib.display import counted, number
from divlib.study.papers.published import published
from divlib.study.papers.rows import Row
from divlib.study.records import Measure, Record
from divlib.study.records.effects import Effect
from divlib.study.records.results import Results

type Column = tuple[str, int | None]  # a measure, and its severity if it has one


@dataclass(frozen=True)
class Cell:
    """A mean over `seeds` with its deviation, or a paired difference with its interval; else `status` says why not."""

    status: str
    mean: float = math.nan
    std: float = math.nan
    seeds: int | None = None
    low: float = math.nan
    high: float = math.nan

    def text(self, digits: int, seeds: int | None) -> tuple[str, str]:
        """The figure, and what goes beside it. It names its own number of seeds if that is not the line's."""
        if math.isnan(self.mean):
            return "–" if self.status in ("finished", "not reported") else self.status, ""
        digits = 0 if self.mean >= 100 else digits
        beside = [interval(self.low, self.high, digits)]
        if not math.isnan(self.std) and self.mean < 1000:
            beside.append(f"±{number(self.std, digits)}")
        if self.seeds != seeds:
            beside.append(f"({counted(self.seeds, 'seed')})")
        return number(self.mean, digits, sign=self.status == "paired"), " ".join(filter(None, beside))


@dataclass(frozen=True)
class Line:
    """`source` is a profile or "published", and `scale` what the page calls it."""

    source: str
    scale: str
    cells: list[Cell]
    seeds: int | None = None
    diverged: int = 0

    @property
    def runs(self) -> str:
        return " + ".join(filter(None, [str(self.seeds or ""), f"{self.diverged} diverged" if self.diverged else ""]))


def interval(low: float, high: float, digits: int) -> str:
    return "" if math.isnan(low) else f"[{number(low, digits, sign=True)}, {number(high, digits, sign=True)}]"


def measured(row: Row, source: Results, columns: list[Column], setup: str | None) -> Line:
    """Times come only from the runs on `setup`."""
    runs = source.runs(row).values()
    if finished := [record for record in runs if not record.diverged]:
        cells = [_mean(finished, Measure.parse(metric), severity or 0, setup) for metric, severity in columns]
    elif runs:
        cells = [Cell("diverged")] * len(columns)
    else:
        cells = [Cell("not run" if source.specs(row) else "not possible")] * len(columns)
    return Line(source.label, scale_label(source, row), cells, len(finished), len(runs) - len(finished))


def minus_independent(row: Row, source: Results, columns: list[Column]) -> Line:
    """The row minus independent training, seed by seed."""
    cells = []
    for metric, severity in columns:
        effect = Effect.of(source.runs, [row], [row.baseline()], metric, severity or 0)
        timed = Measure.parse(metric).quantity.timed
        cell = Cell("paired", effect.mean, math.nan, len(effect.pairs), *effect.interval)
        cells.append(cell if effect.pairs and not timed else Cell("finished"))
    seeds = max(cell.seeds or 0 for cell in cells)
    return Line(f"{source.label}, minus independent", "minus independent", cells, seeds)


def printed(row: Row, columns: list[Column], table: int | None) -> Line | None:
    found = [published(row, metric, severity or 0, table) for metric, severity in columns]
    seeds = None if row.is_fdl else 3
    cells = [Cell(one["status"], one["mean"], one["std"], seeds) if one else Cell("not reported") for one in found]
    return Line("published", "published", cells, seeds) if any(found) else None


def _mean(records: list[Record], measure: Measure, severity: int, setup: str | None) -> Cell:
    usable = [record for record in records if record.setup == setup or not measure.quantity.timed]
    values = pd.Series([record.value(measure, severity) for record in usable], dtype=float).dropna()
    if values.empty and not measure.member:
        return Cell("not recorded" if usable else "timed elsewhere")
    return Cell("finished", values.mean(), values.std(), len(values))
