"""From a row of the papers to the spec that stands for it in a profile."""

from typing import Any

from divlib.datasets import BUILTIN
from divlib.spec import Spec
from divlib.study.images import Extent, is_users
from divlib.study.papers.methods import get_method
from divlib.study.papers.profiles import PROFILES, Profile
from divlib.study.papers.published import fdl_preset
from divlib.study.papers.rows import Row
from divlib.training.schedule import SMALL_SIDE, schedule_for

# FDL's MNIST routine, from the authors' code.
_MNIST: dict[str, Any] = {
    "batch_size": 256,
    "crop": 0,
    "flip": False,
    "schedule": "constant",
    "weight_decay": 1e-4,
    "nesterov": False,
    "pretrain_optimizer": "adadelta",
    "lr": 0.1,
    "momentum": 0.95,
    "fdl_lr": 2e-4,
    "head_lr": 1e-3,
    "similarity_delay": 1,
}
_FOR_IMAGENET = {name: {"backbone": f"torchvision/{name}"} for name in ("resnet18", "resnet50")}
_FULL_SIZE: dict[str, dict[str, Any]] = {
    "convnet": {"backbone": "mnistnet"},
    "vgg16": {"backbone": "vgg16", "width": 64},
    **_FOR_IMAGENET,
}


def spec_at_scale(row: Row, profile: Profile, seed: int, overrides: dict[str, Any]) -> Spec:
    """Overrides replace the profile's settings, but not the fields that make the row what it is."""
    method = get_method(row.method)
    network = _network(row.network, profile)
    fields: dict[str, Any] = profile.settings | _data(row, profile) | network
    fields |= {"architecture": row.architecture, "seed": seed}
    if row.is_fdl:
        fields |= _fdl(row, profile)
    fields |= overrides

    if not row.is_fdl and row.network != Row.network:
        fields |= network
    fields |= row.varied("split", "norm", "lr")
    fields |= method.fields
    if row.filters:
        fields["width"] = max(row.filters // row.members, 1)
    fields["epochs"] *= row.length or 1
    for name, factor in method.factors.items():
        fields[name] = round(fields[name] * factor, 12)

    if is_users(row.dataset) and not profile.dataset and "/" not in fields["backbone"]:
        fields.setdefault("max_side", SMALL_SIDE)
    if fields.get("held_out") and "corruptions" not in overrides:
        fields["corruptions"] = "generated"
    if method.warm_up:
        fields.setdefault("ortho_init", profile.ortho_init)
    if row.is_fdl:
        fields.setdefault("pretrain_epochs", fields["epochs"] / 400)  # one epoch of the published 400
    return Spec.of(**fields)


def schedule_at_scale(spec: Spec, profile: Profile, extent: Extent, batch_size: int | None) -> dict[str, Any]:
    """What `divlib train` gives the user's data, with as many times the epochs as the profile has of `cpu`'s."""
    schedule = schedule_for(*extent, spec.network, batch_size)
    times = profile.settings["epochs"] / PROFILES["cpu"].settings["epochs"]
    return schedule | {"epochs": round(schedule["epochs"] * times), "stride": min(schedule["stride"], spec.stride)}


def _data(row: Row, profile: Profile) -> dict[str, Any]:
    name = profile.dataset or row.dataset
    known = BUILTIN.get(name)
    fields = {"dataset": name, "members": row.members, "flip": not is_users(name)}
    if known and not known.mirrored:
        fields["flip"] = profile.flips_digits
    if name in ("cifar100", "svhn") and profile.small_set_epochs:
        fields["epochs"] = profile.small_set_epochs
    if not (known and known.official_corruptions):
        fields["corruptions"] = "generated"
    if profile.dataset and row.dataset == "cifar100":
        fields["members"] = min(row.members, BUILTIN[name].classes - 1)  # the logdet forms need the room
    return fields


def _network(name: str, profile: Profile) -> dict[str, Any]:
    return (_FULL_SIZE | profile.networks).get(name, {"backbone": name})


def _fdl(row: Row, profile: Profile) -> dict[str, Any]:
    if row.network == "convnet":
        return _MNIST | profile.mnist
    fields = {"weight_decay": 5e-4, **fdl_preset(row.network, row.dataset, row.members)}
    if row.network not in _FOR_IMAGENET:
        fields |= {"lr": 0.1, "similarity_lr": None}  # the authors' schedule overrides Table 4's two rates
    return fields | profile.fdl
