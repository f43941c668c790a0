"""Runs and their records."""

import json
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import divlib
from divlib import Speed
from divlib.study.papers.experiments import EXPERIMENTS, PRESETS
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import SHIPPED, TABLES, Record, Store
from divlib.study.records.measures import QUANTITIES
from divlib.study.records.results import Results
from divlib.study.records.store import MODELS
from divlib.study.records.tidy import KEYS
from divlib.study.running.run import run

SPEC, CPU = Selection("smoke", overrides={"epochs": 1}).spec(Row("sd", members=2)), Speed(device="cpu")
STORED = Path(__file__).parents[1] / "stored/format-1"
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
        (lambda text: text.replace('"finished"', '"done"'), "status"),
        (lambda text: text.replace('"lr":0.02', '"lr":0.03'), "its spec has the id"),
        (lambda text: text.replace('"nll_scaled":', '"other":'), "nll_scaled"),
        (lambda text: text.replace('"hardware":', '"other":'), "hardware"),
        (lambda text: text.replace('"accuracy":[0.', '"accuracy":[52.', 1), "<= 1.*accuracy"),
        (lambda text: text.replace('"jsd":[', '"jsd":[0,'), "differ in length"),
        (lambda text: (STORED / "record.json").read_text(), "name must be its id"),
    ],
)
def test_a_bad_record_is_named_and_left_out(change, message, store, tmp_path):
    other = Store("smoke", tmp_path)
    other.folder.mkdir()
    other.own(SPEC).write_text(change(store.own(SPEC).read_text()))
    with pytest.warns(UserWarning, match=f"{SPEC.id}.json.*{message}.*going on without it"):
        assert other.get(SPEC) is None


def test_a_truncated_record_is_kept_aside_and_made_again(store, tmp_path):
    other = Store("smoke", tmp_path)
    other.folder.mkdir()
    other.own(SPEC).write_text("{")
    with pytest.warns(UserWarning, match="is damaged"):
        assert results(run(SPEC, other, CPU)) == results(store.get(SPEC))
    assert other.own(SPEC, ".unreadable").read_text() == "{"


@settings(max_examples=150)
@given(st.data())
def test_a_mangled_record_is_refused_or_can_be_used(store, tmp_path_factory, data):
    content = parent = json.loads(store.own(SPEC).read_text())
    while True:
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(min(len(parent), 3))))
        if not (isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 3))):
            break
        parent = parent[key]
    parent[key] = data.draw(st.sampled_from([..., None, -1, 1e308, "x", True, [], {}, [[]], {"a": 1}]))
    if parent[key] is ...:
        del parent[key]
    (path := tmp_path_factory.getbasetemp() / "mangled.json").write_text(json.dumps(content))
    try:
        record = Record.read(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert record.spec.id == SPEC.id and record.setup and all(record.table(name).ndim == 2 for name in TABLES)
        assert all(isinstance(record.value(name, 5), int | float) for name in (*QUANTITIES, "accuracy/noise"))


@pytest.mark.parametrize(
    "text", ["auroc/entrpy", "acuracy", "accuracy/nois", "auroc/entropy/tiny", "jsd/noise", "member0_accuracy"]
)
def test_a_misspelt_measure_is_an_error(text, store):
    with pytest.raises(ValueError, match=r"did you mean|too many parts"):
        store.get(SPEC).value(text)


def test_an_older_record_lacks_the_newer_measures(store):
    old, new = Record.read(STORED / "record.json"), store.get(SPEC)
    assert math.isnan(old.value("remeasured_plain_accuracy")) and math.isnan(
        old.value("auroc/confidence/tinyimagenet64")
    )
    assert (
        old.table("bands").empty and len(new.table("bands")) == 14 and 0 < new.value("remeasured_plain_accuracy", 5) < 1
    )


def test_the_obvious_filter_finds_the_books_runs_and_no_ablation(tmp_path):
    frame = divlib.load_records("cpu", tmp_path)
    found = frame.query("method == 'sd' and architecture == 'tree' and dataset == 'cifar10' and members == 5")
    runs = Results("cpu", Selection("cpu"), Store("cpu", tmp_path)).runs(Row("sd"))
    assert dict(zip(found.seed, found.id, strict=True)) == {seed: record.id for seed, record in runs.items()}
    assert found.query("severity == 5").accuracy.tolist() == [record.value("accuracy", 5) for record in runs.values()]
    assert frame.id.nunique() == len(list(SHIPPED.glob("cpu/*.json"))) and not frame.duplicated(KEYS[1:]).any()
    assert {"tree/split2", "tree/resnet44", "vgg16"} <= set(frame.architecture) and "sd_512" in set(frame.method)


def test_a_changed_setting_is_named_as_a_variant(store):
    frame = divlib.load_records("smoke", store.root)
    assert frame.loc[0, KEYS].tolist() == [SPEC.id, "sd/epochs=1", "tree", "digits", 2, "epochs=1", 0, 0]


def test_shipped_records_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        run(SPEC, Store("cpu", SHIPPED))


def test_shipped_records_belong_to_their_profile_and_come_from_committed_code():
    """Runs with ADP against the averaged loss are the rows of the book at `--set lambda_adp=1`."""
    selections = [
        Selection(path.name, overrides=changes) for path in SHIPPED.iterdir() for changes in ({}, {"lambda_adp": 1})
    ]
    planned = {
        (selection.profile, spec.id) for selection in selections for spec in selection.specs([*EXPERIMENTS, *PRESETS])
    }
    assert RECORDS
    for path in RECORDS:
        record = Record.read(path)
        assert record.id == path.stem and (path.parent.name, record.id) in planned
        assert len(record.content["environment"]["commit"]) == 40


def test_a_misspelt_records_folder_is_an_error_but_the_default_may_be_absent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert divlib.load_records("smoke").empty
    with pytest.raises(ValueError, match="there is no records folder rnus"):
        divlib.load_records("smoke", "rnus")


def test_your_own_weights_load_by_their_records_id(store, digits):
    (line,) = divlib.load_records("smoke", store.root).query("severity == 0").itertuples()
    probs = divlib.load_trained(line.id, store.root).predict_proba(digits.test.images)
    assert line.has_weights and (line.epochs, line.backbone) == (1, "resnet8")
    assert divlib.metrics.nll(probs, digits.test.labels) == pytest.approx(line.nll, rel=1e-4)
    with pytest.raises(ValueError, match="no run '000924d58821' has weights"):
        divlib.load_trained("000924d58821", store.root)


def test_the_shipped_models_are_those_of_seed_0_of_the_pairs_and_are_small(tmp_path):
    for profile in ("overnight", "protocol"):
        frame = divlib.load_records(profile, tmp_path)
        first = {spec.id for spec in Selection.of(profile, {"seed": 0}).specs(["pairs"])} & set(frame.id)
        assert (
            set(frame[frame.has_weights.astype(bool)].id)
            == first
            == {path.stem for path in MODELS.glob(f"{profile}/*")}
        )
    assert 0 < sum(path.stat().st_size for path in MODELS.glob("*/*")) < 10e6


def test_shipped_weights_score_as_their_record_says(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DIVLIB_DATA", str(real_data))
    spec, store = Selection("overnight").spec(Row("sd", members=2)), Store("overnight", tmp_path)
    before, again = store.get(spec), run(spec, store, CPU, reevaluate=True)
    assert again.table("severity").accuracy.tolist() == pytest.approx(
        before.table("severity").accuracy.tolist(), abs=0.003
    )
    assert "reevaluated" in again.content and store.scorable(spec)


def test_shipped_weights_never_replace_the_record_of_a_run_that_you_trained(tmp_path):
    spec, store = Selection("overnight").spec(Row("sd", members=2)), Store("overnight", tmp_path)
    assert store.scorable(spec) and not Store("overnight", tmp_path, fresh=True).scorable(spec)
    shipped = store.get(spec).content
    Record(shipped | {"cost": shipped["cost"] | {"wall_seconds": 1.0}}).write(store.own(spec))
    assert not store.scorable(spec)


def test_a_record_of_the_unpadded_mnist_network_still_loads_and_is_no_row_of_the_table(tmp_path):
    record = Record.read(STORED / "convnet-record.json")
    record.write(tmp_path / f"cpu/{record.id}.json")
    (method,) = set(divlib.load_records("cpu", tmp_path).query("id == @record.id").method)
    assert method.startswith("fdl") and "backbone=convnet" in method
