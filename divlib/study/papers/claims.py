"""The papers' claims, each a comparison between records, and the rule that judges them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import stdtrit

from divlib.study.papers.published import published
from divlib.study.papers.rows import ARCHITECTURES, Row
from divlib.study.records import Record

MARGIN = 0.01  # "matches" means within this
FEWEST_PAIRS = 3


@dataclass(frozen=True)
class Effect:
    """A difference paired by seed, with its 95% t interval. `diverged` lists the seeds that gave no number."""

    differences: tuple[float, ...]
    diverged: tuple[int, ...] = ()

    @property
    def mean(self) -> float:
        return float(np.mean(self.differences)) if self.differences else math.nan

    @property
    def interval(self) -> tuple[float, float]:
        pairs = len(self.differences)
        if pairs < 2:
            return math.nan, math.nan
        half = float(stdtrit(pairs - 1, 0.975) * np.std(self.differences, ddof=1) / math.sqrt(pairs))
        return self.mean - half, self.mean + half


@dataclass(frozen=True)
class Claim:
    """The effect is the sum of `metric` over the `first` rows minus that over the `second`."""

    chapter: str
    text: str
    first: tuple[Row, ...]
    second: tuple[Row, ...]
    metric: str = "accuracy"
    severity: int = 5
    expect: Literal["higher", "lower", "equal"] = "higher"

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.first + self.second

    def _signed(self, values: Sequence[float]) -> float:
        return sum(values[: len(self.first)]) - sum(values[len(self.first) :])

    def published_effect(self) -> float | None:
        cells = [published(row, self.metric, self.severity) for row in self.rows]
        return self._signed([cell["mean"] for cell in cells if cell]) if all(cells) else None

    def effect(self, runs: Callable[[Row], Mapping[int, Record]]) -> Effect:
        """`runs` gives a row's records by seed."""
        records = [runs(row) for row in self.rows]
        diverged = {seed for seeds in records for seed, record in seeds.items() if record.diverged}
        paired = sorted(set.intersection(*map(set, records)) - diverged)
        values = [self._signed([each[seed].value(self.metric, self.severity) for each in records]) for seed in paired]
        return Effect(tuple(value for value in values if not math.isnan(value)), tuple(sorted(diverged)))

    def verdict(self, effect: Effect) -> str:
        if not effect.differences and not effect.diverged:
            return "not run"
        if effect.diverged or len(effect.differences) < FEWEST_PAIRS:
            return "inconclusive"
        low, high = effect.interval
        supported, contradicted = {
            "higher": (low > 0, high < 0),
            "lower": (high < 0, low > 0),
            "equal": (low >= -MARGIN and high <= MARGIN, low > MARGIN or high < -MARGIN),
        }[self.expect]
        return "supported" if supported else "contradicted" if contradicted else "inconclusive"


def deciding_profile(effects: Mapping[str, Effect]) -> str | None:
    """The largest profile with three pairs; failing that, the largest with any run. `smoke` never decides."""
    sizes = {p: len(e.differences) + len(e.diverged) for p in ("paper", "gpu", "cpu") if (e := effects.get(p))}
    return next((name for least in (FEWEST_PAIRS, 1) for name, size in sizes.items() if size >= least), None)


_SD, _NONE, _ADP = (Row("sd"),), (Row("none"),), (Row("adp"),)
_TWO_RESNETS = (Row("fdl", "resnet20", members=2),)

CLAIMS = (
    *(
        Claim("shift", f"SD beats independent training ({name})", (Row("sd", key),), (Row("none", key),))
        for key, name in ARCHITECTURES.items()
    ),
    Claim("shift", "SD matches independent training on clean data (TreeNet)", _SD, _NONE, severity=0, expect="equal"),
    Claim("shift", "SD beats independent training on NLL (TreeNet)", _SD, _NONE, "nll_scaled", expect="lower"),
    Claim("ood", "SD beats independent training on OOD AUROC (TreeNet)", _SD, _NONE, "auroc", severity=0),
    Claim("regularizers", "ADP beats independent training on ECE (TreeNet)", _ADP, _NONE, "ece_scaled", expect="lower"),
    Claim("regularizers", "SD beats ADP (TreeNet)", _SD, _ADP),
    Claim(
        "architectures",
        "SD gains more NLL on the BatchEnsemble than on the Deep Ensemble",
        (Row("sd", "batch"), Row("none", "deep")),
        (Row("none", "batch"), Row("sd", "deep")),
        "nll_scaled",
        expect="lower",
    ),
    Claim("architectures", "A TreeNet with SD beats an independent Deep Ensemble", _SD, (Row("none", "deep"),)),
    Claim("architectures", "A TreeNet of 2 with SD beats an independent TreeNet of 5", (Row("sd", members=2),), _NONE),
    Claim("ablations", "SD+ADP beats SD (TreeNet)", (Row("sd+adp"),), _SD),
    Claim("ablations", "SD-χ² matches SD (TreeNet)", (Row("sd_chi2"),), _SD, expect="equal"),
    Claim("ablations", "SD beats its warm-up alone (TreeNet)", _SD, (Row("ortho_ood"),)),
    Claim("ablations", "Uniform noise beats Tiny ImageNet as noise (TreeNet)", _SD, (Row("sd_imagenet"),)),
    Claim(
        "fdl",
        "Two FDL ResNets beat one, on clean data",
        _TWO_RESNETS,
        (Row("single", "resnet20", members=1),),
        severity=0,
    ),
    Claim(
        "fdl",
        "Two FDL nets of 16 filters beat one of 32, on clean MNIST",
        (Row("fdl", "convnet", "mnist", 2, "filters32"),),
        (Row("single", "convnet", "mnist", 1, "filters32"),),
        severity=0,
    ),
    *(
        Claim("why", f"Ours: SD beats the noise-only control ({name})", (Row("sd", key),), (Row("noise_only", key),))
        for key, name in ARCHITECTURES.items()
    ),
    Claim(
        "fdl",
        "Ours: two FDL ResNets beat their control, on clean data",
        _TWO_RESNETS,
        (Row("fdl_control", "resnet20", members=2),),
        severity=0,
    ),
)
CLAIMED_ROWS = tuple(dict.fromkeys(row for claim in CLAIMS for row in claim.rows))
