"""The rule that turns records into verdicts."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from divlib.study.papers.claims import Claim
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.published import published_difference
from divlib.study.papers.rows import Row
from divlib.study.records.record import Record

MARGIN = 0.01  # "matches" means within this
FEWEST_PAIRS = 3
ALPHA = 0.05
type Runs = Callable[[Row], Mapping[int, Record]]  # a row's records, by seed


@dataclass(frozen=True)
class Pair:
    """The two sides of a comparison at one seed, and the ids of the records behind each."""

    seed: int
    first: float
    second: float
    first_ids: tuple[str, ...] = ()
    second_ids: tuple[str, ...] = ()

    @property
    def difference(self) -> float:
        return self.first - self.second


@dataclass(frozen=True)
class Effect:
    """A difference paired by seed, with its 95% t interval. `diverged` lists the seeds that gave no number."""

    pairs: tuple[Pair, ...] = ()
    diverged: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, runs: Runs, first: Sequence[Row], second: Sequence[Row], metric: str, severity: int, count: int = 1
    ) -> "Effect":
        """The sum of `metric` over the `first` rows minus that over the `second`, divided by `count`."""
        rows = [runs(row) for row in (*first, *second)]
        diverged = {seed for records in rows for seed, record in records.items() if record.diverged}

        def side(records: Sequence[Record]) -> tuple[float, tuple[str, ...]]:
            total = sum(record.value(metric, severity) for record in records)
            return total / count, tuple(record.id for record in records)

        pairs = []
        for seed, records in by_seed(*rows).items():
            first_value, first_ids = side(records[: len(first)])
            second_value, second_ids = side(records[len(first) :])
            if seed not in diverged and not math.isnan(first_value - second_value):
                pairs.append(Pair(seed, first_value, second_value, first_ids, second_ids))
        return cls(tuple(pairs), tuple(sorted(diverged)))

    @property
    def mean(self) -> float:
        return float(np.mean([pair.difference for pair in self.pairs])) if self.pairs else math.nan

    @property
    def error(self) -> float:
        return _standard_error([pair.difference for pair in self.pairs])

    @property
    def interval(self) -> tuple[float, float]:
        return t_interval([pair.difference for pair in self.pairs])

    @property
    def enough(self) -> bool:
        return len(self.pairs) >= FEWEST_PAIRS and not self.diverged

    @property
    def tried(self) -> int:
        return len(self.pairs) + len(self.diverged)

    def from_seed(self, first: int) -> "Effect":
        return Effect(tuple(pair for pair in self.pairs if pair.seed >= first))

    def verdict(self, expect: str, published: float | None = None) -> str:
        if not self.enough:
            return "inconclusive" if self.pairs or self.diverged else "not run"
        low, high = self.interval
        supported, contradicted = {
            "higher": (low > 0, high < 0),
            "lower": (high < 0, low > 0),
            "equal": (low >= -MARGIN and high <= MARGIN, low > MARGIN or high < -MARGIN),
        }[expect]
        if supported:
            return "supported"
        if contradicted:
            return "contradicted"
        short = published is not None and low <= 0 <= high and not low <= published <= high
        return "smaller than published" if short else "inconclusive"

    def p_value(self, expect: str) -> float:
        """The smallest α at which the 1 − α interval would give a verdict."""
        distance = abs(abs(self.mean) - (MARGIN if expect == "equal" else 0))
        if not (self.enough and distance):
            return 1.0
        return float(2 * stdtr(len(self.pairs) - 1, -distance / self.error)) if self.error else 0.0


def by_seed[Run](*rows: Mapping[int, Run]) -> dict[int, list[Run]]:
    """Each seed that all the rows have, with its run of each. Every paired difference comes from here."""
    return {seed: [runs[seed] for runs in rows] for seed in sorted(set.intersection(*map(set, rows)))}


def t_interval(values: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of the values' mean; NaN for fewer than two."""
    if len(values) < 2:
        return math.nan, math.nan
    mean = float(np.mean(values))
    half = float(stdtrit(len(values) - 1, 1 - ALPHA / 2)) * _standard_error(values)
    return mean - half, mean + half


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1) / len(values) ** 0.5) if len(values) > 1 else math.nan


def effect_of(claim: Claim, runs: Runs) -> Effect:
    return Effect.of(runs, claim.first, claim.second, claim.metric, claim.severity, claim.count)


def published_effect(claim: Claim) -> float | None:
    difference = published_difference(claim.first, claim.second, claim.published_as or claim.metric, claim.severity)
    return None if math.isnan(difference) else difference / claim.count


def largest_profile(effects: Mapping[str, Effect]) -> str | None:
    """The largest profile with three pairs; failing that, the largest with any."""
    names = [name for name in reversed(PROFILES) if PROFILES[name].decides and name in effects]
    with_enough = [name for name in names if effects[name].tried >= FEWEST_PAIRS]
    with_any = [name for name in names if effects[name].tried]
    return next(iter(with_enough or with_any), None)
