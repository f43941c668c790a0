"""Prose about results: its numbers come from the records, and each statement has a check beside it."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import pandas as pd

from divlib.book.output import Output, prose
from divlib.book.verdicts import described, seeds
from divlib.display import counted, number
from divlib.study.papers.published import published_mean
from divlib.study.papers.rows import Row
from divlib.study.records import Measure
from divlib.study.records.effects import Effect
from divlib.study.records.results import Results

Statement: TypeAlias = str | tuple[str, bool]
STALE = "[These records do not bear this out.]"


class Number(float):
    """Prints as the papers print it."""

    def __format__(self, style: str) -> str:
        return super().__format__(style) if style and not math.isnan(self) else number(self)


class _Difference(float):
    """Prints with its sign."""

    def __new__(cls, value: float, digits: int) -> "_Difference":
        return super().__new__(cls, value)

    def __init__(self, value: float, digits: int) -> None:
        self.text = number(value, digits, sign=True)

    def __format__(self, style: str) -> str:
        return self.text


class Gain(Number):
    """An effect's mean, which prints with its interval. Every comparison is false if there are no runs.

    `published` is the same difference in the papers' tables, and NaN where they have none.
    """

    def __new__(cls, effect: Effect, digits: int, published: float = math.nan) -> "Gain":
        return super().__new__(cls, effect.mean)

    def __init__(self, effect: Effect, digits: int, published: float = math.nan) -> None:
        self.text, self.seeds = described(effect, digits), seeds(effect) or "no seeds"
        self.published = _Difference(published, digits)
        self.low, self.high = effect.interval
        self.positive, self.negative = effect.enough and self.low > 0, effect.enough and self.high < 0
        self.unclear = bool(effect.pairs) and not (self.positive or self.negative)
        self.matches = effect.verdict("equal") == "supported"

    def __format__(self, style: str) -> str:
        return self.text.replace(" ", "\N{NO-BREAK SPACE}")


def paragraph(statements: Sequence[Statement], strict: bool) -> Output:
    """A statement whose check fails is an error if `strict`, and is otherwise struck out."""
    texts = []
    for statement in statements:
        text, holds = (statement, True) if isinstance(statement, str) else statement
        text = re.sub(r"\s+", " ", text, flags=re.ASCII)
        if not holds and strict:
            raise ValueError(f"the shipped records no longer bear out: {text}")
        texts.append(text if holds else f"<s>{text}</s> *{STALE}*")
    return prose(" ".join(texts))


def closest(source: Results, severity: int, printed: str, readings: Mapping[str, str]) -> str:
    """Which of several `readings` of a published figure, each a measure with its words, comes closest to it."""
    row = Row()
    runs, theirs = source.runs(row).values(), published_mean(row, printed, severity)
    values = {words: [record.value(metric, severity) for record in runs] for metric, words in readings.items()}
    complete = pd.DataFrame(values, dtype=float).dropna()
    if complete.empty:
        return ""
    means = complete.mean()
    found = ", ".join(f"{number(mean)} with {words}" for words, mean in means.items())
    nearest, where = (means - theirs).abs().idxmin(), f"`{source.label}` ({counted(len(complete), 'seed')})"
    return (
        f"At {where}, the independent TreeNet's {Measure.parse(printed).label} is {found}. "
        f"The published {number(theirs)} is closest to our figure with {nearest}."
    )
