import copy
from functools import partial

import pytest
import torch
from torch import nn
from torchvision import models, transforms

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, TreeNet, backbone, forward_with_noise
from divlib.models import ENSEMBLES
from divlib.models.backbones import fixed_size
from divlib.models.members import batch_norms

KINDS = {"deep": DeepEnsemble, "batch": BatchEnsemble, "fdl": FDLEnsemble} | {
    f"tree{level}": partial(TreeNet, split=level) for level in range(5)
}
IMAGES = torch.rand(6, 3, 12, 12, generator=torch.Generator().manual_seed(0))
PLAIN = {"mean": [0], "std": [1]}


def small(name="resnet14"):
    return backbone(name, 5, shape=(3, 12, 12), width=4)


class Own(nn.Module):
    """A network as people write them: `view` on its features, dropout, biases, an in-place layer, no batch norm."""

    def __init__(self):
        super().__init__()
        self.conv, self.act, self.grouped = nn.Conv2d(3, 4, 3), nn.LeakyReLU(inplace=True), nn.Conv2d(4, 6, 3, groups=2)
        self.drop, self.hidden, self.out = nn.Dropout(0.1), nn.Linear(384, 8), nn.Linear(8, 5)

    def forward(self, x):
        x = self.grouped(self.act(self.conv(x)))
        return self.out(self.hidden(self.drop(x.view(x.size(0), -1))).relu())


@pytest.fixture(params=KINDS)
def model(request):
    model = KINDS[request.param](small(), 3)
    model(IMAGES)  # moves the batch norms' statistics
    return model


def test_members_differ_and_probabilities_are_proper(model):
    logits, probs = model(IMAGES), model.predict_proba(IMAGES)
    assert logits.shape == (3, 6, 5)
    assert not torch.allclose(logits[0], logits[1])
    assert model.training
    torch.testing.assert_close(probs.sum(1), torch.ones(6))
    torch.testing.assert_close(model.predict_proba(IMAGES[:1]), probs[:1])


@pytest.mark.parametrize("kernels", ["0", "1"])
def test_folding_changes_nothing_and_leaves_no_batch_norm_to_run(model, kernels, monkeypatch):
    monkeypatch.setenv("DIVLIB_KERNELS", kernels)
    expected = model.eval()(IMAGES)
    monkeypatch.delattr(torch.nn.functional, "batch_norm")
    with torch.inference_mode():
        torch.testing.assert_close(model.folded()(IMAGES), expected, atol=1e-5, rtol=1e-4)


def test_batched_members_equal_looped_ones(model):
    twins = [copy.deepcopy(model).double() for _ in range(2)]
    twins[1].batched = True
    results = []
    for twin in twins:
        (logits := twin(IMAGES.double())).square().sum().backward()
        results.append((logits, [p.grad for p in twin.parameters()], twin.state_dict()))
    torch.testing.assert_close(*results)


def test_a_loaded_model_predicts_exactly_as_before(model, tmp_path):
    model.temperature, model.classes = 1.7, tuple("abcdé")
    divlib.save(model, tmp_path / "m.safetensors")
    loaded = divlib.load(tmp_path / "m.safetensors")
    assert torch.equal(loaded.predict_proba(IMAGES), model.predict_proba(IMAGES))
    assert (type(loaded), loaded.classes) == (type(model), model.classes)


def test_own_parameters_are_the_rows_of_member_weights(model):
    assert model.member_weights().shape == (3, sum(p.numel() for p in model.own_parameters()) / 3)


@pytest.mark.parametrize("level", range(5))
def test_a_treenet_starts_with_the_deep_ensembles_first_member_and_runs_its_trunk_once(level):
    tree, calls = TreeNet(small(), 3, level, seed=4), []
    for layer in tree.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(tree(IMAGES)[0], DeepEnsemble(small(), 2, seed=4)(IMAGES)[0])
    shared = [0, 1, 5, 9, 12][level]
    assert len(calls) == shared + 3 * (13 - shared)


def test_batch_ensemble_is_conv_of_x_times_r_times_s():
    model = BatchEnsemble(nn.Sequential(nn.Conv2d(3, 5, 12), nn.Flatten()), 2, spread=0.5)
    (layer,) = model.layers().values()
    for i, logits in enumerate(model(IMAGES)):
        expected = nn.functional.conv2d(IMAGES * layer.r[i, :, None, None], layer.layer.weight).flatten(1)
        torch.testing.assert_close(logits, expected * layer.s[i] + layer.bias[i])
    torch.testing.assert_close(model.forward_split(IMAGES)[1], model(IMAGES)[1, 3:])


def test_the_reference_weights_score_as_published(reference_resnet, cifar10):
    model = DeepEnsemble(small(), 1)
    model.branches[0] = reference_resnet
    scores = divlib.evaluate(model, cifar10.test, shift=False)
    assert scores.to_frame().accuracy[0] == pytest.approx(0.9173, abs=1e-9)


@pytest.mark.parametrize(("name", "width", "count"), [("resnet20", 16, 269_722), ("vgg16", 64, 14_724_042)])
def test_parameter_counts(name, width, count):
    assert sum(p.numel() for p in backbone(name, 10, width=width).parameters()) == count


@pytest.mark.parametrize(
    ("mode", "updates", "same_logits"),
    [("joint", 1, False), ("separate", 2, True), ("untracked", 1, True), ("frozen", 1, True)],
)
def test_noise_modes(mode, updates, same_logits):
    model, plain, noise = DeepEnsemble(small(), 2), DeepEnsemble(small(), 2), IMAGES.flip(0) ** 3
    logits, noise_logits = forward_with_noise(model, IMAGES, mode, noise=noise)
    (logits.sum() + noise_logits.sum()).backward()
    assert torch.allclose(logits, plain(IMAGES)) == same_logits
    ours, theirs = batch_norms(model)[0], batch_norms(plain)[0]
    assert ours.num_batches_tracked == updates and ours.training and ours.track_running_stats
    assert torch.equal(ours.running_mean, theirs.running_mean) == (mode in ("untracked", "frozen"))
    if mode != "joint":
        torch.testing.assert_close(noise_logits, plain.train(mode != "frozen")(noise))


@pytest.mark.parametrize("kind", [DeepEnsemble, BatchEnsemble, FDLEnsemble, partial(TreeNet, split="act")])
def test_wraps_a_users_network(kind, tmp_path):
    network = Own()
    before = copy.deepcopy(network.state_dict())
    model = kind(network, 3, mean=[0.4], std=[0.2]).eval()
    torch.testing.assert_close(network.state_dict(), before)
    torch.testing.assert_close(model.folded()(IMAGES), model(IMAGES))
    model(IMAGES).sum().backward()
    divlib.save(model, path := tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="your own network"):
        divlib.load(path)
    for empty in (Own(), kind(Own(), 3, seed=9)):
        assert torch.equal(divlib.load(path, model=empty).predict_proba(IMAGES), model.predict_proba(IMAGES))


def test_trained_weights_are_kept_and_untrained_ones_redrawn():
    network = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=5)
    first, second = DeepEnsemble(network, 2).branches
    assert not torch.equal(first.conv1.weight, second.conv1.weight)
    network(IMAGES)
    first, second = DeepEnsemble(network, 2, **PLAIN).branches
    assert torch.equal(first.conv1.weight, network.conv1.weight) and torch.equal(
        second.bn1.running_mean, network.bn1.running_mean
    )
    assert not torch.equal(first.fc.weight, second.fc.weight)
    tree, deep = TreeNet(network, 2, "layer4.0.conv2", **PLAIN), DeepEnsemble(network, 2, **PLAIN)
    torch.testing.assert_close(tree(IMAGES), deep(IMAGES))


@pytest.mark.parametrize("kind", [BatchEnsemble, partial(TreeNet, split="encoder.layers.encoder_layer_1")])
def test_wraps_a_transformer(kind):
    network = models.VisionTransformer(12, 4, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=8, num_classes=5)
    model = kind(network, 2).eval()
    torch.testing.assert_close(model.folded()(IMAGES), model(IMAGES))


def test_building_leaves_the_global_generator_alone():
    network, state = small(), torch.get_rng_state()
    for kind in KINDS.values():
        kind(network, 2).folded()
    assert torch.equal(state, torch.get_rng_state())


def test_damaged_and_foreign_models_are_refused(tmp_path):
    divlib.save(DeepEnsemble(small(), 2), path := tmp_path / "m.safetensors")
    with pytest.raises(ValueError, match="another network"):
        divlib.load(path, model=Own())
    whole = path.read_bytes()
    path.write_bytes(whole.replace(rb"\"format\": 3", rb"\"format\": 9"))
    with pytest.raises(ValueError, match="upgrade divlib"):
        divlib.load(path)
    for size in (0, 20, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            divlib.load(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: backbone("resnet18", 10), "torchvision/resnet18"),
        (lambda: TreeNet(Own(), 2), "conv, act, grouped"),
        (lambda: TreeNet(Own(), 2, "hiden"), "did you mean 'hidden'"),
        (lambda: TreeNet(small(), 2, 5), "0 to 4"),
        (lambda: DeepEnsemble(small(), 0), "at least 1"),
        (lambda: DeepEnsemble(small(), 1, std=[0]), "std no zero"),
        (lambda: DeepEnsemble.from_members(small()), "a list"),
        (lambda: DeepEnsemble(Own(), 1).predict_proba(IMAGES[..., :9]), r"shape \(3, 12, 9\)"),
        (lambda: backbone("torchvision/resnet18", 10, norm="group"), "its own layers"),
        (lambda: DeepEnsemble(small(), 1).predict_proba(IMAGES * 255), r"0\.\.1"),
    ],
)
def test_refuses(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("kind", ENSEMBLES.values(), ids=ENSEMBLES)
def test_given_statistics_replace_those_of_a_backbone(kind, tmp_path):
    network = small()
    model = kind.build(network, 2, mean=[0.4], std=[0.2]).eval()
    without = copy.deepcopy(network)
    del without.normalize
    bare = kind.build(without, 2).eval()
    torch.testing.assert_close(model(IMAGES), bare((IMAGES - 0.4) / 0.2))
    torch.testing.assert_close(model.folded()(IMAGES), model(IMAGES), atol=1e-5, rtol=1e-4)
    divlib.save(model, path := tmp_path / "m.safetensors")
    for empty in (None, small(), kind.build(small(), 2)):
        assert torch.equal(divlib.load(path, empty)(IMAGES), model(IMAGES))


def trained(network, images=IMAGES):
    optimizer = torch.optim.Adam(network.parameters())
    nn.functional.cross_entropy(network(images), torch.arange(6) % 5).backward()
    optimizer.step()
    return network


@pytest.mark.parametrize(
    "make",
    [
        Own,
        *(partial(backbone, name, 5, shape=(3, 12, 12), width=8, norm="group") for name in ("resnet8", "vgg16")),
        partial(backbone, "torchvision/squeezenet1_1", 5),
    ],
)
def test_a_network_without_batch_norm_is_redrawn_only_while_it_is_fresh(make):
    torch.manual_seed(0)
    network = make()
    assert not batch_norms(network)
    for source in (network, make):
        model = DeepEnsemble(source, 2)
        assert not model.pretrained and not torch.equal(*(next(b.parameters()) for b in model.branches))
    model = DeepEnsemble(trained(network, IMAGES if make is Own else IMAGES.repeat(1, 1, 2, 2)), 2, **PLAIN)
    assert model.pretrained and all(
        torch.equal(next(b.parameters()), next(network.parameters())) for b in model.branches
    )


def test_a_new_head_with_batch_norm_does_not_cost_a_trained_body_its_weights():
    torch.manual_seed(0)
    network = nn.Sequential(trained(Own()), nn.BatchNorm1d(5), nn.Linear(5, 5))
    assert torch.equal(DeepEnsemble(network, 2).branches[1][0].conv.weight, network[0].conv.weight)


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.position, self.scale = nn.Parameter(0.02 * torch.randn(36, 12)), nn.Parameter(torch.ones(12))
        self.attention, self.out = nn.MultiheadAttention(12, 2, batch_first=True), nn.Linear(12, 5)

    def forward(self, x):
        x = x.flatten(1, 2) * self.scale + self.position
        return self.out(self.attention(x, x, x)[0].mean(1))


@pytest.mark.parametrize("function", [False, True])
def test_parameters_that_no_layer_resets_differ_between_members_too(function):
    network = Attending()
    networks = [network, *DeepEnsemble((lambda: network) if function else network, 2, pretrained=False).branches]
    for name in ("position", "attention.in_proj_weight"):
        values = torch.stack([each.get_parameter(name).flatten() for each in networks])
        assert (torch.corrcoef(values) - torch.eye(3)).abs().max() < 0.25
        torch.testing.assert_close(values.std(1), values[0].std().expand(3))
    assert torch.equal(networks[1].scale, torch.ones(12))


def test_from_members_changes_no_weight_and_needs_no_training(tmp_path):
    networks = [trained(small()).eval() for _ in range(3)]
    model = DeepEnsemble.from_members(networks)
    torch.testing.assert_close(model(IMAGES), torch.stack([network(IMAGES) for network in networks]))
    torch.testing.assert_close(model.branches.state_dict(), nn.ModuleList(networks).state_dict(), rtol=0, atol=0)
    divlib.save(model, path := tmp_path / "m.safetensors")
    assert torch.equal(divlib.load(path)(IMAGES), model(IMAGES)) and divlib.load(path).shape == (3, 12, 12)
    with pytest.raises(ValueError, match=r"from_members\(\[network\]\)"):
        divlib.fit(networks[0], (IMAGES, [0] * 6))


@pytest.mark.parametrize("statistics", [{}, {"mean": [0.4], "std": [0.2]}])
def test_members_may_differ_in_architecture_and_each_is_normalised_once(statistics, tmp_path):
    ours, theirs, own = small().eval(), backbone("torchvision/shufflenet_v2_x0_5", 5).eval(), Own().eval()
    inputs = transforms.Normalize(**statistics or {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]})(IMAGES)
    expected = torch.stack(
        [nn.Sequential(*list(ours)[1:])(inputs), theirs(inputs), own(inputs if statistics else IMAGES)]
    )
    model = DeepEnsemble.from_members([ours, theirs, own], **statistics)
    model.batched = True
    divlib.save(model, path := tmp_path / "m.safetensors")
    for network in (model, model.folded(), divlib.load(path, [small(), theirs, Own()])):
        torch.testing.assert_close(network(IMAGES), expected, atol=1e-5, rtol=1e-4)
    divlib.save(DeepEnsemble.from_members([ours, theirs], **statistics), path)
    torch.testing.assert_close(divlib.load(path)(IMAGES), expected[:2], atol=1e-5, rtol=1e-4)


def test_a_timm_network_needs_no_code_to_be_loaded_and_knows_its_size(tmp_path):
    timm = pytest.importorskip("timm")
    model = DeepEnsemble.from_members([timm.create_model("test_resnet", num_classes=5)])
    divlib.save(model, path := tmp_path / "m.safetensors")
    assert torch.equal(divlib.load(path)(IMAGES), model(IMAGES))
    names = ["timm/vit_tiny_patch16_384", "timm/swin_tiny_patch4_window7_224.ms_in1k", "torchvision/vit_b_16"]
    assert [fixed_size(name) for name in (*names, "timm/resnet18.a1_in1k", "resnet8")] == [384, 224, 224, None, None]


def test_a_state_dict_keeps_the_temperature_and_the_calibration():
    source, target = nn.Sequential(TreeNet(small(), 2)), nn.Sequential(TreeNet(small(), 2, seed=1))
    uncalibrated = source.state_dict()
    source[0].temperature, source[0].calibration = 1.7, {"sets.0.9": torch.arange(5.0)}
    for state in (source.state_dict(), dict(uncalibrated)):  # the second is as older ones are, and says nothing of them
        target.load_state_dict(state)
        assert torch.equal(target[0].predict_proba(IMAGES), source[0].predict_proba(IMAGES))
        torch.testing.assert_close(target[0].calibration, source[0].calibration)
    target.load_state_dict(uncalibrated)
    assert (target[0].temperature, target[0].calibration) == (None, {})


@pytest.mark.parametrize("temperature", [0, -1, float("nan"), float("inf"), "2"])
def test_a_temperature_must_be_positive(temperature):
    with pytest.raises(ValueError, match="temperature must be a positive number"):
        DeepEnsemble(Own(), 1).temperature = temperature


def test_predict_proba_takes_channels_last_arrays():
    model, array = DeepEnsemble(Own(), 2), IMAGES.permute(0, 2, 3, 1).numpy()
    assert torch.equal(model.predict_proba(array[..., ::-1]), model.predict_proba(IMAGES.flip(1)))
