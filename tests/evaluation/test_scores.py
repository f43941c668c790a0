import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score
from torch.utils.data import DataLoader, TensorDataset

import divlib
from divlib import metrics
from divlib.datasets import Split, content_order
from divlib.evaluation import pool, shifted


@pytest.fixture(scope="module")
def model(digits):
    model = divlib.TreeNet(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=4), 3)
    divlib.fit(model, digits.train, divlib.Recipe(epochs=2, batch_size=64, lr=2e-2), speed=divlib.Speed(device="cpu"))
    return model


def test_scores_equal_those_of_the_plain_model_with_a_last_partial_batch(model, digits, monkeypatch):
    monkeypatch.setattr(shifted, "CHUNK_BYTES", 64 * 48)
    test, unfamiliar = digits.test[:101], 255 - digits.test.images[:50]
    scores = divlib.evaluate(model, test, shift=False, ood={"negatives": unfamiliar})
    row, probs, members = (
        scores.severity.iloc[0],
        model.predict_proba(test.images),
        model(test.images / 255).softmax(-1),
    )
    assert row["count"] == sum(row.bin_count) == 101
    assert row.nll == pytest.approx(log_loss(test.labels, probs.numpy()), abs=1e-5)
    assert row.member_accuracy == [metrics.accuracy(p, test.labels) for p in members]
    assert row.jsd == pytest.approx(metrics.jsd(members), abs=1e-5)
    assert row.oracle_nll == pytest.approx(metrics.oracle_nll(members, test.labels), abs=1e-5)
    confidence = torch.cat([probs, model.predict_proba(unfamiliar)]).amax(1)
    assert scores.ood.auroc[0] == pytest.approx(roc_auc_score([1] * 101 + [0] * 50, confidence), abs=1e-3)
    assert [sum(h) for h in scores.ood.out_histogram] == [50] * 3


def test_probabilities_that_wait_on_disk_give_the_metrics_own_scores(model, digits, monkeypatch):
    monkeypatch.setattr(pool, "IN_MEMORY", 1000)
    monkeypatch.setattr(pool, "AT_ONCE", 170)
    test = digits.test[content_order(digits.test.images)[:203]]
    row, probs = divlib.evaluate(model, test, shift=False).severity.iloc[0], model.predict_proba(test.images)
    assert row.temperature == pytest.approx(metrics.fit_temperature(probs, test.labels), abs=1e-5)
    assert row.entropy == pytest.approx(metrics.entropy(probs), abs=1e-5)
    for suffix, p in {"": probs, "_scaled": metrics.cross_validated_scaling(probs, test.labels)}.items():
        for name in ("nll", "brier", "ece"):
            assert row[name + suffix] == pytest.approx(getattr(metrics, name)(p, test.labels), abs=1e-5)


def test_slices_follow_content_not_order(model, digits):
    test = digits.test[:200]
    first, second = (divlib.evaluate(model, t, shift="sliced") for t in (test, test[torch.arange(200).flip(0)]))
    pd.testing.assert_frame_equal(first.severity, second.severity)
    assert first.severity["count"].tolist() == [200] * 6
    part = test[content_order(test.images)[divlib.CORRUPTIONS.index("fog") :: 19]]
    expected = metrics.nll(model.predict_proba(divlib.corrupt(part.images, "fog", 4)), part.labels)
    assert first.corruptions.set_index(["corruption", "severity"]).nll["fog", 4] == pytest.approx(expected, abs=1e-5)


def test_ready_made_corruptions_replace_generated_ones_and_the_models_temperature_is_used(model, digits, monkeypatch):
    monkeypatch.setattr(model, "temperature", 3.0)
    test = digits.test[:30]
    table = divlib.evaluate(model, test, corrupted=lambda *_: Split(test.images, test.labels)).to_frame()
    assert table["count"].tolist() == [30] + [570] * 5
    assert table.nll_clean_t.tolist() == pytest.approx([metrics.nll(model.predict_proba(test.images), test.labels)] * 6)


def test_a_bare_network_is_scored_as_it_is_and_left_as_it_was(digits):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10), torch.nn.Dropout())
    nll = divlib.evaluate(network, digits.test, shift=False).to_frame().nll[0]
    assert network.training
    expected = torch.nn.functional.cross_entropy(network.eval()(digits.test.images / 255), digits.test.labels)
    assert nll == pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("function", [divlib.fit, divlib.calibrate])
def test_a_bare_network_is_refused_with_the_remedy(function, digits):
    with pytest.raises(ValueError, match=r"not a Linear: .*from_members"):
        function(torch.nn.Linear(64, 10), digits.test)


def test_unfamiliar_images_may_come_in_any_form(model, digits):
    images, labels = 255 - digits.test.images[:30], digits.test.labels[:30] - 5
    labelled = TensorDataset(images / 255, labels)
    forms = [images, (images, labels), Split(images, labels), labelled, TensorDataset(images)]
    forms += [DataLoader(labelled, 8), DataLoader(images, 8), DataLoader(TensorDataset(images), 8)]
    table = divlib.evaluate(model, digits.test[:30], shift=False, ood=dict(enumerate(forms))).ood
    assert len(table) == 3 * len(forms) and table.groupby("score").auroc.nunique().tolist() == [1, 1, 1]
