"""The published recipe: its runs, their light checkpoints, their further readings, and what we expect of them."""

import math
import shutil

import pytest
import torch
from torch import nn

import divlib
from divlib import Speed, metrics
from divlib.datasets import content_order
from divlib.evaluation.predictor import Predictor
from divlib.evaluation.shifted import Shifted
from divlib.spec.building import build_ensemble
from divlib.study.papers.experiments import DEEP_PAIRS, PAIRS, RATES
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.study.records import SHIPPED, Record, Store, expectations
from divlib.study.records import store as stores
from divlib.study.records.results import Results
from divlib.study.running import readings
from divlib.study.running.run import run
from divlib.training.checkpoint import header_of
from divlib.training.inputs import noise_like

CPU = Speed(device="cpu")
SPEC = Selection("smoke", overrides={"epochs": 10, "lr": 1e-3, "schedule": "constant"}).spec(Row(members=2))


def stop_at(step):
    def progress(stage, done, total):
        if (stage, done) == ("training", step):
            raise KeyboardInterrupt

    return progress


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run(SPEC, store := Store("smoke", tmp_path_factory.mktemp("undisturbed")), CPU)
    return store


@pytest.fixture
def stopped(tmp_path):
    """A run that stopped twice, and so has both kinds of checkpoint."""
    store = Store("smoke", tmp_path / "runs")
    for step in (100, 125):
        with pytest.raises(KeyboardInterrupt):
            run(SPEC, store, CPU, progress=stop_at(step))
    return store


def test_the_protocol_is_the_papers_section_4_1():
    for spec in Selection("protocol").specs():
        recipe = spec.recipe
        assert (spec.backbone, spec.width, spec.architecture, spec.members) == ("resnet20", 16, "tree", 2)
        assert (recipe.epochs, recipe.schedule, recipe.weight_decay, recipe.batch_size) == (320, "constant", 2e-4, 128)
        assert (recipe.flip, recipe.padding((32, 32)), spec.shift) == (True, 4, "full")
    assert [spec.recipe.lr for spec in Selection("protocol").specs()[:2]] == [1e-4, 1e-3]


def test_the_protocols_rate_is_the_one_that_its_rule_picks(tmp_path):
    shipped = Results("protocol", Selection("protocol"), Store("protocol", tmp_path))
    rate = expectations.chosen_rate(shipped.runs)
    assert PROFILES["protocol"].settings["lr"] == (rate or 1e-4)
    assert rate or not any(shipped.runs(row) for row in PAIRS[1:])


def test_the_light_checkpoint_is_used_only_when_the_full_one_is_lost(stopped, undisturbed, tmp_path):
    full, light = stopped.own(SPEC, ".checkpoint"), stopped.own(SPEC, ".light")
    assert light.stat().st_size < full.stat().st_size / 4
    moved = Store("smoke", shutil.copytree(stopped.root, tmp_path / "moved"))
    moved.own(SPEC, ".checkpoint").unlink()
    step = header_of(light).position.step

    calm, kept, restarted = undisturbed.get(SPEC), run(SPEC, stopped, CPU), run(SPEC, moved, CPU)
    assert (kept.content["restarts"], restarted.content["restarts"]) == ([], [step]) and step >= 100
    assert kept.content["curve"] == calm.content["curve"] != restarted.content["curve"]
    assert restarted.table("curve").loss[:5].equals(calm.table("curve").loss[:5])
    assert restarted.value("accuracy") == pytest.approx(calm.value("accuracy"), abs=0.03)
    assert not list(moved.folder.glob("*.light"))


def test_a_shipped_light_checkpoint_serves_unless_the_run_is_fresh(stopped, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "LIGHT_CHECKPOINTS", stopped.folder)
    assert run(SPEC, Store("smoke", tmp_path / "new"), CPU).content["restarts"]
    assert stopped.own(SPEC, ".light").exists()
    assert not Store("smoke", tmp_path / "new", fresh=True).light_checkpoints(SPEC)


def test_shipped_light_checkpoints_are_those_of_unfinished_protocol_runs():
    unfinished = {x.id for x in Selection("protocol").specs() if not (SHIPPED / "protocol" / f"{x.id}.json").exists()}
    assert {path.stem for path in stores.LIGHT_CHECKPOINTS.glob("*.light")} <= unfinished


def test_every_fifth_epoch_has_test_scores_and_the_last_are_the_records(undisturbed):
    record = undisturbed.get(SPEC)
    tested = record.table("curve").set_index("epoch").filter(like="test_").dropna()
    assert tested.index.tolist() == [5, 10]
    final = {f"test_{name}_{s}": record.value(name, s) for s in (0, 5) for name in ("accuracy", "ece", "nll")}
    assert tested.loc[10].to_dict() == pytest.approx(final, rel=1e-4)


def test_the_temperature_that_stops_early_falls_short_of_the_optimum():
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(2000, 10, generator=random, dtype=torch.float64)
    labels = torch.multinomial(logits.softmax(-1), 1, generator=random)[:, 0]
    overconfident = (5 * logits).softmax(-1)
    assert metrics.fit_temperature(overconfident, labels) == pytest.approx(5, rel=0.1)
    assert 1.5 < readings.stopped_temperature(overconfident, labels) < 2.5


def test_on_a_public_resnet_the_fit_stops_where_the_script_does(reference_resnet, cifar10):
    shifted = Shifted(cifar10.test, content_order(cifar10.test.images), sliced=True)
    model = divlib.DeepEnsemble.from_members([reference_resnet])
    found = readings.stopped_early(model, shifted, [5]).iloc[0]
    assert (found.temperature, found.ece, found.nll) == pytest.approx((1.85, 0.251, 1.995), rel=0.04)


def test_misprepared_images_reach_the_network_unnormalised_or_normalised_twice():
    images = torch.randint(256, (4, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    normalize, slips = divlib.backbone("resnet8", 10).normalize, readings.misprepared(images)
    assert torch.allclose(normalize(slips["unnormalised"] / 255), images / 255, atol=1e-5)
    assert torch.allclose(normalize(slips["twice"] / 255), normalize(normalize(images / 255)), atol=1e-5)
    assert Predictor(divlib.TreeNet(divlib.backbone("resnet8", 10), 2))(slips["twice"])[1].shape == (4, 10)


@pytest.mark.parametrize("kind", [divlib.DeepEnsemble, divlib.TreeNet, divlib.BatchEnsemble])
def test_weak_noise_is_uniform_after_the_normalisation(kind):
    network, images = divlib.backbone("resnet8", 10), torch.zeros(8, 3, 8, 8)
    weak, uniform = (
        noise_like(images, divlib.Recipe(noise_source=x), 0, None, kind(network, 2)) for x in ("weak", "uniform")
    )
    assert torch.allclose(network.normalize(weak), uniform, atol=1e-5)


def test_the_mnist_network_is_the_authors():
    single, pair = (
        build_ensemble(
            Selection("cpu").spec(Row(method, "fdl", "mnist", members, "convnet", filters=256)), 10, (1, 28, 28)
        )
        for method, members in (("single", 1), ("fdl", 2))
    )
    theirs = nn.Sequential(
        nn.Conv2d(1, 256, 3, 2, 1),
        nn.BatchNorm2d(256),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(49 * 256, 10),
    )
    theirs.load_state_dict(dict(zip(theirs.state_dict(), single.branches[0].state_dict().values(), strict=True)))
    images = torch.rand(3, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(single(images)[0], theirs((images - 0.1307) / 0.3081), atol=1e-4)
    assert single.branches[0].conv.weight.std().item() == pytest.approx(1 / math.sqrt(27), rel=0.1)
    first, second = (member.conv for member in pair.branches)
    assert first.weight.std().item() == pytest.approx(math.sqrt(2 / (9 * 128)), rel=0.1)
    assert not first.bias.any() and not torch.equal(first.weight, second.weight)


def made_up(**values):
    """A record with these values of the severity table, the same when clean and at severity 5."""
    early = {name: [values.pop(f"{name}_stopped_early", 0)] * 2 for name in ("ece", "nll")}
    curve = {"test_accuracy_5": [0.0, None, *[values.pop("late", 0)] * 10]}
    severity = {"severity": [0, 5]} | {name: [value] * 2 for name, value in values.items()}
    return Record(
        {
            "id": "",
            "status": "finished",
            "severity": severity,
            "stopped_early": {"severity": [0, 5], **early},
            "curve": curve,
        }
    )


@pytest.mark.parametrize(
    ("printed", "default", "rate", "held"),
    [(0.85, 0.905, 1e-3, True), (0.899, 0.909, 1e-4, False), (0.88, 0.87, 1e-4, False), (0.85, 0.89, 1e-3, False)],
)
def test_the_rate_follows_the_independent_arms_clean_accuracy(printed, default, rate, held):
    records = {RATES[0]: {0: made_up(accuracy=printed)}}
    assert expectations.chosen_rate(lambda row: records.get(row, {})) is None
    records[RATES[1]] = {0: made_up(accuracy=default)}
    assert expectations.chosen_rate(lambda row: records.get(row, {})) == rate
    assert [one.held for one in expectations.of_the_protocol(lambda row: records.get(row, {}))] == [held, None, None]


@pytest.mark.parametrize(("late", "nll", "held"), [(0.52, 1.7, [True, True]), (0.51, 1.0, [False, False])])
def test_the_protocol_expects_a_gain_and_a_fit_that_stopped_early(late, nll, held):
    others = {"ece": 0.4, "ece_clean_t": 0.3, "ece_scaled": 0.03, "nll": 3, "nll_clean_t": 2.4, "nll_scaled": 1.3}
    records = {
        PAIRS[0]: {0: made_up(late=0.5, ece_stopped_early=0.22, nll_stopped_early=1.9, **others)},
        PAIRS[1]: {0: made_up(late=late, ece_stopped_early=0.2, nll_stopped_early=nll, **others)},
    }
    assert [one.held for one in expectations.of_the_protocol(lambda row: records.get(row, {}))[1:]] == held


def test_the_fresh_pairs_decide_only_when_all_eight_are_in():
    records = {}
    for (_, sd, control), gain, count in ((PAIRS, 0.030, 5), (DEEP_PAIRS, 0.050, 3)):
        records[control] = {seed: made_up(accuracy=0.5, ece_clean_t=0.2) for seed in range(count)}
        records[sd] = {seed: made_up(accuracy=0.5 + gain / 4, ece_clean_t=0.2 + seed / 100) for seed in range(count)}
    accuracy, calibration = expectations.of_the_fresh_pairs(records.get)
    assert (accuracy.held, calibration.held) == (True, False) and accuracy.figures["mean"] == pytest.approx(0.25)
    del records[sd][2]
    assert [one.held for one in expectations.of_the_fresh_pairs(records.get)] == [None, None]
