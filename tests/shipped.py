"""The shipped records' effects, for the tests that hold prose to them."""

from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from divlib.study.papers.published import published_difference, published_mean
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import SHIPPED, Store
from divlib.study.records.effects import Effect
from divlib.study.records.judgements import judge
from divlib.study.records.results import Results


@cache
def results(profile):
    return Results(profile, Selection(profile), Store(profile, SHIPPED / "none"))


@dataclass(frozen=True)
class Gain:
    effect: Effect
    published: float

    def __post_init__(self):
        low, high = self.effect.interval
        facts = {"mean": self.effect.mean, "low": low, "high": high, "seeds": len(self.effect.pairs)}
        signs = {"positive": low > 0, "negative": high < 0, "unclear": low < 0 < high}
        vars(self).update(facts, **{name: self.effect.enough and holds for name, holds in signs.items()})


def _row(row):
    return Row(row) if isinstance(row, str) else row


def gain(first, second="none", metric="accuracy", severity=5, at="overnight"):
    """A method's name stands for the TreeNet of five on CIFAR-10; as `second`, for the first row with that method."""
    first = _row(first)
    comparison = [first], [replace(first, method=second) if isinstance(second, str) else second], metric, severity
    return Gain(Effect.of(results(at).runs, *comparison), published_difference(*comparison))


def runs(row, at="overnight"):
    return list(results(at).runs(_row(row)).values())


def mean(row, metric="accuracy", severity=5, at="overnight"):
    return pd.Series([record.value(metric, severity) for record in runs(row, at)], dtype=float).mean()


def published(row, metric="accuracy", severity=5):
    return published_mean(_row(row), metric, severity)


@cache
def judged():
    """Each claim's judgement, by its text."""
    return {one.claim.text: one for one in judge([results(name) for name in ("protocol", "overnight", "cpu")])}
