"""The rule that turns records into verdicts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from divlib.study.papers.claims import CLAIMS, Claim, Effect, deciding_profile
from divlib.study.papers.rows import Row
from divlib.study.records import Record


def claim(expect="higher"):
    return Claim("shift", "", (Row("sd"),), (Row("none"),), severity=0, expect=expect)


def made_up(accuracy):
    status = "diverged" if accuracy is None else "finished"
    return Record({"status": status, "severity": {"severity": [0], "accuracy": [accuracy]}, "ood": {}, "cost": {}})


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=8, unique=True))
def test_the_interval_is_scipys(values):
    assert Effect(tuple(values)).interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=1e-6)


@pytest.mark.parametrize(
    ("expect", "differences", "verdict"),
    [
        ("higher", (0.02, 0.021, 0.022), "supported"),
        ("higher", (-0.02, -0.021, -0.022), "contradicted"),
        ("higher", (0.001, 0.05, 0.02), "inconclusive"),
        ("higher", (0.02, 0.0201), "inconclusive"),
        ("higher", (), "not run"),
        ("lower", (-0.02, -0.021, -0.022), "supported"),
        ("lower", (0.02, 0.021, 0.022), "contradicted"),
        ("equal", (0.001, 0, -0.001), "supported"),
        ("equal", (0.009, 0.01, 0.011), "inconclusive"),
        ("equal", (-0.02, -0.021, -0.022), "contradicted"),
    ],
)
def test_the_rule(expect, differences, verdict):
    assert claim(expect).verdict(Effect(differences)) == verdict


def test_runs_pair_by_seed_and_a_diverged_one_leaves_the_claim_open():
    accuracies = {Row("sd"): {2: 0.8, 0: 0.6, 1: 0.7, 7: 0.1}, Row("none"): {0: 0.5, 1: 0.6, 2: 0.7}}

    def runs(row):
        return {seed: made_up(value) for seed, value in accuracies[row].items()}

    assert claim().effect(runs).differences == pytest.approx((0.1, 0.1, 0.1))
    assert claim().verdict(claim().effect(runs)) == "supported"
    accuracies[Row("sd")][3] = None
    assert claim().effect(runs).diverged == (3,) and claim().verdict(claim().effect(runs)) == "inconclusive"


def test_the_largest_profile_with_three_pairs_decides_and_smoke_never_does():
    one, three = Effect((1,)), Effect((1, 2, 3))
    assert deciding_profile({"cpu": three, "gpu": three, "paper": one}) == "gpu"
    assert deciding_profile({"cpu": one, "smoke": three}) == "cpu"
    assert deciding_profile({"smoke": three}) is None


def test_the_published_effects_are_those_of_the_papers_tables():
    first_paper = [
        0.036,
        0.022,
        0.033,
        -0.003,
        -0.168,
        0.048,
        -0.054,
        0.01,
        -0.316,
        0.002,
        0.018,
        0.015,
        0,
        0.029,
        0.025,
    ]
    effects = [claim.published_effect() for claim in CLAIMS]
    assert effects[:17] == pytest.approx([*first_paper, 0.0136, 0.0014]) and effects[17:] == [None] * 4
