"""A network that divlib did not build is run as it is written. The reference is always the network itself."""

import copy
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import hand_written
import numpy as np
import pytest
import torch
from torch import nn
from torchvision import models, transforms

import divlib
from divlib import BatchEnsemble, DeepEnsemble, FDLEnsemble, Recipe, Speed, TreeNet, metrics
from divlib.evaluation.predictor import Predictor
from divlib.models.inference import evaluating

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated", "ignore:no validation image")

EACH_NETWORK = pytest.mark.parametrize("name", hand_written.NETWORKS)
KINDS = {"deep": DeepEnsemble, "tree": partial(TreeNet, split="body"), "batch": BatchEnsemble, "fdl": FDLEnsemble}
UNSPLITTABLE = {"NamesALayerTwice", "RemembersAGrid", "RefersToItself", "hook_on_the_network", "around_divlibs"}
COLOUR = torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(4)
STORED = Path(__file__).parents[1] / "stored/format-2"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def data(digits):
    """Two classes, so that one logit is enough."""
    return digits.train.images[:16], digits.train.labels[:16] % 2


def trained(network, images, labels):
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    probabilities(network, images)[range(len(labels)), labels].log().mean().neg().backward()
    optimizer.step()
    return network.eval()


def probabilities(network, images):
    outputs = network(images.clone()).reshape(len(images), -1)
    return torch.cat([1 - outputs.sigmoid(), outputs.sigmoid()], 1) if outputs.shape[1] == 1 else outputs.softmax(1)


def fit(model, data):
    divlib.fit(model, data, Recipe(epochs=2, lr=0.01), speed=Speed(device="cpu"), validation=data)
    return model


@EACH_NETWORK
def test_a_trained_network_is_scored_as_it_computes(name, data):
    images, labels = data
    network = trained(getattr(hand_written, name)(2), images / 255, labels)
    expected = probabilities(network, images / 255).detach()
    model = DeepEnsemble.from_members([network] * 2)
    torch.testing.assert_close(model.predict_proba(images), expected)
    torch.testing.assert_close(model.predict_proba(images[:1]), expected[:1])
    nll = divlib.evaluate(network, data, shift=False).to_frame().nll[0]
    assert nll == pytest.approx(metrics.nll(expected, labels), abs=1e-5)


@EACH_NETWORK
@pytest.mark.parametrize("kind", KINDS)
def test_every_ensemble_trains_it_and_is_loaded_again(kind, name, data, tmp_path):
    make, images = partial(getattr(hand_written, name), 2), data[0]
    if kind == "tree" and name in UNSPLITTABLE:
        with pytest.raises(ValueError, match="cannot split before 'body'"):
            KINDS[kind](make(), 2)
        return
    model = divlib.calibrate(fit(KINDS[kind](make(), 2), data), data)
    found = model.predict_proba(images)
    divlib.save(model, tmp_path / "model")
    loaded = divlib.load(tmp_path / "model", make())
    torch.testing.assert_close(loaded.calibrated(loaded.combine(loaded(images / 255))), found)


@pytest.mark.parametrize("name", sorted(set(hand_written.NETWORKS) - UNSPLITTABLE))
def test_a_treenets_first_member_is_the_whole_network_in_training_too(name, data):
    make, images = partial(getattr(hand_written, name), 2), data[0] / 255
    tree, deep = (KINDS[kind](make, 2).eval().train() for kind in ("tree", "deep"))
    torch.testing.assert_close(tree(images)[0], deep(images)[0])


def test_a_branch_may_edit_what_the_trunk_gives_it(data):
    tree = TreeNet(hand_written.EditsItsFeatures(2), 2, "body").eval()
    tree.branches[1].load_state_dict(tree.branches[0].state_dict())
    torch.testing.assert_close(*tree(data[0] / 255))


@EACH_NETWORK
def test_a_batch_ensemble_with_vectors_of_one_is_the_network(name, data):
    make, images = partial(getattr(hand_written, name), 2), data[0] / 255
    batch, deep = BatchEnsemble(make, 3, spread=0), DeepEnsemble(make, 1)
    torch.testing.assert_close(batch.predict_proba(images), deep.predict_proba(images))


def test_a_stored_batch_ensemble_with_a_bare_layer_at_a_second_name_computes_as_it_did(digits, tmp_path):
    stored = STORED / "second-name.safetensors"
    images = digits.test.images[:4]
    model = divlib.load(stored, hand_written.NamesALayerTwice(2))
    found = model.predict_proba(images)
    assert found.numpy() == pytest.approx(np.loadtxt(stored.with_suffix(".txt")), abs=1e-5)
    divlib.save(model, tmp_path / "again")
    assert torch.equal(divlib.load(tmp_path / "again", hand_written.NamesALayerTwice(2)).predict_proba(images), found)


def test_predicting_folds_only_for_enough_images(monkeypatch):
    model = TreeNet(divlib.backbone("resnet8", 4, width=4), 2)
    model.pixels_worth_folding = 4 * COLOUR[:, 0].numel()
    monkeypatch.setattr(model, "folded", Mock(wraps=model.folded))
    one = model.predict_proba(COLOUR[:1])
    assert model.folded.call_count == 0 and model.training
    many = model.predict_proba(COLOUR.repeat(4, 1, 1, 1))
    assert model.folded.call_count == 1
    torch.testing.assert_close(one, many[:1])


def test_a_batch_ensemble_of_ones_own_network_exports_for_any_batch_size(data):
    model, images = BatchEnsemble(hand_written.CallsALayerTwice(2), 3).eval(), data[0] / 255
    program = torch.export.export(model, (images[:2],), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    torch.testing.assert_close(program.module()(images), model(images))


def test_a_batch_ensemble_has_the_same_features_folded_or_not(data):
    model = BatchEnsemble(divlib.backbone("resnet8", 2, shape=(1, 8, 8), width=4), 3)
    folded = Predictor(model).with_features(data[0])
    model.network.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(Predictor(model).with_features(data[0]), folded, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "block", [models.swin_transformer.SwinTransformerBlock, models.swin_transformer.SwinTransformerBlockV2]
)
def test_a_batch_ensemble_of_swins_trains(block):
    make = partial(models.SwinTransformer, [4, 4], 8, [2], [2], [4, 4], num_classes=4, block=block)
    torch.testing.assert_close(*(m.predict_proba(COLOUR) for m in (BatchEnsemble(make, 3, 0), DeepEnsemble(make, 1))))
    first, second, _ = fit(BatchEnsemble(make, 3), (COLOUR, LABELS))(COLOUR)
    assert not torch.allclose(first, second)


@pytest.mark.parametrize("kind", [DeepEnsemble, TreeNet, BatchEnsemble])
@pytest.mark.parametrize(
    "change",
    [
        lambda model: [parameter.data.mul_(1.5) for parameter in model.parameters()],
        lambda model: model.train()(COLOUR),
        lambda model: model.register_forward_hook(lambda _, inputs, logits: -logits),
        lambda model: [x.register_forward_hook(lambda _, inputs, y: -y) for x in model.modules() if hasattr(x, "eps")],
        lambda model: [setattr(x, "bn2", nn.Tanh()) for x in list(model.modules()) if hasattr(x, "bn2")],
    ],
    ids=["weights", "statistics", "hook on the ensemble", "hooks on layers", "other layers"],
)
def test_prediction_follows_every_change_to_divlibs_own_network(kind, change):
    model = kind(divlib.backbone("resnet8", 4, width=4), 2)
    model.pixels_worth_folding = 0
    before = model.predict_proba(COLOUR)
    change(model)
    after = model.predict_proba(COLOUR)
    torch.testing.assert_close(after, model.combine(model.eval()(COLOUR)))
    assert not torch.allclose(after, before)


def test_evaluating_calls_train_and_gives_each_layer_its_mode_back():
    network = hand_written.caching(2)
    network.body[1].eval()
    modes = [layer.training for layer in network.modules()]
    with evaluating(network):
        network(torch.zeros(1, 1, 8, 8))
        assert network.head.cache is not None and not any(layer.training for layer in network.modules())
    assert network.head.cache is None and [layer.training for layer in network.modules()] == modes


def test_loading_leaves_no_stale_cache(data, tmp_path):
    saved, used = (fit(DeepEnsemble(partial(hand_written.caching, 2), 2, seed=seed), data) for seed in (0, 1))
    divlib.save(saved, tmp_path / "model")
    used.predict_proba(data[0])
    assert torch.equal(divlib.load(tmp_path / "model", used).predict_proba(data[0]), saved.predict_proba(data[0]))


@pytest.mark.parametrize(
    "make",
    [
        partial(hand_written.Plain, 2),
        partial(divlib.backbone, "convnet", 2),
        partial(models.squeezenet1_1, num_classes=2),
    ],
)
def test_a_function_is_called_for_each_member_and_what_it_gives_is_kept(make):
    given = []

    def initialised():
        network = make()
        nn.init.orthogonal_(next(network.parameters()), gain=7)
        given.append(copy.deepcopy(network))
        return network

    model = DeepEnsemble(initialised, 3)
    torch.testing.assert_close(model.branches.state_dict(), nn.ModuleList(given).state_dict(), rtol=0, atol=0)
    assert not model.pretrained


def test_a_function_that_seeds_itself_or_returns_one_network_still_gives_different_members():
    network = hand_written.Plain(2)
    before = copy.deepcopy(network.state_dict())
    for make in (lambda: network, lambda: (torch.manual_seed(0), hand_written.Plain(2))[1]):
        first, second = DeepEnsemble(make, 2).branches
        assert not torch.equal(first.stem.weight, second.stem.weight)
    torch.testing.assert_close(network.state_dict(), before)


def test_copies_of_a_network_keep_its_initial_distribution_and_its_fixed_filters():
    network = hand_written.Plain(2)
    nn.init.normal_(network.head.weight, std=3)
    nn.init.dirac_(network.body[0].weight)
    network.stem.requires_grad_(False)
    for member in DeepEnsemble(network, 2).branches:
        assert not torch.equal(member.head.weight, network.head.weight)
        assert torch.equal(member.head.weight.flatten().sort().values, network.head.weight.flatten().sort().values)
        assert torch.equal(member.body[0].weight, network.body[0].weight)
        assert torch.equal(member.stem.weight, network.stem.weight)


def test_a_trained_networks_new_layer_is_the_one_that_it_calls_last(data):
    network = trained(hand_written.LearnsATable(2), data[0] / 255, data[1])
    member = DeepEnsemble(network, 1).branches[0]
    assert torch.equal(member.positions.weight, network.positions.weight)
    assert not torch.equal(member.head.weight, network.head.weight)


def small_resnet():
    return trained(models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=4), COLOUR, LABELS)


def test_a_trained_torchvision_network_is_never_normalised_by_a_guess():
    network, images = small_resnet(), (COLOUR * 255).byte()
    for whole in (network, nn.Sequential(network), nn.Sequential(*list(network.children())[:-1])):
        for use in (partial(divlib.evaluate, test=(images, LABELS)), DeepEnsemble):
            with pytest.raises(ValueError, match="give mean and std"):
                use(whole)
    normalise = transforms.Normalize([0.4], [0.2])
    expected = nn.functional.cross_entropy(network(normalise(images / 255)), LABELS).item()
    recorded = copy.deepcopy(network)
    recorded.pretrained_cfg = {"mean": [0.4], "std": [0.2]}
    ways = {network: {"mean": [0.4], "std": [0.2]}, nn.Sequential(normalise, network): {}, recorded: {}}
    for whole, statistics in ways.items():
        scores = divlib.evaluate(whole, (images, LABELS), shift=False, **statistics)
        assert scores.to_frame().nll[0] == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="for a bare network"):
        divlib.evaluate(DeepEnsemble.from_members([recorded]), (images, LABELS), mean=[0], std=[1])


def test_a_timm_network_gets_what_it_records_whatever_its_first_layer():
    timm = pytest.importorskip("timm")
    network = timm.create_model("test_resnet", num_classes=4)
    network.conv1 = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, network.bn1.num_features, 1))
    config = network.pretrained_cfg
    expected = network.eval()(transforms.Normalize(config["mean"], config["std"])(COLOUR)).softmax(1)
    torch.testing.assert_close(DeepEnsemble.from_members([network]).predict_proba(COLOUR), expected)
    grey = trained(timm.create_model("test_resnet", num_classes=4, in_chans=1), COLOUR[:, :1], LABELS)
    with pytest.raises(ValueError, match="give mean and std"):
        DeepEnsemble.from_members([grey])


def test_a_hand_written_head_on_a_librarys_network_may_use_view():
    class Head(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1)[:, :512]

    network = models.ResNet(models.resnet.BasicBlock, [1, 1, 1, 1], num_classes=4).eval()
    network.avgpool, images = Head(), COLOUR.repeat(1, 1, 2, 2)
    found = DeepEnsemble.from_members([network], mean=[0], std=[1]).predict_proba(images)
    torch.testing.assert_close(found, network(images).softmax(1))


@pytest.mark.parametrize("use", [divlib.evaluate, lambda network, data: fit(DeepEnsemble(network, 2), data)])
def test_one_probability_is_not_taken_for_a_logit(use, data):
    with pytest.raises(ValueError, match="Sigmoid"):
        use(nn.Sequential(hand_written.Plain(1), nn.Sigmoid(), nn.Flatten(0)), data)


def test_lazy_layers_are_refused_with_the_remedy():
    with pytest.raises(ValueError, match="call it once"):
        DeepEnsemble(nn.Sequential(nn.Flatten(), nn.LazyLinear(2)))
