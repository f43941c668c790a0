"""Prediction sets, abstention and the flag for unfamiliar images keep the rates that they promise."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.neighbors import NearestNeighbors
from torch import nn

import divlib
from divlib import metrics
from divlib.datasets import Split
from divlib.evaluation.calibration import Evidence
from divlib.evaluation.decisions import Rules
from divlib.evaluation.prediction import predictions
from divlib.evaluation.predictor import Predictor
from divlib.metrics.decisions import abstention_threshold, conformal_quantile, images_needed, set_thresholds


def drawn(count, seed, shares=(0.7, 0.22, 0.08), skill=2.5):
    """Overconfident probabilities that favour the common classes, and their labels."""
    random, shares = torch.Generator().manual_seed(seed), torch.tensor(shares, dtype=torch.float64)
    labels = shares.multinomial(count, replacement=True, generator=random)
    logits = torch.randn(count, len(shares), generator=random) + skill * torch.eye(len(shares))[labels] + shares.log()
    return (2 * logits).softmax(-1), labels


def true(probs, labels):
    return probs[torch.arange(len(labels)), labels]


@given(st.integers(1, 200), st.integers(1, 99))
def test_the_quantile_is_the_lowest_that_covers_a_left_out_score(count, percent):
    scores = torch.arange(count + 1.0)
    others = (torch.cat([scores[:i], scores[i + 1 :]]) for i in range(count + 1))
    quantiles = torch.tensor([conformal_quantile(rest, percent / 100) for rest in others])
    assert (scores <= quantiles).sum() == -(-(count + 1) * percent // 100)
    assert quantiles[0].isfinite() == (count >= images_needed(percent / 100))


@pytest.mark.filterwarnings("ignore:WARNING. your conformalization dataset has less labels")
@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_sets_equal_mapies_for_each_class(coverage):
    classification = pytest.importorskip("mapie.classification")
    from sklearn.linear_model import LogisticRegression

    (probs, labels), (fresh, _) = drawn(903, 0), drawn(500, 1)
    given_probs = LogisticRegression().fit(probs.numpy(), labels.numpy())
    given_probs.predict_proba = np.asarray
    ours = fresh >= set_thresholds(true(probs, labels), labels, 3, coverage)
    for label in range(3):
        mapie = classification.SplitConformalClassifier(given_probs, coverage, "lac", prefit=True)
        mapie.conformalize(probs[labels == label].numpy(), labels[labels == label].numpy())
        assert ours[:, label].tolist() == mapie.predict_set(fresh.numpy())[1][:, label, 0].tolist()


def test_over_many_splits_every_class_is_covered_with_the_temperature_fitted_on_the_same_images():
    fresh, truth = drawn(6000, 1000)
    covered = []
    for seed in range(200):
        probs, labels = drawn(300, seed)
        temperature = metrics.fit_temperature(probs, labels)
        known, new = (metrics.apply_temperature(p, temperature) for p in (probs, fresh))
        hits = true(new, truth) >= set_thresholds(true(known, labels), labels, 3, 0.9)[truth]
        covered.append([hits[truth == label].double().mean() for label in range(3)])
    assert all(0.89 <= share <= 0.93 for share in torch.tensor(covered).mean(0))


def test_small_classes_share_a_threshold_or_are_in_every_set():
    labels, probability = torch.tensor([0] * 9 + [1] * 5 + [2] * 4), torch.arange(1, 19, dtype=torch.float64) / 20
    assert set_thresholds(probability, labels, 4, 0.9).tolist() == [0.05, 0.5, 0.5, 0.5]
    assert set_thresholds(probability[:-1], labels[:-1], 3, 0.9).tolist() == [0.05, -math.inf, -math.inf]


def test_over_many_splits_the_answers_keep_their_error_rate():
    fresh, truth = drawn(20_000, 1000, skill=1.5)
    confidence, wrong = fresh.amax(1), (fresh.argmax(1) != truth).double()
    errors, answered = [], []
    for seed in range(200):
        probs, labels = drawn(1500, seed, skill=1.5)
        kept = confidence > abstention_threshold(probs.amax(1), probs.argmax(1) == labels, 0.05)
        errors.append(wrong[kept].sum() / kept.sum().clamp_min(1))
        answered.append(kept.double().mean())
    assert wrong.mean() > 0.15 and np.mean(answered) > 0.25
    assert (torch.tensor(errors) > 0.05).double().mean() <= 0.05


@pytest.mark.parametrize(("count", "mistakes"), [(103, 0), (104, 0), (400, 9), (400, 10)])
def test_it_answers_everything_only_if_an_exact_test_allows(count, mistakes):
    threshold = abstention_threshold(torch.linspace(1, 0.5, count), torch.arange(count) >= mistakes, 0.05)
    assert threshold == (0 if binomtest(mistakes, count, 0.05, "less").pvalue <= 0.005 else math.inf)


@pytest.fixture(scope="module")
def networks(digits):
    def trained(seed):
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Flatten(), nn.Linear(64, 24), nn.ReLU(), nn.Linear(24, 10))
        optimizer = torch.optim.Adam(network.parameters(), 0.02)
        for _ in range(40):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(digits.test.images / 255), digits.test.labels).backward()
            optimizer.step()
        return network

    return [trained(0), trained(1)]


def calibrated(networks, validation):
    return divlib.calibrate(divlib.DeepEnsemble.from_members(networks), validation)


def test_calibrate_changes_no_weight_and_is_saved_with_the_model(networks, digits, tmp_path):
    model, validation = calibrated(networks, digits.train[:300]), digits.train[:300]
    mean = sum(network(validation.images / 255).softmax(1) for network in networks) / 2
    assert model.temperature == pytest.approx(metrics.fit_temperature(mean, validation.labels), rel=1e-4)
    divlib.save(model, tmp_path / "model.safetensors")
    loaded = divlib.load(tmp_path / "model.safetensors", networks[0])
    assert all(map(torch.equal, Evidence.of(loaded), Evidence.of(model))) and loaded.shape == (1, 8, 8)
    assert all(
        map(
            torch.equal,
            Evidence.of(calibrated(networks, validation[torch.randperm(300)]))[1:2],
            Evidence.of(model)[1:2],
        )
    )


@pytest.mark.filterwarnings("ignore:no validation image")
@pytest.mark.parametrize("mistakes, expected", [(0, 1), (1, 0.7071), (3, 0.5)])
def test_a_few_narrow_mistakes_do_not_make_a_model_sure_of_everything(mistakes, expected):
    network = nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False))  # the logits are the two pixels
    nn.init.eye_(network[1].weight)
    clear = [[200 + index, 0] for index in range(30)]
    narrow = [[100, 105 + index] for index in range(mistakes)]
    images = torch.tensor(clear + narrow, dtype=torch.uint8).view(-1, 1, 1, 2)
    labels = torch.zeros(len(images), dtype=torch.long)
    assert metrics.fit_temperature(network(images / 255).softmax(1), labels) < 0.2
    assert calibrated([network], (images, labels)).temperature == pytest.approx(expected, abs=1e-4)


def test_strangeness_is_the_distance_to_the_nearest_validation_features(networks, digits):
    validation, new = digits.train[:200], digits.train.images[200:260]
    model = calibrated(networks, validation)
    known, unknown = (
        nn.functional.normalize(torch.cat([network[:-1](x / 255) for network in networks], 1)).detach()
        for x in (validation.images, new)
    )
    nearest, rules = (
        NearestNeighbors(n_neighbors=5).fit(known),
        Rules(Evidence.of(model), model.classes, None, None, 0.05),
    )
    assert sorted(rules.evidence.strangeness.tolist()) == pytest.approx(
        sorted(nearest.kneighbors()[0].mean(1)), abs=1e-4
    )
    found = predictions(Predictor(model), new, rules)["strangeness"]
    assert found.tolist() == pytest.approx(nearest.kneighbors(unknown)[0].mean(1), abs=1e-4)


def test_over_many_splits_false_alarms_keep_their_rate_and_blank_images_are_flagged(networks, digits):
    alarms, blank = [], torch.tensor([0, 128, 255]).byte().view(3, 1, 1, 1).expand(3, 1, 8, 8)
    for seed in range(25):
        shuffled = digits.train[torch.randperm(len(digits.train), generator=torch.Generator().manual_seed(seed))]
        model = calibrated(networks, shuffled[:199])
        images = torch.cat([blank, shuffled.images[199:]])
        flags = predictions(Predictor(model), images, Rules(Evidence.of(model), model.classes, None, None, 0.05))
        assert flags["unfamiliar"][:3].all()
        alarms.append(flags["unfamiliar"][3:].double().mean())
    assert 0.035 <= np.mean(alarms) <= 0.057


def test_copies_and_groups_count_once_and_too_few_images_are_said_to_be(networks, digits):
    part = digits.train[:120]
    assert len(Evidence.of(calibrated(networks, part[torch.arange(360) % 120])).labels) == 120
    model = calibrated(networks, Split(part.images, part.labels, torch.arange(120) // 15))
    rules = Rules(Evidence.of(model), model.classes, 0.9, 0.05, 0.05)
    sets, answers, flags = rules.shortfalls()
    assert "in every set" in sets and "too small" in answers and "there are 8" in answers and "takes 19" in flags
    found = predictions(Predictor(model), digits.train.images[200:220], rules)
    assert found["set"].all() and found["abstain"].all() and not found["unfamiliar"].any()


def test_evidence_that_is_missing_damaged_or_stale_is_refused(networks, digits):
    with pytest.raises(ValueError, match="has not been calibrated"):
        Evidence.of(divlib.DeepEnsemble.from_members(networks))
    model = calibrated(networks, digits.train[:200])
    whole = model.calibration
    for name in Evidence._fields:
        model.calibration = {key: values for key, values in whole.items() if key != name}
        with pytest.raises(ValueError, match="damaged calibration"):
            Evidence.of(model)
    model.calibration, model.temperature = whole, 3.0
    with pytest.raises(ValueError, match="another temperature"):
        Evidence.of(model)
