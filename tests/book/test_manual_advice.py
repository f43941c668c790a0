"""The manual's advice on regularizers is what the shipped records say."""

import math
from pathlib import Path

import pytest
from shipped import gain

from divlib.study.papers.rows import Row

MANUAL = Path(__file__).parents[2] / "book/decisions.md"
KINDS, CIFAR = ("deep", "tree", "batch"), ("cifar10", "cifar100")
OTHERS = ("sd", "sd_chi2", "chi2", "nc", "weight_cos", "adp")
POINT = 0.015  # the most that still rounds to one point

# The words, then the comparison behind them, and the bounds of each of its means.
ADVICE = [
    ("as accurate on clean images as any", (*OTHERS, "noise_only"), {"severity": 0}, -1, POINT),
    ("up to about 2 points less clean accuracy", ["sd"], {"severity": 0}, -0.025, 0),
    ("on CIFAR, lower ECE under corruption", ["sd"], {"metric": "ece_clean_t", "on": CIFAR}, -1, 0),
    ("no better OOD detection", ["sd"], {"metric": "auroc", "severity": 0}, -1, 0.01),
    ("lower ECE still", ["noise_only"], {"second": "sd", "metric": "ece_clean_t", "on": ["cifar10"]}, -1, 0),
    ("the best accuracy under corruption", OTHERS, {"second": "noise_only", "on": ["cifar10"]}, -1, 0),
    ("a point or two less accurate than `sd`", ["sd_chi2"], {"second": "sd"}, -0.025, -0.005),
    ("accuracy within about a point either way", ["chi2", "nc"], {}, -POINT, POINT),
    ("accuracy within about a point either way", ["adp"], {"on": ["cifar10", "svhn"]}, -POINT, POINT),
    ("accuracy within about a point either way", ["adp"], {"kinds": ["deep", "tree"]}, -POINT, POINT),
    ("on CIFAR-100 lost nearly 2 points", ["adp"], {"on": ["cifar100"], "kinds": ["batch"]}, -0.02, -POINT),
    ("accuracy within about a point either way", ["chi2", "nc", "adp"], {"severity": 0}, -POINT, POINT),
    ("no gain, and", ["weight_cos"], {}, -1, 0.005),
    ("a BatchEnsemble loses 4 to 10 points", ["weight_cos"], {"severity": 0, "kinds": ["batch"]}, -0.105, -0.035),
    ("and so is ECE on CIFAR-10", ["adp"], {"metric": "ece_clean_t", "on": ["cifar10"]}, -POINT, POINT),
    ("6 to 23 points", ["adp_averaged"], {"second": "adp", "metric": "member_accuracy", "severity": 0}, -0.235, -0.055),
    ("On SVHN, `sd` gained nothing", ["sd"], {"on": ["svhn"]}, -1, 0.005),
]


@pytest.fixture(scope="module")
def gains():
    def gains(method, on=(*CIFAR, "svhn"), kinds=KINDS, **comparison):
        found = [gain(Row(method, kind, dataset=name), at="cpu", **comparison).mean for name in on for kind in kinds]
        return [value for value in found if not math.isnan(value)]

    return gains


@pytest.mark.parametrize(("words", "methods", "comparison", "low", "high"), ADVICE, ids=[one[0] for one in ADVICE])
def test_the_records_bear_out_the_advice(gains, words, methods, comparison, low, high):
    assert words in MANUAL.read_text(encoding="utf-8")
    for method in methods:
        found = gains(method, **comparison)
        assert found and all(low < value < high for value in found), method
