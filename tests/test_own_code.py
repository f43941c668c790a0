"""A researcher's own regularizer and network, and one suite that every regularizer and ensemble must pass."""

import copy
import json
import pickle
import sys
from pathlib import Path

import pytest
import torch
from hand_written import Heads
from torch import nn

import divlib
from divlib import Recipe, Speed
from divlib.book.chapter import Chapter
from divlib.book.style import LOOKS, colour
from divlib.models import ENSEMBLES
from divlib.models.internals import hooked
from divlib.regularizers import REGULARIZERS, define
from divlib.spec import Spec
from divlib.spec.building import build_ensemble
from divlib.study.papers.selection import Selection
from divlib.study.records import Record
from divlib.training.step import objective
from divlib.training.terms import declaration

CPU = Speed(device="cpu")
MINE = """
import divlib
from torch import nn

POWER = 2

def distance(probs):
    return (probs - probs.mean(0)).abs().pow(POWER).sum(-1)

@divlib.regularizers.define(on="noise", weight=2)
def spread(logits):
    return distance(logits.softmax(-1)).mean()

def network(classes):
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, classes))
"""


@define(on="images", weight=1)
def wrong_spread(logits, labels):
    return logits.softmax(-1).scatter(-1, labels.expand(len(logits), -1)[..., None], 0).var(0).sum(-1).mean()


@define(on="weights")
def weight_spread(weights):
    return weights.var(0).mean().add(1e-6).log()


@define(on="features")
def feature_spread(features):
    return features.var(0).mean().add(1e-6).log()


TERMS = [*(name for name, one in REGULARIZERS.items() if one.function), wrong_spread, weight_spread, feature_spread]


def network():
    return divlib.backbone("resnet8", 10, shape=(1, 8, 8), width=4)


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes mine.py into the working folder, as a new process would find it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(text=MINE):
        Path("mine.py").write_text(text)
        sys.modules.pop("mine", None)
        sys.modules.pop("helper", None)

    write()
    yield write
    sys.modules.pop("mine", None)


@pytest.mark.parametrize("term", TERMS)
def test_every_regularizer_rewards_difference_and_ignores_the_members_order(term):
    recipe = Recipe(regularizer=term)
    declared, labels = declaration(recipe.regularizer), torch.arange(6)
    values = torch.randn((3, 40) if declared.on == "weights" else (3, 6, 10), generator=torch.Generator())
    alike = values[:1].expand_as(values).clone().requires_grad_()
    assert declared(values, labels, recipe) > declared(alike, labels, recipe)
    assert declared(values.flip(0), labels, recipe) == pytest.approx(declared(values, labels, recipe).item(), abs=1e-5)
    assert torch.autograd.grad(declared(alike, labels, recipe), alike)[0].isfinite().all()


@pytest.mark.parametrize("kind", [kind for kind in ENSEMBLES if kind != "fdl"])
@pytest.mark.parametrize("term", TERMS)
def test_every_regularizer_trains_every_ensemble_by_its_weight(term, kind, digits):
    def step(weight):
        model, field = (
            ENSEMBLES[kind].build(network(), 3),
            declaration(Recipe(regularizer=term).regularizer).weight_field,
        )
        curve = divlib.fit(model, digits.train[:16], Recipe(epochs=1, regularizer=term, **{field: weight}), speed=CPU)
        return curve.regularizer[0], model.member_weights()

    (once, weights), (thrice, others) = step(1), step(3)
    assert once != 0 and thrice == pytest.approx(3 * once, rel=1e-5) and not torch.equal(weights, others)


class Grouped(nn.Module):
    """An ensemble that says what its features are."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Parameter(torch.randn(3, 64, 5))
        self.member_features = nn.Tanh()
        self.heads = nn.Parameter(torch.randn(3, 5, 10))

    def forward(self, images):
        return self.member_features(images.flatten(1) @ self.embed) @ self.heads


@pytest.mark.parametrize("mode", [None, "joint", "separate", "frozen"])
@pytest.mark.parametrize("kind", ["deep", "tree", "batch", "own"])
def test_features_are_what_the_last_layers_turn_into_the_images_logits(kind, mode):
    seen = {}

    @define(on="features")
    def look(features, labels):
        seen.update(features=features, labels=labels)
        return features.sum()

    model = divlib.CustomEnsemble(Grouped(), 3) if kind == "own" else ENSEMBLES[kind].build(network(), 3)
    images, noise, labels = torch.rand(4, 1, 8, 8), torch.rand(6, 1, 8, 8), torch.arange(4)
    recipe = Recipe(regularizer=look, noise_mode=mode or "joint")
    objective(model, recipe, "both", images, labels, noise if mode else None)
    features = seen["features"]
    if kind == "own":
        logits = features @ model.module.heads
    elif kind == "batch":
        logits = model.network[0].linear(features.flatten(0, 1)).view(3, 4, 10)
    else:
        logits = torch.stack([branch.linear(own) for branch, own in zip(model.branches, features, strict=True)])
    torch.testing.assert_close(logits, divlib.forward_with_noise(model, images, mode or "separate", noise=noise)[0])
    assert seen["labels"] is labels and not any(map(hooked, model.modules()))


def test_features_are_found_when_batching_is_asked_for_and_refused_where_they_are_not_known(digits):
    def term(model, **speed):
        recipe = Recipe(epochs=1, regularizer=feature_spread)
        return divlib.fit(model, digits.train[:8], recipe, speed=Speed(device="cpu", **speed)).regularizer[0]

    assert term(divlib.TreeNet(network, 2), batched=True) == term(divlib.TreeNet(network, 2))
    with pytest.raises(ValueError, match="member_features"):
        term(divlib.CustomEnsemble(Heads(10, 3), 3))
    with pytest.raises(ValueError, match="equally many"):
        term(divlib.DeepEnsemble.from_members([network(), divlib.backbone("convnet", 10, shape=(1, 8, 8), width=5)]))


@pytest.mark.parametrize("kind", ENSEMBLES)
def test_every_ensemble_is_built_by_name_and_survives_folding_and_storage(kind, digits, tmp_path):
    model = build_ensemble(Spec.of(architecture=kind, backbone="resnet8", width=4, members=3), 10, (1, 8, 8)).eval()
    images = digits.test.images[:5] / 255
    logits = model(images)
    assert type(model) is ENSEMBLES[kind].cls and logits.shape == (3, 5, 10) and not torch.equal(*logits[:2])
    assert len(model.member_weights()) == 3
    torch.testing.assert_close(model.folded()(images), logits)
    divlib.save(model, tmp_path / "model")
    assert torch.equal(divlib.load(tmp_path / "model")(images), logits)


def test_a_name_in_a_recipe_trains_as_the_function_does(write, digits):
    def curve(regularizer):
        recipe = Recipe(epochs=1, regularizer=regularizer)
        return divlib.fit(divlib.TreeNet(network(), 2), digits.train[:32], recipe, speed=CPU).regularizer[0]

    assert curve("mine:spread") == curve(sys.modules["mine"].spread) > 0


def test_the_id_follows_the_source_and_the_weight(write):
    def run_id(text, **settings):
        write(text)
        return Selection.of("smoke", {"regularizer": "mine:spread", **settings}).specs(["fig5"])[0].id

    edits = [("weight=2", "weight=20"), ("POWER = 2", "POWER = 1.5"), (".sum(-1)", ".mean(-1)"), (".mean()", ".sum()")]
    ids = {run_id(MINE), run_id(MINE, lambda_own=3), *(run_id(MINE.replace(*edit)) for edit in edits)}
    assert len(ids) == 6 and run_id(MINE) in ids


@pytest.mark.parametrize("constant", ["[@@]", "{0: @@}", "torch.tensor([@@])"])
@pytest.mark.parametrize("place", ["mine", "helper"])
def test_the_label_follows_any_edit_of_the_file_and_of_the_files_that_it_imports(constant, place, write):
    def label(value):
        line = f"import torch\nK = {constant.replace('@@', value)}\n"
        Path("helper.py").write_text(line if place == "helper" else "")
        write(MINE.replace("pow(POWER)", "pow(K[0])") + (line if place == "mine" else "from helper import K"))
        return Recipe(regularizer="mine:spread").imported().regularizer

    assert label("2") == label("2") != label("3")


def test_the_label_follows_relative_imports_and_not_the_folders_place(write, monkeypatch):
    def label(folder, power):
        Path(folder, "pack").mkdir(parents=True)
        Path(folder, "pack/__init__.py").write_text("")
        Path(folder, "pack/terms.py").write_text(MINE + "def later():\n    from . import values")
        Path(folder, "pack/values.py").write_text(f"POWER = {power}")
        with monkeypatch.context() as patch:
            patch.syspath_prepend(Path(folder).resolve())
            found = Recipe(regularizer="pack.terms:spread").imported().regularizer
        del sys.modules["pack"], sys.modules["pack.terms"]
        return found

    assert label("a", 2) == label("b", 2) != label("c", 3)


def test_a_file_that_was_edited_after_its_import_is_refused(write):
    Recipe(regularizer="mine:spread").imported()
    Path("mine.py").write_text(MINE + "POWER = 3")
    with pytest.raises(ValueError, match="changed since Python imported it"):
        Recipe(regularizer="mine:spread").imported()


def scaled_spread(options):
    @define(on="images", weight=1)
    def spread(logits):
        return options["scale"] * logits.softmax(-1).var(0).sum(-1).mean()

    return spread


def test_the_users_term_compiles_without_a_graph_break():
    torch.compiler.reset()
    model, images = divlib.DeepEnsemble(divlib.backbone("convnet", 10, shape=(1, 8, 8)), 2), torch.rand(4, 1, 8, 8)
    for scale in (1, 3):
        arguments = (model, Recipe(regularizer=scaled_spread({"scale": scale})), "both", images, torch.arange(4))
        expected = objective(*arguments)
        torch.testing.assert_close(torch.compile(objective, backend="eager", fullgraph=True)(*arguments), expected)


def test_recipes_from_one_factory_keep_their_functions_and_their_checkpoints(digits, tmp_path):
    def term(recipe, **options):
        return divlib.fit(divlib.TreeNet(network(), 2), digits.train[:8], recipe, speed=CPU, **options).regularizer[0]

    once, thrice = (Recipe(epochs=1, regularizer=scaled_spread({"scale": scale})) for scale in (1, 3))
    expected = term(once, checkpoint=tmp_path / "checkpoint")
    for same in (thrice, copy.deepcopy(thrice), Spec(recipe=thrice).replace(members=2).recipe):
        assert term(same) == pytest.approx(3 * expected, rel=1e-5)
    assert term(Recipe(regularizer=scaled_spread({"scale": 1}), epochs=1), checkpoint=tmp_path / "checkpoint") > 0
    with pytest.raises(ValueError, match="regularizer differs"):
        term(thrice, checkpoint=tmp_path / "checkpoint")
    assert type(pickle.loads(pickle.dumps(thrice)).regularizer) is str


def test_workers_run_it_and_the_book_gives_it_a_row_a_colour_and_a_paired_effect(write, cli):
    settings = {"regularizer": "none,mine:spread", "architecture": "deep", "seed": "0,1", "backbone": "mine:network"}
    options = [f"--set={name}={value}" for name, value in (settings | {"epochs": 1, "shift": "none"}).items()]
    assert cli("reproduce", "fig5", "--profile", "smoke", "--jobs", 1, *options) == "4 finished, 0 missing\n"

    write()
    nll = divlib.load_records("smoke").assign(own=lambda f: f.method.str.startswith("mine:spread")).groupby("own").nll
    assert "mine" not in sys.modules

    overrides = {"backbone": "mine:network", "shift": "none"}
    chosen = {"regularizers": "none,mine:spread", "architectures": "deep", "epochs": 1, "overrides": overrides}
    chapter = Chapter({"profile": "smoke", **chosen})
    line = next(x for x in chapter.table("fig5", [("nll", 0)]).text.splitlines() if "minus independent" in x).split("|")
    assert line[1] == "mine:spread" and line[3] == "2"
    assert float(line[4].split()[0].replace("−", "-")) == pytest.approx(nll.mean().diff().iloc[1], abs=6e-4)
    assert colour(chapter.rows("fig5")[1].method) not in LOOKS.values()


@pytest.mark.parametrize("name", ["mine:spread", "mine:spread@12345678"])
@pytest.mark.parametrize("field", ["regularizer", "backbone"])
def test_a_name_in_a_stored_file_is_only_a_label(field, name, write):
    content = json.loads((Path(__file__).parent / "stored/format-1/record.json").read_text())
    content["spec"][field] = name
    content["id"] = Spec.of(**content["spec"]).id
    Path("runs/cpu").mkdir(parents=True)
    (path := Path(f"runs/cpu/{content['id']}.json")).write_text(json.dumps(content))
    assert content["id"] in set(divlib.load_records("cpu").id)
    with pytest.raises(ValueError, match="only when you name it"):
        spec = Record.read(path).spec
        build_ensemble(spec, 10, (3, 32, 32)) and spec.recipe.declarations
    assert "mine" not in sys.modules


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mine:sprd", MINE, "cannot import mine:sprd.*no attribute"),
        ("yours:spread", MINE, "No module named 'yours'"),
        ("mine:spread", "def (", "SyntaxError"),
        ("mine:distance", MINE, "not marked as a regularizer"),
        ("mine:spread", MINE.replace('(on="noise", weight=2)', ""), "say what the regularizer reads"),
        ("mine:spread", MINE.replace('"noise"', '"nose"'), "did you mean 'noise'"),
        ("mine:spread", MINE.replace(".mean()", ""), "must return one number"),
        ("mine:spread", MINE.replace(".mean()", ".mean().detach()"), "has a gradient"),
    ],
)
def test_refuses(name, text, message, write, digits):
    write(text)
    with pytest.raises(ValueError, match=message):
        divlib.fit(divlib.TreeNet(network(), 2), digits.train[:8], Recipe(regularizer=name), speed=CPU)
