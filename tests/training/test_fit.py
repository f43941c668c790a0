import copy
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import GoogLeNet
from torchvision.transforms import functional as T

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet, fit, regularizers
from divlib.datasets.augment import augment
from divlib.training.batches import Batches
from divlib.training.step import adversarial, objective

CPU = Speed(device="cpu")
QUICK = Recipe(epochs=2, batch_size=32, lr=1e-2)
UNSEEDABLE = random.Random(0).random  # a transform's own generator, out of divlib's reach


def small():
    return divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=4)


@pytest.fixture
def train(digits):
    return digits.train[:100]


def assert_same_weights(first, second, tolerance=0):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble, FDLEnsemble])
def test_learns(kind, digits):
    model = kind(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=8), 2)
    regularizer = "none" if kind is FDLEnsemble else "sd"
    curve = fit(model, digits.train, Recipe(epochs=3, batch_size=64, lr=3e-2, crop=0, regularizer=regularizer))
    assert curve.cross_entropy.iloc[-1] < curve.cross_entropy.iloc[0] / 2
    assert divlib.metrics.accuracy(model.predict_proba(digits.test.images), digits.test.labels) > 0.8


def test_an_independent_deep_ensemble_equals_single_runs(train):
    ensemble, single = DeepEnsemble(small(), 4), DeepEnsemble(small(), 1)
    single.branches[0] = copy.deepcopy(ensemble.branches[2])
    for model in (ensemble, single):
        fit(model, train, replace(QUICK, weight_decay=0.05), speed=CPU)
    assert_same_weights(ensemble.branches[2], single.branches[0], 1e-5)


def test_equals_a_plain_torch_loop(train):
    """Full batches, so that their order does not matter; float32 sums in another order set the tolerance."""
    model = DeepEnsemble(small(), 1)
    plain = copy.deepcopy(model.branches[0]).to(memory_format=torch.contiguous_format)
    fit(model, train, Recipe(epochs=10, batch_size=100, crop=0), speed=CPU)
    optimizer = torch.optim.Adam(plain.parameters(), weight_decay=2e-4, foreach=False)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=10, cycle_momentum=False)
    for step in range(10):
        assert Recipe().rate(1e-3, step, 10, 0) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.zero_grad()
        F.cross_entropy(plain(train.images / 255), train.labels).backward()
        optimizer.step()
        schedule.step()
    assert_same_weights(model.branches[0], plain, 3e-4)


@pytest.mark.parametrize("loss", ["mean", "sum", "ensemble"])
def test_the_objective_is_the_weighted_combination(train, loss):
    model, images, noise = TreeNet(small(), 3).eval(), train.images / 255, train.images.flip(2) / 255
    recipe = Recipe(regularizer="chi2+SD+adp+nc+weight-cos", lambda_nc=3, lambda_adp=2, adp_beta=0.1, loss=loss)
    logits, labels = model(images), train.labels
    each = torch.stack([F.cross_entropy(member, labels) for member in logits])
    task = {"mean": each.mean(), "sum": each.sum(), "ensemble": F.nll_loss(logits.softmax(-1).mean(0).log(), labels)}
    diversity = 0.5 * regularizers.sample_diversity(model(noise)) + 2 * regularizers.adp(logits, labels, beta=0.1)
    diversity += 3 * regularizers.negative_correlation(logits) + 0.25 * regularizers.chi2(logits)
    diversity += 0.5 * regularizers.weight_cos(model.member_weights())
    torch.testing.assert_close(objective(model, recipe, "both", images, labels, noise)[0], task[loss] - diversity)


def test_the_noise_only_control_is_sd_at_zero_and_noise_has_its_own_stream(train):
    recipes = [
        {"regularizer": "noise_only"},
        {"regularizer": "sd", "lambda_sd": 0},
        {"regularizer": "noise_only", "noise_mode": "untracked"},
        {},
    ]
    models = [TreeNet(small(), 2) for _ in recipes]
    for model, changes in zip(models, recipes, strict=True):
        fit(model, train, replace(QUICK, **changes), speed=CPU)
    assert_same_weights(*models[:2])
    assert_same_weights(*models[2:])
    assert not torch.equal(models[0].member_weights(), models[3].member_weights())


def test_adversarial_noise_lowers_diversity_and_leaves_the_model_alone(train):
    model, images = DeepEnsemble(small(), 3), train.images / 255
    before, noise = copy.deepcopy(model), torch.rand(100, 1, 8, 8, generator=torch.Generator())
    attacked = adversarial(model, Recipe(regularizer="sd"), images, noise)
    assert_same_weights(model, before)
    assert (attacked - noise).abs().max() == pytest.approx(8 / 255) and 0 <= attacked.min() <= attacked.max() <= 1
    first, second = (divlib.forward_with_noise(model, images, noise=x)[1] for x in (noise, attacked))
    assert regularizers.sample_diversity(second) < regularizers.sample_diversity(first)


def test_ortho_init_uses_the_regularizer_alone_and_then_never(train):
    curve = fit(TreeNet(small(), 2), train, replace(QUICK, regularizer="sd+adp", ortho_init=0.5))
    assert curve.loss[0] == -curve.regularizer[0] != 0
    assert curve.loss[1] == curve.cross_entropy[1] and curve.regularizer[1] == 0


@pytest.mark.parametrize(("weight", "delay"), [(0, 0), (1, 0), (1, 1)])
def test_fdl_equals_algorithm_1_written_plainly(train, weight, delay):
    model = FDLEnsemble(small(), 2)
    nets, head = copy.deepcopy(model.branches), torch.nn.Linear(20, 10)
    head.load_state_dict(model.head.state_dict())
    recipe = Recipe(epochs=2, batch_size=100, crop=0, lr=0.05, schedule="constant", fdl_lr=0.01, fdl_weight=weight)
    fit(model, train, replace(recipe, weight_decay=0.01, similarity_delay=delay), speed=CPU)

    def sgd(module, lr, momentum):
        return torch.optim.SGD(module.parameters(), lr, momentum, weight_decay=0.01, nesterov=True)

    def step(optimizer, loss):
        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        optimizer.step()

    x, y, seen = train.images / 255, train.labels, []
    own, similarity, difference = [sgd(n, 0.05, 0.9) for n in nets], sgd(nets, 0.05, 0.9), sgd(nets, 0.01, 0.85)
    head_sgd = sgd(head, 0.01, 0.9)
    for layer in nets.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _, inputs, output: seen.append(output))
    for epoch in range(3):
        for net, optimizer in zip(nets.train(), own, strict=True):
            step(optimizer, F.cross_entropy(net(x), y))
        if epoch > delay:
            step(similarity, weight * (F.cross_entropy(nets[0](x), y) - F.cross_entropy(nets[1](x), y)) ** 2)
        if epoch:
            seen.clear()
            nets[0](x), nets[1](x)
            step(difference, -weight * sum(F.mse_loss(a, b) for a, b in zip(seen[:7], seen[7:], strict=True)) / 7)
            step(head_sgd, F.cross_entropy(head(torch.cat([net(x) for net in nets.eval()], 1).detach()), y))
    assert_same_weights(model.branches, nets, 1e-4)
    assert_same_weights(model.head, head, 1e-4)


@pytest.mark.parametrize("stop", [1, 3, 5])
@pytest.mark.parametrize(
    ("kind", "changes", "loader"),
    [
        (TreeNet, {"regularizer": "sd", "flip": True}, False),
        (BatchEnsemble, {"split_batch": True}, True),
        (FDLEnsemble, {"pretrain_epochs": 0.5, "pretrain_optimizer": "adadelta"}, False),
    ],
)
def test_resumes_to_the_same_result(kind, changes, loader, stop, train, tmp_path):
    def interrupt(done, total):
        if done == stop:
            raise KeyboardInterrupt

    source = DataLoader(TensorDataset(train.images / 255, train.labels), 32, shuffle=True) if loader else train
    recipe, whole, resumed, steps = replace(QUICK, **changes), kind(small(), 3), kind(small(), 3, seed=1), []
    options = {"checkpoint": tmp_path / "checkpoint", "speed": CPU}
    expected = fit(whole, source, recipe, speed=CPU)
    with pytest.raises(KeyboardInterrupt):
        fit(kind(small(), 3), source, recipe, progress=interrupt, **options)
    curve = fit(resumed, source, recipe, progress=lambda done, total: steps.append(done), **options)
    assert steps[0] == stop + 1
    assert_same_weights(resumed, whole)
    assert curve.loss.tolist() == expected.loss.tolist()


def test_a_checkpoint_of_another_run_is_refused_and_kept(train, tmp_path):
    fit(TreeNet(small(), 2), train, QUICK, checkpoint=(path := tmp_path / "checkpoint"))
    before = path.read_bytes()
    for members, data, lr, message in [(2, train, 1, "lr"), (2, train[1:], 0.01, "data"), (3, train, 0.01, "network")]:
        with pytest.raises(ValueError, match=message):
            fit(TreeNet(small(), members), data, replace(QUICK, lr=lr), checkpoint=path)
    assert path.read_bytes() == before


class Written(nn.Module):
    def __init__(self, activation, dropout=0.1):
        super().__init__()
        self.activation = activation
        self.first = nn.Linear(64, 16)
        self.dropout = nn.Dropout(dropout)
        self.last = nn.Linear(16, 10)

    def forward(self, x):
        return self.last(self.dropout(self.activation(self.first(x.flatten(1)))))


def test_a_checkpoint_knows_its_network_by_what_it_computes(train, tmp_path):
    options = {"checkpoint": tmp_path / "checkpoint", "speed": CPU}
    expected = fit(DeepEnsemble(Written(nn.ReLU()), 2), train, QUICK, **options)
    assert fit(DeepEnsemble(Written(lambda x: (x + x.abs()) / 2), 2), train, QUICK, **options).equals(expected)
    for other in (Written(nn.Sigmoid()), Written(F.gelu), Written(F.leaky_relu), Written(F.relu, dropout=0.5)):
        model = DeepEnsemble(other, 2)
        before = copy.deepcopy(model)
        with pytest.raises(ValueError, match=r"another network|dropout differs"):
            fit(model, train, QUICK, **options)
        assert_same_weights(model, before)


def test_a_network_that_is_always_random_resumes(train, tmp_path):
    def run():
        network = Written(lambda x: x * UNSEEDABLE())
        return fit(DeepEnsemble(network, 2), train, QUICK, checkpoint=tmp_path / "checkpoint", speed=CPU)

    assert run().equals(run())


def test_a_checkpoint_gives_what_the_recipe_leaves_unsaid_and_says_so(train, tmp_path):
    def run(**fields):
        return fit(TreeNet(small(), 2), train, Recipe(**fields), checkpoint=tmp_path / "checkpoint", speed=CPU)

    expected = run(epochs=2, lr=0.02, regularizer="adp")
    with pytest.warns(UserWarning, match=r"goes on with its own lr=0\.02:"):
        assert run(epochs=2, regularizer="adp").equals(expected)
    with pytest.raises(ValueError, match="lr differs"):
        run(epochs=2, regularizer="adp", lr=Recipe().lr)


@pytest.mark.parametrize(("loss", "weight"), [("mean", 0.25), ("sum", 1)])
def test_adps_weight_is_for_a_summed_loss(loss, weight, train):
    def term(**fields):
        recipe = Recipe(epochs=1, regularizer="adp", loss=loss, **fields)
        return fit(TreeNet(small(), 4), train, recipe, speed=CPU).regularizer[0]

    assert term() == pytest.approx(weight * term(lambda_adp=1))


def test_arrays_and_datasets_train_alike(train):
    class Pictures(torch.utils.data.Dataset):
        def __len__(self):
            return len(train)

        def __getitem__(self, i):
            return T.to_pil_image(train.images[i]), int(train.labels[i])

    arrays = (train.images.permute(0, 2, 3, 1).numpy() / 255, train.labels.tolist())
    sources = [train, arrays, TensorDataset(train.images / 255, train.labels), Pictures()]
    models = [TreeNet(small(), 2) for _ in sources]
    for model, source in zip(models, sources, strict=True):
        fit(model, source, QUICK, speed=CPU)
        assert_same_weights(model, models[0])


def test_augmentation_is_torchvisions_padded_crop_and_flip():
    image = torch.arange(1, 61, dtype=torch.uint8).view(3, 4, 5)
    crops = [T.crop(T.pad(image, [1]), top, left, 4, 5) for top in range(3) for left in range(3)]
    expected = {tuple(x.flatten().tolist()) for crop in crops for x in (crop, T.hflip(crop))}
    made = augment(image.expand(400, -1, -1, -1), 1, True, torch.Generator().manual_seed(0))
    assert {tuple(x.flatten().tolist()) for x in made} == expected


@pytest.mark.parametrize(
    ("members", "changes", "message"),
    [
        (11, {"regularizer": "sd"}, "sd_chi2"),
        (1, {"regularizer": "nc"}, "at least 2 members"),
        (2, {"regularizer": "sdd"}, "did you mean 'sd'"),
        (2, {"epochs": 0}, "epochs must be positive"),
        (2, {"lr": "fast"}, "lr must be a number"),
        (2, {"split_batch": True}, "BatchEnsemble"),
        (2, {"regularizer": "sd", "noise_source": "images"}, "noise images"),
        (2, {"lr": 1e30}, "diverged"),
    ],
)
def test_refuses(members, changes, message, train):
    with pytest.raises(ValueError, match=message):
        fit(TreeNet(small(), members), train, replace(QUICK, **changes))


def test_refuses_data_that_does_not_fit_the_network(train):
    with pytest.raises(ValueError, match="only 10 outputs"):
        fit(TreeNet(small(), 2), (train.images, train.labels + 1))
    with pytest.raises(ValueError, match=r"images of shape \(3, 8, 8\)"):
        fit(TreeNet(small(), 2), (train.images.repeat(1, 3, 1, 1), train.labels))


class Listed(torch.utils.data.Dataset):
    """Images with a random transform that draws from `draw`."""

    def __init__(self, images, labels, draw):
        self.images, self.labels, self.draw = images, labels, draw

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        return self.images[i].flip(2) if self.draw() > 0.5 else self.images[i], self.labels[i]


def shuffled(dataset):
    return DataLoader(dataset, 32, shuffle=True, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, shuffled])
@pytest.mark.parametrize("draw", [lambda: torch.rand(()), random.random, np.random.rand, UNSEEDABLE])
def test_a_checkpoint_knows_its_dataset(wrap, draw, train, tmp_path):
    def run(images, labels):
        source = wrap(Listed(images, labels, draw))
        return fit(TreeNet(small(), 2), source, replace(QUICK, epochs=1), checkpoint=tmp_path / "checkpoint")

    assert run(train.images, train.labels).equals(run(train.images, train.labels))
    with pytest.raises(ValueError, match=r"another run .*data"):
        run(train.images, train.labels.flip(0))
    if draw is not UNSEEDABLE:
        with pytest.raises(ValueError, match=r"another run .*data"):
            run(255 - train.images, train.labels)


def test_a_checkpoint_knows_what_the_shapes_of_its_tensors_do_not_show(train, tmp_path):
    recipe = replace(QUICK, epochs=1, regularizer="sd", noise_source="images")
    fit(TreeNet(small(), 2), train, recipe, noise=train.images, checkpoint=(path := tmp_path / "checkpoint"))
    for model, noise, cause in [
        (TreeNet(small(), 2), train.images[1:], "noise"),
        (TreeNet(small(), 2, mean=[0.1]), train.images, "normalisation"),
        (TreeNet(divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=4, stride=2), 2), train.images, "backbone"),
    ]:
        model.temperature = 2
        with pytest.raises(ValueError, match=cause):
            fit(model, train, recipe, noise=noise, checkpoint=path)
        assert model.temperature == 2


def test_validation_is_scored_each_epoch_survives_a_resume_and_changes_no_training(digits, train, tmp_path):
    def interrupt(row):
        rows.append(row)
        raise KeyboardInterrupt

    plain, model, rows, held = TreeNet(small(), 2), TreeNet(small(), 2), [], digits.test[:50]
    expected = fit(plain, train, QUICK, speed=CPU)
    options = {"checkpoint": tmp_path / "checkpoint", "speed": CPU}
    with pytest.raises(KeyboardInterrupt):
        fit(model, train, QUICK, validation=held, on_epoch=interrupt, **options)
    model.temperature, model.calibration, model.shape = 2, {"threshold": torch.ones(1)}, None
    loader = DataLoader(TensorDataset(held.images, held.labels), 16)
    curve = fit(model, train, QUICK, validation=loader, on_epoch=rows.append, **options)
    assert_same_weights(model, plain)
    assert (model.temperature, model.calibration, model.shape) == (None, {}, (1, 8, 8))
    assert rows == curve.to_dict("records") and curve.loss.equals(expected.loss)
    scores = divlib.evaluate(plain, held, shift=False).to_frame().loc[0]
    for name in ("accuracy", "nll", "ece"):
        assert rows[-1][f"validation_{name}"] == pytest.approx(scores[name], abs=1e-5)


def test_work_between_epochs_is_not_counted_as_training_time(train, monkeypatch):
    def tick(*_):
        now[0] += 1

    now, model = [0], TreeNet(small(), 2)
    monkeypatch.setattr("divlib.training.loop._clocks", lambda: (now[0], now[0]))
    model.register_forward_hook(tick)
    curve = fit(model, train, QUICK, validation=train, on_epoch=tick, speed=CPU)
    assert curve.seconds.tolist() == curve.steps.tolist()


def test_balance_draws_each_class_equally_often_and_uses_every_rare_image():
    labels = torch.tensor([0] * 90 + [3] * 8 + [1] * 22)
    images = torch.arange(120, dtype=torch.uint8).view(-1, 1, 1, 1)

    def drawn(source, epoch, start=0):
        batches = Batches(source, 10, 0, torch.device("cpu"), balance=True)
        return torch.cat([images.flatten() for images, _ in batches.epoch(epoch, start)]).long()

    order = drawn((images, labels), 0)
    assert labels[order].bincount().tolist() == [40, 40, 0, 40]
    assert order.bincount()[90:98].tolist() == [5] * 8 and order.bincount()[:90].max() == 1
    assert torch.equal(drawn(TensorDataset(images, labels), 0, 5), order[50:])
    assert not torch.equal(drawn((images, labels), 1), order)
    with pytest.raises(ValueError, match="WeightedRandomSampler"):
        fit(TreeNet(small(), 2), DataLoader(TensorDataset(images, labels)), Recipe(balance=True))


def dense(*ending):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.BatchNorm1d(8), nn.Linear(8, 10), *ending)


@pytest.mark.parametrize(("split_batch", "count"), [(False, 65), (True, 66)])
def test_a_last_batch_that_is_too_small_is_filled_up(split_batch, count, train):
    model = (BatchEnsemble if split_batch else DeepEnsemble)(dense(), 3)
    loader = DataLoader(TensorDataset(train.images[:count], train.labels[:count]), 32)
    assert fit(model, loader, replace(QUICK, split_batch=split_batch), speed=CPU).steps.tolist() == [3, 3]
    batches = Batches(loader, 32, 0, torch.device("cpu"))
    batches.expect(10, fewest=3)
    ((_, labels),) = batches.epoch(0, start=2)
    assert labels.tolist() == [*train.labels[64:count], *train.labels[count - 32 : 64]]


class WithExtras(nn.Module):
    def forward(self, x):
        return (x, x) if self.training else x


@pytest.mark.parametrize("kind", [DeepEnsemble, BatchEnsemble])
@pytest.mark.parametrize(
    ("ending", "message"), [(nn.Softmax(1), "Softmax"), (nn.Sigmoid(), "Sigmoid"), (WithExtras(), "one tensor.*tuple")]
)
def test_refuses_a_network_that_does_not_return_logits(kind, ending, message, train):
    with pytest.raises(ValueError, match=message):
        fit(kind(dense(ending), 2), train, QUICK)


def test_scoring_a_network_that_returns_probabilities_is_refused(train):
    with pytest.raises(ValueError, match="Softmax"):
        divlib.evaluate(DeepEnsemble.from_members([dense(), dense(nn.Softmax(1))]), train, shift=False)


def test_trains_googlenet(train):
    model = DeepEnsemble(GoogLeNet(10, init_weights=False), 1)
    images = F.interpolate(train.images[:2], 16).repeat(1, 3, 1, 1)
    before = model.branches[0].fc.weight.clone()
    fit(model, (images, train.labels[:2]), Recipe(epochs=1))
    assert not torch.equal(model.branches[0].fc.weight.cpu(), before)


@pytest.mark.parametrize(("dtype", "dark", "bright", "expected"), [(np.uint16, 200, 65535, 0), (np.float32, 1, 255, 1)])
def test_a_batch_of_dark_images_stays_dark(dtype, dark, bright, expected):
    images = torch.from_numpy(np.array([dark, dark, dark, bright], dtype)).view(4, 1, 1, 1)
    dataset = TensorDataset(images, torch.arange(4))
    for source in (dataset.tensors, dataset, DataLoader(dataset)):
        seen = {label.item(): image.item() for image, label in Batches(source, 1, 0, torch.device("cpu")).epoch(0)}
        assert seen == {0: expected, 1: expected, 2: expected, 3: 255}


@pytest.mark.parametrize("number", [np.float64, np.float32, torch.tensor])
def test_a_checkpoint_keeps_any_kind_of_number_that_was_measured(number, digits, tmp_path):
    for _ in range(2):  # the second reads the curve from the file
        model = DeepEnsemble(divlib.backbone("convnet", 10, shape=(1, 8, 8), width=2), 1)
        options = {"checkpoint": tmp_path / "checkpoint", "measure": lambda epoch: {"mine": number(1.5)}}
        assert fit(model, digits.train[:8], Recipe(epochs=1), **options).mine.tolist() == [1.5]
