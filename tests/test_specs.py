"""Specs, profiles, and the choices that users make among them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from divlib.spec import Spec
from divlib.study.papers.experiments import EXPERIMENTS
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import Row
from divlib.study.papers.selection import Selection


def test_ids_are_pinned():
    assert Spec().id == "f12f2e92b789"
    assert PROFILES["cpu"].spec(Row("none")).id == "d1931b9642fa"
    assert PROFILES["cpu"].spec(Row("sd")).id == "7970c483e522"
    assert PROFILES["paper"].spec(Row("fdl", "resnet20", members=2), seed=1).id == "819049a10576"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"lambda_sd": 9, "noise_mode": "frozen", "adp_beta": 1, "fdl_lr": 1}),
        ({"architecture": "deep", "split": 1}, {"architecture": "tree", "split": 0}),
        ({"regularizer": "noise_only"}, {"regularizer": "sd", "lambda_sd": 0}),
        ({"regularizer": "sd+adp", "lr": 1}, {"regularizer": "ADP + sample-diversity", "lr": "1e0"}),
    ],
)
def test_one_meaning_has_one_id(first, second):
    assert Spec.of(**first).id == Spec.of(**second).id


def test_every_field_in_use_changes_the_id():
    base = Spec.of(regularizer="sd+adp")
    changes = {
        "dataset": "svhn",
        "subset": "reduced",
        "corruptions": "official",
        "shift": "full",
        "width": 8,
        "stride": 2,
    }
    changes |= {
        "members": 2,
        "split": 2,
        "protocol": 2,
        "seed": 1,
        "lambda_sd": 1,
        "adp_beta": 1,
        "noise_mode": "frozen",
    }
    assert len({base.id, *(base.replace(**{name: value}).id for name, value in changes.items())}) == len(changes) + 1


@given(lr=st.floats(1e-9, 10), members=st.integers(2, 9), flip=st.booleans(), crop=st.none() | st.integers(0, 8))
def test_a_spec_survives_json_and_text(lr, members, flip, crop):
    spec = Spec.of(lr=lr, members=members, flip=flip, crop=crop, regularizer="adp")
    assert Spec.of(**json.loads(json.dumps(spec.fields()))) == spec
    assert Spec.of(**{name: str(value) for name, value in spec.fields().items()}) == spec


@pytest.mark.parametrize("profile", PROFILES)
def test_every_experiment_can_be_run_in_every_profile(profile):
    selection = Selection(profile)
    specs = selection.specs()
    assert len(specs) < sum(len(selection.specs([name])) for name in EXPERIMENTS)
    assert specs[: len(claimed := selection.specs(["claims"]))] == claimed


def test_the_paper_profile_is_the_published_protocol():
    spec = PROFILES["paper"].spec(Row("sd"))
    assert (spec.backbone, spec.width, spec.members, spec.split, spec.corruptions) == ("resnet20", 16, 5, 3, "official")
    assert (spec.recipe.epochs, spec.recipe.lr, spec.recipe.batch_size, spec.recipe.weights) == (
        320,
        1e-4,
        128,
        {"sd": 0.5},
    )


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
