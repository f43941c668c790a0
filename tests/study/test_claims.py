"""The rule that turns records into verdicts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from divlib.study.papers.claims import CLAIMS
from divlib.study.papers.predictions import PREDICTIONS
from divlib.study.papers.rows import Row
from divlib.study.records import Record, effects
from divlib.study.records.effects import Effect, Pair, largest_profile, published_effect
from divlib.study.records.judgements import Judgement


def effect(differences):
    return Effect(tuple(Pair(seed, difference, 0) for seed, difference in enumerate(differences)))


def made_up(accuracy):
    status = "diverged" if accuracy is None else "finished"
    return Record({"id": "", "status": status, "severity": {"severity": [0], "accuracy": [accuracy]}})


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=8, unique=True))
def test_the_interval_is_scipys(values):
    assert effect(values).interval == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=1e-6)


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
    assert effect(differences).verdict(expect) == verdict


def test_runs_pair_by_seed_and_a_diverged_one_leaves_the_claim_open():
    accuracies = {Row("sd"): {2: 0.8, 0: 0.6, 1: 0.7, 7: 0.1}, Row("none"): {0: 0.5, 1: 0.6, 2: 0.7}}

    def runs(row):
        return {seed: made_up(value) for seed, value in accuracies[row].items()}

    found = Effect.of(runs, [Row("sd")], [Row("none")], "accuracy", 0)
    assert [pair.difference for pair in found.pairs] == pytest.approx([0.1] * 3) and found.verdict(
        "higher"
    ) == "supported"
    assert [pair.seed for pair in found.from_seed(1).pairs] == [1, 2]
    accuracies[Row("sd")][3] = None
    found = Effect.of(runs, [Row("sd")], [Row("none")], "accuracy", 0)
    assert found.diverged == (3,) and found.verdict("higher") == "inconclusive"


@given(st.lists(st.integers(-40, 60), min_size=3, max_size=8, unique=True), st.sampled_from(["higher", "equal"]))
def test_the_p_value_is_scipys_and_agrees_with_the_verdict(thousandths, expect):
    found = effect(values := [value / 2000 for value in thousandths])
    null = 0 if expect == "higher" else effects.MARGIN if found.mean > 0 else -effects.MARGIN
    assert found.p_value(expect) == pytest.approx(stats.ttest_1samp(values, null).pvalue)
    assert (found.p_value(expect) < 0.05) == (found.verdict(expect) != "inconclusive")


@pytest.mark.parametrize(
    ("differences", "published", "verdict"),
    [
        ((-0.01, 0, 0.01), 0.03, "smaller than published"),
        ((-0.01, 0, 0.01), 0.02, "inconclusive"),
        ((-0.01, 0, 0.01), None, "inconclusive"),
        ((0.010, 0.011, 0.012), 0.03, "supported"),
        ((-0.010, -0.011, -0.012), 0.03, "contradicted"),
    ],
)
def test_an_interval_that_holds_zero_and_not_the_published_effect_is_smaller(differences, published, verdict):
    assert effect(differences).verdict("higher", published) == verdict


def test_only_three_pairs_on_the_papers_own_network_give_a_verdict():
    two, three = effect([0.02, 0.021]), effect([0.02, 0.021, 0.022])
    resnet, mnist = CLAIMS[0], next(claim for claim in CLAIMS if claim.rows[0].dataset == "mnist")
    small = Judgement(resnet, {"cpu": three, "overnight": two})
    assert (small.verdict, small.effect, small.p_value, small.holds_published) == (
        "not tested at scale",
        three,
        1,
        None,
    )
    assert Judgement(resnet, {"protocol": two}).verdict == "not tested at scale"
    assert Judgement(resnet, {"cpu": effect([-1, -1.1, -1.2]), "overnight": three}).verdict == "supported"
    assert Judgement(mnist, {"cpu": three}).verdict == Judgement(PREDICTIONS[0], {"cpu": three}).verdict == "supported"
    assert Judgement(resnet, {}).verdict == "not run"


def test_the_largest_profile_with_three_pairs_is_shown_and_smoke_never_is():
    one, three = effect([1]), effect([1, 2, 3])
    assert largest_profile({"cpu": three, "gpu": three, "paper": one}) == "gpu"
    assert largest_profile({"cpu": one, "smoke": three}) == "cpu"
    assert largest_profile({"cpu": three, "overnight": three}) == "overnight"
    assert largest_profile({"smoke": three}) is None


def test_the_published_effects_are_those_of_the_papers_tables():
    shift = [0.036, 0.022, 0.033, -0.003, -0.168, -0.021, 0.018, 0.003, 0.048, -0.054, 0.01, None]
    others = [0.05, 0.03, 0.034, -0.316, 0.002, 0.018, 0.015, 0, 0.029, 0.025, 0.0136, 0.0014, 0.002]
    theirs, ours = ([published_effect(claim) for claim in CLAIMS if claim.ours == whose] for whose in (False, True))
    assert theirs == pytest.approx(shift + others, abs=5e-5)
    assert ours == pytest.approx([-0.021, -0.054, 0.048, *[None] * 7])
