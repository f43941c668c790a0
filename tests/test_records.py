"""Runs and their records."""

import math

import pytest

from divlib import Speed
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import SHIPPED, TABLES, Record, Store
from divlib.study.running.run import run

SPEC, CPU = PROFILES["smoke"].spec(Row("sd", members=2), overrides={"epochs": 1}), Speed(device="cpu")
RECORDS = sorted(SHIPPED.glob("*/*.json"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    run(SPEC, store := Store("smoke", tmp_path_factory.mktemp("runs")), CPU)
    return store


def results(record):
    return {name: record.content[name] for name in ("spec", "data", *TABLES)}


def test_a_record_holds_everything_that_the_book_shows(store):
    record = store.get(SPEC)
    severity, kinds = record.table("severity"), ("nll", "brier", "ece", "ece15", "bin_count")
    assert {kind + way for kind in kinds for way in ("", "_scaled", "_clean_t")} <= set(severity)
    assert {"entropy", "jsd", "oracle_nll", "disagreement", "member_accuracy"} <= set(severity)
    assert severity["count"].tolist() == [500] * 6 and len(record.table("corruptions")) == 95
    assert record.table("ood").score.tolist() == ["confidence", "entropy", "mutual_information"]
    assert record.spec == SPEC and record.content["data"]["train"]["size"] == 1297
    assert {"hardware", "versions", "commit"} <= record.content["environment"].keys()
    assert record.value("seconds_per_step") > 0 and math.isnan(record.value("auroc/confidence/svhn"))
    noise = record.table("corruptions").query("severity == 5 and corruption.str.endswith('noise')")
    assert record.value("accuracy/noise", 5) == pytest.approx(noise.accuracy.mean(), abs=0.01)


def test_a_record_comes_again_from_its_spec_and_from_its_weights(store, tmp_path):
    before = store.get(SPEC)
    again = run(before.spec, Store("smoke", tmp_path), CPU)
    assert results(again) == results(before)
    assert results(run(SPEC, Store("smoke", tmp_path), CPU, reevaluate=True)) == results(before)


def test_a_loss_that_is_not_finite_gives_a_diverged_record(tmp_path):
    record = run(SPEC.replace(lr=1e30), Store("smoke", tmp_path), CPU)
    assert record.diverged and math.isnan(record.value("accuracy"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:500], "is damaged"),
        (lambda text: "[]", "is not a divlib record"),
        (lambda text: text.replace('"format":1', '"format":2'), "upgrade divlib"),
        (lambda text: text.replace(SPEC.id, "0" * 12), "name must be its id"),
    ],
)
def test_a_bad_record_is_named(change, message, store, tmp_path):
    other = Store("smoke", tmp_path)
    other.folder.mkdir()
    other.own(SPEC).write_text(change(store.own(SPEC).read_text()))
    with pytest.raises(ValueError, match=message):
        other.get(SPEC)


def test_shipped_records_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        run(SPEC, Store("cpu", SHIPPED))


def test_shipped_records_belong_to_their_profile_and_come_from_committed_code():
    planned = {name: {spec.id for spec in Selection(name).specs()} for name in {path.parent.name for path in RECORDS}}
    assert RECORDS
    for path in RECORDS:
        record = Record.read(path)
        assert record.spec.id == path.stem in planned[path.parent.name]
        assert len(record.content["environment"]["commit"]) == 40
