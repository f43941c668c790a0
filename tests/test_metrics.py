from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk
from torchmetrics.functional.classification import multiclass_calibration_error

from divlib import metrics

seeds = st.integers(0, 9999)


def draw(seed, images=60, classes=5, members=3, scale=2.0):
    """The last class never occurs."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes - 1, size=images)
    logits = scale * (random.normal(size=(members, images, classes)) + np.eye(classes)[labels])
    return special.softmax(logits, axis=-1), labels


@given(seeds, st.sampled_from([1, 15, 100]))
def test_scores_match_scikit_learn_and_torchmetrics(seed, bins):
    members, y = draw(seed)
    p = members.mean(0)
    assert metrics.accuracy(p, y) == pytest.approx(sk.accuracy_score(y, p.argmax(1)))
    assert metrics.nll(p, y) == pytest.approx(sk.log_loss(y, p, labels=range(5)))
    assert metrics.brier(p, y) == pytest.approx(sum(sk.mean_squared_error(y == k, p[:, k]) for k in range(5)))
    expected = multiclass_calibration_error(torch.tensor(p), torch.tensor(y), 5, bins).item()
    assert metrics.ece(torch.tensor(p), list(y), bins) == pytest.approx(expected, abs=1e-6)


def test_bins_are_closed_on_the_right():
    count, _, _ = metrics.reliability([[1.0, 0.0], [0.5, 0.5], [0.75, 0.25]], [0, 0, 0], bins=4)
    assert count.tolist() == [0, 1, 1, 1]
    assert metrics.ece([[1.0, 0.0], [1.0, 0.0]], [0, 1]) == 0.5
    assert np.isfinite(metrics.nll([[1.0, 0.0]], [1]))


@given(seeds, st.integers(1, 50), st.integers(1, 50))
def test_detection_matches_scikit_learn_with_ties(seed, known, unknown):
    random = np.random.default_rng(seed)
    inside, outside = random.normal(1, size=known).round(1), random.normal(size=unknown).round(1)
    truth, scores = [1] * known + [0] * unknown, [*inside, *outside]
    assert metrics.auroc(inside, outside) == pytest.approx(sk.roc_auc_score(truth, scores))
    fpr, tpr, _ = sk.roc_curve(truth, scores, drop_intermediate=False)
    assert metrics.fpr_at_95_tpr(inside, outside) == pytest.approx(fpr[tpr >= 0.95][0])


@given(seeds, st.integers(2, 5))
def test_diversity_matches_plain_versions(seed, count):
    members, y = draw(seed, members=count)
    mean = members.mean(0)
    assert metrics.entropy(mean) == pytest.approx(stats.entropy(mean, axis=1, base=5).mean())
    assert metrics.jsd(members) == pytest.approx(np.mean([stats.entropy(p, mean, axis=1) for p in members]))
    assert metrics.oracle_nll(members, y) == pytest.approx(np.min(-np.log(members[:, range(60), y]), axis=0).mean())
    pairs = [a != b for a, b in combinations(members.argmax(-1), 2)]
    assert metrics.disagreement(members) == pytest.approx(np.mean(pairs))


@given(seeds, st.sampled_from([0.0, 0.01, 1, 30, 3000]), st.integers(1, 40))
def test_no_temperature_on_a_grid_beats_the_fitted_one(seed, scale, images):
    (p,), y = draw(seed, images, members=1, scale=scale)
    fitted = metrics.fit_temperature(p, y)
    losses = [metrics.nll(metrics.apply_temperature(p, t), y) for t in (fitted, 1, *np.geomspace(0.5, 100, 9))]
    assert fitted > 0
    assert losses[0] <= min(losses) + 1e-9


def test_recovers_a_known_temperature():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(20_000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert metrics.fit_temperature(special.softmax(3 * logits, axis=1), labels) == pytest.approx(3, rel=0.03)


def test_a_fold_is_scaled_without_its_own_labels():
    (p,), y = draw(0, members=1)
    other = np.where(np.arange(60) % 5 == 0, (y + 1) % 5, y)
    first, second = metrics.cross_validated_scaling(p, y), metrics.cross_validated_scaling(p, other)
    assert torch.equal(first[::5], second[::5])
    assert not torch.allclose(first[1::5], second[1::5])


@pytest.mark.parametrize("metric", [metrics.accuracy, metrics.nll, metrics.brier, metrics.ece, metrics.fit_temperature])
@pytest.mark.parametrize(
    ("probs", "labels", "message"),
    [
        ([[2.0, -1.0]], [0], "logits"),
        ([[0.2, 0.3]], [0], "logits"),
        ([[np.nan, 1.0]], [0], "NaN"),
        ([[0.5, 0.5]], [2], r"0\.\.1"),
        ([[0.5, 0.5]], [0, 1], "one for each image"),
        ([], [], "empty"),
    ],
)
def test_refuses(metric, probs, labels, message):
    with pytest.raises(ValueError, match=message):
        metric(probs, labels)
