import copy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import functional as T

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet, fit, regularizers
from divlib.datasets.augment import augment
from divlib.training.objective import adversarial, objective

CPU = Speed(device="cpu")
QUICK = Recipe(epochs=2, batch_size=32, lr=1e-2)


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
    with pytest.raises(ValueError, match="cannot take images"):
        fit(TreeNet(small(), 2), (train.images.repeat(1, 3, 1, 1), train.labels))
