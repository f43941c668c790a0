"""The numbers behind the chapter on why noise helps."""

import pytest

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
