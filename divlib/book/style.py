"""One look for every method, and one wording for every label."""

import re
import zlib
from dataclasses import replace
from typing import Any

from divlib.datasets import BUILTIN
from divlib.display import PALETTE, counted
from divlib.models import ENSEMBLES
from divlib.spec import Spec
from divlib.study.papers.methods import get_method
from divlib.study.papers.profiles import PROFILES
from divlib.study.papers.rows import NETWORKS, Row
from divlib.study.records.results import Results
from divlib.user_code import unhashed

_PARENTS = ("none", "sd", "adp", "nc", "chi2", "weight_cos", "noise_only", "fdl", "fdl_control")
LOOKS = {name: colour for name, (colour, _) in zip(_PARENTS, PALETTE, strict=True)}
LOOKS |= {"gaussian": "#6A3D9A", "augmix": "#8C510A"}
_OTHER_COLOURS = ("#332288", "#117733", "#AA4499", "#999933", "#661100", "#EE3377")  # Paul Tol's


def colour(method: str) -> str:
    """A variant has its parent's colour, and the user's regularizer one of its own."""
    declared = get_method(method)
    if declared.own:
        return _OTHER_COLOURS[zlib.crc32(declared.label.encode()) % len(_OTHER_COLOURS)]
    parent = declared.fields.get("regularizer", method.partition("_")[0]).partition("+")[0].removesuffix("_chi2")
    return LOOKS.get(method, LOOKS.get(parent, LOOKS["none"]))


def method_label(method: str) -> str:
    return get_method(method).label


def dataset_label(name: str) -> str:
    return BUILTIN[name].label if name in BUILTIN else {"imagenet": "ImageNet"}.get(name, name)


def backbone_label(name: str) -> str:
    return (NETWORKS | {"mnistnet": "ConvNet"}).get(name) or re.sub(
        r"^resnet(\d+)$", r"ResNet-\1", name.partition("@")[0]
    )


def field_label(name: str, value: Any) -> str:
    """The value of one of a row's fields, as a reader should see it."""
    return {
        "architecture": lambda: ENSEMBLES[value].label if value in ENSEMBLES else unhashed(value),
        "dataset": lambda: dataset_label(value),
        "members": lambda: counted(value, "member"),
        "network": lambda: backbone_label(value),
        "split": lambda: f"split level {value:g}",
        "filters": lambda: counted(f"{value:g}", "filter"),
        "norm": lambda: f"{value} norm",
        "length": lambda: f"{value:g} times the epochs",
        "lr": lambda: f"rate {value:g}",
        "swept": lambda: ", ".join(f"{field} = {unhashed(str(setting))}" for field, setting in value),
    }[name]()


def network_label(spec: Spec) -> str:
    name = backbone_label(spec.network)
    if not spec.takes_any_size:
        return name
    stride = f" and first stride {spec.stride}" if spec.stride > 1 and spec.backbone != "vgg16" else ""
    return f"{name} of width {spec.width}{stride}"


def source_label(name: str) -> str:
    """A profile's scale in words, with the mark of a user's re-runs if `name` has it."""
    profile, _, whose = name.partition(", ")
    return ", ".join(filter(None, [PROFILES[profile].label, whose]))


def scale_label(source: Results, row: Row) -> str:
    """The network and the epochs that a source has for a row, before its method lengthens them."""
    plain = replace(row, method="single", members=1) if row.is_fdl else replace(row, method="none", length=None)
    spec = next(iter(source.specs(plain).values()), None)
    if spec is None:  # the overrides rule such a run out
        return source_label(source.label)
    pretraining = int(spec.recipe.pretrain_epochs) if row.network == "convnet" else 0
    parts = [backbone_label(spec.network), counted(spec.recipe.epochs + pretraining, "epoch")]
    if spec.dataset != row.dataset:
        parts.insert(0, dataset_label(spec.dataset))
    if spec.network == "vgg16" and spec.width != 64:
        parts[-2] = f"narrow {parts[-2]}"
    if spec.corruptions == "official":
        parts.append("official corruptions")
    if spec.held_out:
        parts.append("held-out images")
    return ", ".join(filter(None, [*parts, source.label.partition(", ")[2]]))
