"""Predictions as CSV."""

import csv
import io
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TextIO

from torch import Tensor

from divlib.evaluation.decisions import Rules
from divlib.text import escape_formula, printable

COLUMNS = ("path", "label", "confidence", "disagreement")
DECISIONS = ("set", "abstain", "unfamiliar")


class Table:
    """Writes its heading at once, and then the rows that it is given."""

    def __init__(self, stream: TextIO, classes: Sequence[str], probabilities: bool, rules: Rules | None) -> None:
        self.writer = csv.writer(stream, lineterminator="\n")
        self.names = [printable(name) for name in classes]
        self.probabilities = probabilities
        rates = (rules.coverage, rules.max_error, rules.false_alarms) if rules else ()
        self.decisions = list(compress(DECISIONS, rates))
        clash = not {*COLUMNS, *DECISIONS}.isdisjoint(self.names)
        each = [escape_formula(f"p({name})" if clash else name) for name in self.names if probabilities]
        self.writer.writerow([*COLUMNS, *each, *self.decisions])

    def write(self, paths: Sequence[Path], found: dict[str, Tensor]) -> None:
        columns = [
            [escape_formula(printable(str(path))) for path in paths],
            [escape_formula(self.names[label]) for label in found["label"].tolist()],
            *([f"{number:.4f}" for number in found[name].tolist()] for name in COLUMNS[2:]),
        ]
        if self.probabilities:
            columns += [[f"{number:.6f}" for number in one] for one in found["probs"].T.tolist()]
        for name in self.decisions:
            columns.append([self._set(one) if name == "set" else str(one).lower() for one in found[name].tolist()])
        self.writer.writerows(zip(*columns, strict=True))

    def _set(self, chosen: list[bool]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter="|", lineterminator="\n").writerow(compress(self.names, chosen))
        return escape_formula(line.getvalue().removesuffix("\n"))
