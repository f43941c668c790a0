"""What we said, before the runs, that the TreeNets and Deep Ensembles of two would show."""

import math
from dataclasses import dataclass

from divlib.study.papers.experiments import DEEP_PAIRS, PAIRS, RATES
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.published import published_difference, published_mean
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records.effects import MARGIN, Effect, Pair, Runs, by_seed
from divlib.study.records.record import Record
from divlib.study.records.results import Results
from divlib.study.records.store import Store

INDEPENDENT, SD, _ = PAIRS
LAST_POINTS = 10
LEAST_GAIN = 0.015  # the deviation of single epochs' accuracy at severity 5, in a pilot
TEMPERATURES = ("", "_clean_t", "_scaled", "_stopped_early")  # the suffixes of the four readings of ECE and NLL


@dataclass(frozen=True)
class Expectation:
    """`held` is None until all of its runs are in. `figures` are the numbers that decide it."""

    text: str
    held: bool | None
    figures: dict[str, float]


def chosen_rate(runs: Runs) -> float | None:
    """The rate for SD and its control at `protocol`: the printed one if seed 0 of the independent arm came within .01
    of the published clean accuracy there, and otherwise the one that came nearer. None until both have run."""
    printed, default = (abs(_shortfall(runs, row)) for row in RATES)
    if math.isnan(printed + default):
        return None
    return RATES[0].lr if printed <= max(MARGIN, default) else RATES[1].lr


def why_pairs_wait(selection: Selection, store: Store) -> str | None:
    """None once `rates` has chosen the rate that `pairs` would run at, or if the user gives one."""
    rate = chosen_rate(Results("protocol", Selection("protocol"), store).runs)
    if "lr" in selection.overrides | selection.swept or rate == PROFILES["protocol"].settings["lr"]:
        return None
    if rate is None:
        return "`pairs` waits until seed 0 of `rates` has chosen its rate"
    return f"`rates` has chosen {rate:g}: to run `pairs` too, add --set lr={rate:g}"


def settled(record: Record, column: str) -> float:
    """The mean of the curve's last ten test scores, since at a constant rate single epochs are noisy."""
    return record.table("curve")[column].dropna().tail(LAST_POINTS).mean()


def of_the_protocol(runs: Runs) -> list[Expectation]:
    """The three expectations of the published recipe. Seed 0 decides the first, as it does the rate."""
    printed, default = (_shortfall(runs, row) for row in RATES)
    rate = Expectation(
        "The printed rate falls short of the printed accuracy, and 1e-3 does not",
        None if math.isnan(printed + default) else printed > MARGIN >= default,
        {"shortfall at 1e-4": printed, "at 1e-3": default},
    )

    seeds = by_seed(_not_diverged(runs, SD), _not_diverged(runs, INDEPENDENT))
    late = [[settled(record, "test_accuracy_5") for record in pair] for pair in seeds.values()]
    gain = _mean([sd - independent for sd, independent in late])
    shift = Expectation("SD gains under shift", gain >= LEAST_GAIN if seeds else None, {"gain": gain})

    nearest = [_nearest_reading(runs, row, metric) for row in (INDEPENDENT, SD) for metric in ("ece", "nll")]
    agreeing = nearest.count("_stopped_early")
    calibration = Expectation(
        "The published calibration is that of a fit stopped early",
        None if None in nearest else agreeing == len(nearest),
        {"figures of four that it is nearest to": math.nan if None in nearest else agreeing},
    )
    return [rate, shift, calibration]


def of_the_fresh_pairs(runs: Runs) -> list[Expectation]:
    """The two predictions on SD minus its control at severity 5, over the eight pairs of `overnight`."""
    rows = [row for row in (*PAIRS, *DEEP_PAIRS) if row.method == "sd"]
    planned = {row: range(PROFILES["overnight"].seeds[row]) for row in rows}

    def pooled(metric: str, as_share: bool) -> Effect:
        pairs = []
        for row, seeds in planned.items():
            unit = published_difference([row], [row.baseline()], metric, 5) if as_share else 1
            found = Effect.of(runs, [row], [row.baseline("noise_only")], metric, 5).pairs
            pairs += [Pair(one.seed, one.first / unit, one.second / unit) for one in found if one.seed in seeds]
        return Effect(tuple(pairs))

    def below(text: str, effect: Effect, limit: float) -> Expectation:
        low, high = effect.interval
        complete = len(effect.pairs) == sum(map(len, planned.values()))
        figures = {"pairs": len(effect.pairs), "mean": effect.mean, "low": low, "high": high}
        return Expectation(text, high < limit if complete else None, figures)

    return [
        below("The noise buys the accuracy", pooled("accuracy", as_share=True), 0.5),
        below("Diversity buys calibration", pooled("ece_clean_t", as_share=False), 0),
    ]


def _not_diverged(runs: Runs, row: Row) -> dict[int, Record]:
    return {seed: record for seed, record in runs(row).items() if not record.diverged}


def _mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan


def _shortfall(runs: Runs, row: Row) -> float:
    """How far seed 0 ends below the published clean accuracy."""
    record = _not_diverged(runs, row).get(0)
    return round(published_mean(INDEPENDENT, "accuracy", 0) - record.value("accuracy"), 6) if record else math.nan


def _nearest_reading(runs: Runs, row: Row, metric: str) -> str | None:
    records = _not_diverged(runs, row).values()
    theirs = published_mean(row, f"{metric}_scaled", 5)
    distances = {way: abs(_mean([one.value(metric + way, 5) for one in records]) - theirs) for way in TEMPERATURES}
    return min(distances, key=distances.__getitem__) if records else None
