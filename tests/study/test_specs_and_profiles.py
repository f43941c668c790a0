"""Specs, profiles, and the choices that users make among them."""

import json
from typing import Literal, get_args, get_origin

import pytest
from hypothesis import given
from hypothesis import strategies as st

from divlib.spec import FROZEN_FIELDS, SPEC_TYPES, Spec
from divlib.spec.building import build_ensemble
from divlib.study.papers.experiments import EXPERIMENTS
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection
from divlib.training.recipe import FDL_FIELDS, RECIPE_TYPES


def test_ids_are_pinned():
    assert Spec().id == "f12f2e92b789"
    assert Selection("cpu").spec(Row("none")).id == "d1931b9642fa"
    assert Selection("cpu").spec(Row("sd")).id == "7970c483e522"
    assert Selection("paper").spec(Row("fdl", "fdl", members=2), seed=1).id == "819049a10576"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"lambda_sd": 9, "noise_mode": "frozen", "adp_beta": 1, "fdl_lr": 1}),
        ({"architecture": "deep", "split": 1}, {"architecture": "tree", "split": 0}),
        ({"regularizer": "noise_only"}, {"regularizer": "sd", "lambda_sd": 0}),
        ({"regularizer": "sd+adp", "lr": 1}, {"regularizer": "ADP + SD", "lr": "1e0"}),
    ],
)
def test_one_meaning_has_one_id(first, second):
    assert Spec.of(**first).id == Spec.of(**second).id


OTHER = {"dataset": "svhn", "architecture": "batch", "backbone": "resnet8", "regularizer": "nc", "noise_until": "relu"}
OTHER |= {"noise_images": "svhn", "ood": "svhn"}
IN_USE = {
    "max_side": {"dataset": "./mine"},
    "size": {"dataset": "./mine"},
    "frozen": {"backbone": "timm/resnet18.a1_in1k"},
    "split_batch": {"architecture": "batch", "regularizer": "none"},
    "lambda_own": {"regularizer": "mine:spread@0"},
    **{name: {"regularizer": "noise_only"} for name in ("noise_until", "noise_gradient")},
    **{name: {"architecture": "fdl", "regularizer": "none"} for name in FDL_FIELDS},
}


@pytest.mark.parametrize(("name", "kind"), (SPEC_TYPES | RECIPE_TYPES).items(), ids=str)
def test_every_field_in_use_changes_the_id(name, kind):
    base = Spec.of(**{"regularizer": "sd+adp+nc+chi2+weight_cos"} | IN_USE.get(name, {}))
    value = base.fields()[name]
    if name in OTHER:
        others = [OTHER[name]]
    elif get_origin(kind) is Literal:
        others = set(get_args(kind)) - {value}
    else:
        others = [not value if kind is bool else value + 0.01 if kind is float else (value or 1) + 1]
    assert len({base.id, *(base.replace(**{name: other}).id for other in others)}) == len(others) + 1


@given(lr=st.floats(1e-9, 10), members=st.integers(2, 9), flip=st.booleans(), crop=st.none() | st.integers(0, 8))
def test_a_spec_survives_json_and_text(lr, members, flip, crop):
    spec = Spec.of(lr=lr, members=members, flip=flip, crop=crop, regularizer="adp")
    assert Spec.of(**json.loads(json.dumps(spec.fields()))) == spec
    assert Spec.of(**{name: str(value) for name, value in spec.fields().items()}) == spec


@pytest.mark.parametrize("profile", PROFILES)
def test_every_experiment_can_be_run_in_every_profile(profile):
    selection = Selection(profile)
    specs, first = selection.specs(EXPERIMENTS), selection.specs(PROFILES[profile].experiments[:1])
    assert len({spec.id for spec in specs}) == len(specs) < sum(len(selection.specs([name])) for name in EXPERIMENTS)
    assert selection.specs()[: len(first)] == first


def test_whole_comparisons_come_first():
    def order(profile, experiment):
        return [(s.architecture, s.recipe.regularizer, s.recipe.seed) for s in Selection(profile).specs([experiment])]

    def runs(architecture, methods, seeds):
        return [(architecture, method, seed) for seed in range(seeds) for method in methods]

    three = ["none", "sd", "noise_only"]
    assert order("gpu", "claims")[:21] == runs("tree", three, 3) + runs("tree", ["adp"], 3) + runs("deep", three, 3)
    trees, chosen = runs("tree", [*three, "adp"], 5), runs("deep", ["none", "noise_only", "none"], 3)
    assert order("overnight", "headline") == trees + runs("fdl", ["none"] * 3, 3) + chosen


def test_adp_is_weighed_against_the_summed_loss():
    def weight(row, **overrides):
        return Selection("cpu", overrides=overrides).spec(row).recipe.lambda_adp

    assert [weight(Row(method)) for method in ("adp", "sd+adp", "ortho_id_ood", "adp_chi2", "adp_swapped")] == [0.2] * 5
    assert weight(Row("adp", members=2)) == 0.5 and weight(Row("adp"), lambda_adp=3) == 3
    assert weight(Row("adp_averaged")) == weight(Row("adp"), loss="sum") == 1


def test_the_frozen_table_has_every_field_and_gives_what_a_file_lacks():
    assert FROZEN_FIELDS.keys() == Spec().fields().keys()
    assert Spec.stored({"regularizer": "adp"}).recipe.lambda_adp == 1
    assert Spec.of(regularizer="adp", members=4).recipe.lambda_adp == 0.25
    assert Spec.stored({"regularizer": "adp"}).id != Spec.of(regularizer="adp").id


def test_too_many_members_are_refused_before_they_are_built(monkeypatch):
    with pytest.raises(ValueError, match="at most 1,024"):
        Spec.of(members=100_000)
    monkeypatch.setattr("divlib.training.memory._capacity", lambda device: 2**29)
    with pytest.raises(ValueError, match=r"weights of 1,000 members need 1\.0 GiB"):
        build_ensemble(Spec.of(members=1000), 10, (3, 32, 32))


def test_the_paper_profile_is_the_published_protocol():
    spec = Selection("paper").spec(Row("sd"))
    assert (spec.backbone, spec.width, spec.members, spec.split, spec.corruptions) == ("resnet20", 16, 5, 3, "official")
    assert (spec.recipe.epochs, spec.recipe.lr, spec.recipe.batch_size) == (320, 1e-4, 128)
    assert (spec.recipe.regularizer, spec.recipe.lambda_sd) == ("sd", 0.5)


def test_choices_narrow_an_experiment_or_add_to_it():
    rows = Selection.of("cpu", {"architecture": "tree", "regularizer": "none,sd+nc", "members": "[2, 3]"}).rows(
        "table1"
    )
    assert set(rows) == {Row(method, members=size) for method in ("none", "sd+nc") for size in (2, 3)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lamda_sd": 1}, "did you mean 'lambda_sd'"),
        ({"lr": "fast"}, "lr must be a number"),
        ({"epochs": 0}, "epochs must be positive"),
        ({"noise_mode": "joined"}, "did you mean 'joint'"),
        ({"dataset": "cifar-10"}, "did you mean 'cifar10'"),
        ({"regularizer": "sd", "members": 11}, "SD-χ²"),
    ],
)
def test_refuses(settings, message):
    with pytest.raises(ValueError, match=message):
        Selection.of("cpu", settings).specs(["table1"])
