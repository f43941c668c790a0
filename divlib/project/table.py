"""Predictions as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from torch import Tensor

from divlib.evaluation.decisions import Rules
from divlib.text import escape_formula, printable

COLUMNS = ("path", "label", "confidence", "disagreement")
DECISIONS = ("set", "abstain", "unfamiliar")


class Table:
    def __init__(self, classes: Sequence[str], probabilities: bool, rules: Rules | None) -> None:
        self.names = [printable(name) for name in classes]
        self.probabilities = probabilities
        rates = (rules.coverage, rules.max_error, rules.false_alarms) if rules else (None,) * 3
        self.decisions = [name for name, rate in zip(DECISIONS, rates, strict=True) if rate]

    def header(self) -> str:
        each = self._class_columns() if self.probabilities else []
        return _joined([*COLUMNS, *each, *self.decisions]) + "\n"

    def rows(self, paths: Sequence[Path], found: dict[str, Tensor]) -> str:
        columns = [
            [escape_formula(printable(str(path))) for path in paths],
            [escape_formula(self.names[label]) for label in found["label"].tolist()],
            *([f"{number:.4f}" for number in found[name].tolist()] for name in COLUMNS[2:]),
            *([f"{number:.6f}" for number in one.tolist()] for one in (found["probs"].T if self.probabilities else ())),
            *(self._decided(found[name]) for name in self.decisions),
        ]
        return "".join(_joined(row) + "\n" for row in zip(*columns, strict=True))

    def _class_columns(self) -> list[str]:
        """If a class is named like another column, all of them are written p(NAME)."""
        clash = not {*COLUMNS, *DECISIONS}.isdisjoint(self.names)
        return [escape_formula(f"p({name})" if clash else name) for name in self.names]

    def _decided(self, values: Tensor) -> list[str]:
        if values.ndim == 1:
            return ["true" if value else "false" for value in values.tolist()]
        return [
            escape_formula(_joined((self.names[label] for label in row.nonzero()[0]), "|")) for row in values.numpy()
        ]


def _joined(cells: Iterable[str], delimiter: str = ",") -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(cells)
    return line.getvalue().removesuffix("\n")
