"""The numbers and figures behind the chapter on why noise helps."""

import math

import pandas as pd
import pytest

from divlib.book import mechanism
from divlib.study.papers.experiments import PRESETS
from divlib.study.papers.predictions import PREDICTIONS, single
from divlib.study.records import Record
from divlib.study.records.effects import effect_of


def test_every_prediction_can_be_judged_from_the_mechanisms_runs():
    assert {row for one in PREDICTIONS for row in one.rows} <= set(PRESETS["mechanism"].rows)


@pytest.mark.parametrize(("accuracy", "verdict"), [(0.53, "supported"), (0.51, "contradicted")])
def test_an_arm_keeps_the_gain_if_it_has_more_than_half(accuracy, verdict):
    means = {single("none"): 0.5, single("noise_only"): 0.54, single("noise_high_pass"): accuracy}

    def runs(row):
        scores = [{"severity": [5], "accuracy": [means[row] + seed / 10]} for seed in range(3)]
        return {seed: Record({"id": "", "status": "finished", "severity": one}) for seed, one in enumerate(scores)}

    (prediction,) = (one for one in PREDICTIONS if one.text.startswith("High-pass"))
    effect = effect_of(prediction, runs)
    assert effect.mean == pytest.approx(accuracy - 0.52) and effect.verdict(prediction.expect) == verdict


def test_the_fine_bands_are_those_above_a_quarter_of_a_cycle():
    record = Record({"bands": {"band": [1, 4, 4, 5, 8], "accuracy": [0.9, 0.8, 0.7, 0.2, 0.4]}})
    assert (record.value("coarse_accuracy"), record.value("fine_accuracy")) == pytest.approx((0.8, 0.3))


def test_channels_are_summed_up_in_the_order_of_the_layers():
    lines = [("stem", [1, 2, 9], [1, 2, 3]), ("end", [0.5, 0.6, 0.7], [3, 2, 1]), ("stem", [3, 4, 5], [1, 2, 3])]
    frame = pd.DataFrame(lines, columns=["layer", "raised", "reliance"])
    assert mechanism.channel_summary(frame) == pytest.approx((3, 0.6, 0))
    assert all(map(math.isnan, mechanism.channel_summary(pd.DataFrame())))


def test_reliance_is_compared_at_the_first_layer_of_the_seeds_that_pair():
    def channels(*reliances):
        layers = [(seed, *layer) for seed, stem in enumerate(reliances) for layer in (("stem", stem), ("end", rising))]
        return pd.DataFrame(layers, columns=["seed", "layer", "reliance"]).assign(raised=[rising] * len(layers))

    rising, falling, mixed = [1, 2, 3], [3, 2, 1], [1, 3, 2]  # Spearman's 1, -1 and .5
    change = mechanism.first_layer_reliance(channels(falling, mixed, falling), channels(rising, rising))
    assert change == pytest.approx((-2 - 0.5) / 2) and change.seeds == "2 seeds"
    assert math.isnan(mechanism.first_layer_reliance(pd.DataFrame(), channels(rising)))


def test_an_arm_keeps_its_marker_whichever_arms_stand_beside_it():
    def markers(*methods):
        frame = pd.DataFrame({"method": methods}).assign(
            setup="a", training_cpu_seconds=1, severity=5, count=1, corruption="fog", accuracy=0.4
        )
        return {line.get_gid(): line.get_marker() for line in mechanism.costs(frame).axes[0].lines}

    many = markers("none", "none_2x", "noise_8", "noise_32", "noise_only", "noise_first_layer", "gaussian", "augmix")
    assert len(set(many.values())) == len(many) == 8
    assert markers("none", "noise_32", "gaussian").items() <= many.items()


def test_a_cost_is_relative_to_independent_training_on_the_same_setup():
    lines = [("none", "a", 10), ("none", "b", 30), ("noise_only", "a", 20), ("noise_only", "b", 60)]
    frame = pd.DataFrame(lines, columns=["method", "setup", "training_cpu_seconds"]).assign(severity=5, count=1)
    frame = pd.concat(
        [frame.assign(corruption="fog", accuracy=0.4), frame.assign(corruption="shot_noise", accuracy=0.6)]
    )
    points = [
        line.get_xydata() for ax in mechanism.costs(frame).axes for line in ax.lines if line.get_gid() == "noise_only"
    ]
    assert [point.tolist() for (point,) in points] == [[2, 0.5], [2, 0.4]]

    elsewhere = mechanism.costs(frame.assign(setup=frame.method)).axes[0]
    (line,) = [line for line in elsewhere.lines if line.get_gid() == "noise_only"]
    assert line.get_xydata().tolist() == [[0, 0.5], [1, 0.5]] and "another machine" in line.get_label()


def test_the_recipe_is_the_quickest_noise_that_keeps_more_than_half_on_the_seeds_that_all_arms_have():
    arms = {"none": (0.5, 10), "noise_only": (0.54, 20), "noise_8": (0.51, 11), "noise_32": (0.53, 13)}
    arms["gaussian"] = (0.56, 10)
    lines = [(arm, seed, accuracy + seed / 10, time) for arm, (accuracy, time) in arms.items() for seed in (0, 1)]
    frame = pd.DataFrame(
        [*lines, ("noise_8", 2, 0.9, 1)], columns=["method", "seed", "accuracy", "training_cpu_seconds"]
    )
    table = mechanism.recipes(frame.assign(severity=5))
    assert table.loc["noise_32"].tolist() == pytest.approx([2, 0.03, 0.75, 1.3])
    assert mechanism.cheapest(table) == "noise_32"
    assert mechanism.cheapest(mechanism.recipes(pd.DataFrame())) is None
